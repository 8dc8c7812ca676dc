"""Traced procedures on DTensors, run on their local shards."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.distributed.tensor import DTensor

from .._trace.per_item import agreed, holds_tensors, of_item
from .._trace.procedure import ANY_REASON, Procedure, procedure_for
from .._trace.record import Fixed, Input, Operation, Record, Variable, reduces
from . import dtensor, shards_of


def _rounds_of_reductions(record: Record) -> list[list[Variable]]:
    """Each round's reductions need only the values of earlier rounds."""
    rounds: list[list[Variable]] = []
    depths: list[int] = []
    written_depth = 0  # a write may reach any variable through an alias, so all later ones count as depending on it
    for variable, step in enumerate(record.steps):
        depth = max([written_depth, *([] if isinstance(step, Input) else map(depths.__getitem__, step.variables()))])
        if reduces(step):
            rounds += [[]] if depth == len(rounds) else []
            rounds[depth].append(variable)
            depth += 1
        if isinstance(step, Operation) and step.target() is not None:
            written_depth = depth
        depths.append(depth)
    return rounds


def _combine(record: Record, variable: Variable, inputs: Sequence[Any], by_shard: Tensor) -> Tensor:
    """A reduction's value for each item, from a row for each shard."""
    step = record.steps[variable]
    assert isinstance(step, Operation)
    if (name := step.entry.row.name) != "vector_norm":
        combined: Tensor = getattr(by_shard, "sum" if name == "mean" else name)(0)
        return combined
    order = step.by_parameter()[1]
    if type(order) is int:
        order = inputs[sum(isinstance(each, Input) for each in record.steps[:order])]
    order = 2 if order is None or isinstance(order, str) else order.value if type(order) is Fixed else order
    if order == 0:
        return by_shard.sum(0)
    if order == math.inf:
        return by_shard.amax(0)
    largest = by_shard.amax(0).nan_to_num(1, 1).clamp_min(torch.finfo(by_shard.dtype).tiny)
    norms: Tensor = torch.linalg.vector_norm(by_shard / largest, order, dim=0)
    return norms * largest


def _layout(operands: Sequence[Any], tracked: Sequence[int]) -> dtensor.Layout | None:
    """The mesh and placements that an item's tensors share; None if they are plain, or their shards do not line up."""
    tensors = [each for each in operands if isinstance(each, Tensor)]
    arrays: list[Any] = [each for each in tensors if each.dim() > 0]
    if not arrays or not all(type(each) is DTensor and each.shape == arrays[0].shape for each in arrays):
        return None
    cells = [each for each in tensors if isinstance(each, DTensor) and each.dim() == 0]
    if any(getattr(operands[slot], "requires_grad", False) for slot in tracked):
        return None
    if not all(placement.is_replicate() for each in cells for placement in each.placements):
        return None
    layouts = {(each.device_mesh, each.placements) for each in arrays}
    mesh, placements = layouts.pop()
    return None if layouts or any(placement.is_partial() for placement in placements) else (mesh, placements)


def layout_of(procedure: Procedure, inputs: Sequence[Any], items: int) -> dtensor.Layout | None:
    """Splits the call if its items differ in that."""
    layout: dtensor.Layout | None = agreed([_layout(of_item(inputs, item), procedure.tracked) for item in range(items)])
    return layout


def _run_in_rounds(layout: dtensor.Layout, procedure: Procedure, shards: list[Any], items: int) -> Any:
    """The results for local shards, with each reduction completed over the mesh; or the reason why nothing was done."""
    mesh, placements = layout
    record, known = procedure.record, dict[Variable, int]()

    def run(results: Sequence[Variable], is_partial: bool) -> Any:
        steps, names = record.steps + (Input(True),) * len(known), procedure.names + ("reduction",) * len(known)
        form = procedure.form._replace(known=tuple(known.items()), is_partial=is_partial)
        variant = procedure_for(procedure.name, Record(steps, tuple(results)), names, form)
        return variant.call(shards, items, ANY_REASON, False)

    for reductions in _rounds_of_reductions(record):
        if isinstance(found := run(reductions, is_partial=True), str):
            return found
        for variable, values in zip(reductions, found, strict=True):
            stacked = values if isinstance(values, Tensor) else torch.stack(values)
            by_shard = dtensor.gathered(stacked, mesh, dtensor.replicated(placements))
            known[variable] = len(shards)
            shards.append(_combine(record, variable, shards, by_shard).unbind())
    return run(record.results, is_partial=False)


def _laid_out_like(param: Tensor, grad: Tensor) -> Tensor:
    return grad if grad.stride() == param.stride() else torch.empty_like(param, dtype=grad.dtype).copy_(grad)


def run_on_shards(
    layout: dtensor.Layout, procedure: Procedure, inputs: list[Any], items: int, only_checks: bool
) -> Any:
    shards, is_step = list(map(shards_of, inputs)), procedure.form.is_step
    is_left_out = is_step and dtensor.is_left_out(layout[0])
    for slot, given in enumerate(inputs if is_left_out else ()):  # the counts advance, and shapes mean nothing
        if holds_tensors(given) and isinstance(given[0], DTensor):
            shards[slot] = tuple(each.new_empty(0) for each in shards[slot])
    if only_checks:
        return procedure.call(shards, items, 0, True)
    if is_left_out or not procedure.reduces or all(dtensor.replicated(layout[1])):
        results = procedure.call(shards, items, 0, False)
    else:
        if is_step and list(map(Tensor.stride, shards[0])) != list(map(Tensor.stride, shards[1])):
            shards[1] = tuple(map(_laid_out_like, shards[0], shards[1]))
        if isinstance(results := _run_in_rounds(layout, procedure, shards, items), str):
            if is_step:
                raise RuntimeError(f"{procedure.name}: a rule with reductions needs dense, plain shards ({results})")
            return procedure.call(inputs, items, 0, False)
    for slot in procedure.written:
        if isinstance(of_item(inputs, 0)[slot], DTensor):
            torch.autograd.graph.increment_version(inputs[slot])

    def wrapped(result: Tensor, item: int) -> DTensor:
        like = next(each for each in of_item(inputs, item) if isinstance(each, DTensor) and each.dim() > 0)
        return dtensor.sharded_like(result, like) if result.dim() else dtensor.replicated_like(result, like)

    first = next(each for each in of_item(inputs, 0) if isinstance(each, DTensor))
    return [
        dtensor.replicated_like(result, first)
        if isinstance(result, Tensor)
        else list(map(wrapped, result, range(items)))
        for result in results
    ]
