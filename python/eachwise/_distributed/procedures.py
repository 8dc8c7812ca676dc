"""Traced procedures on DTensors, run on their local shards."""

import math
from collections.abc import Container, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.distributed.tensor import DTensor

from .._compat import dtensor_of
from .._trace.per_item import agreed, holds_tensors, of_item
from .._trace.procedure import ANY_REASON, Procedure, procedure_for
from .._trace.questions import Facts
from .._trace.record import Fixed, Input, Operation, Record, Variable, reduces
from . import dtensor, shards_of
from .sharding import Sharding, placements_for, sharding_of


def _rounds_of_reductions(record: Record, crossing: Container[Variable]) -> list[list[Variable]]:
    """Each round's reductions need only the values of earlier rounds."""
    rounds: list[list[Variable]] = []
    depths: list[int] = []
    written_depth = 0  # a write may reach any variable through an alias, so all later ones count as depending on it
    for variable, step in enumerate(record.steps):
        depth = max([written_depth, *([] if isinstance(step, Input) else map(depths.__getitem__, step.variables()))])
        if variable in crossing:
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
        combined: Tensor = getattr(by_shard, "sum" if name in ("mean", "count_nonzero") else name)(0)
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


def _layout(procedure: Procedure, operands: list[Any]) -> Any:
    """The mesh and placements that an item's tensors share, or a `Sharding`; None if the item is not run on shards."""
    tensors = [each for each in operands if isinstance(each, Tensor)]
    arrays: list[Any] = [each for each in tensors if each.dim() > 0]
    if not arrays or not all(type(each) is DTensor for each in arrays):
        return None
    if any(getattr(operands[slot], "requires_grad", False) for slot in procedure.tracked):
        return None
    if procedure.needs_shapes or any(each.shape != arrays[0].shape for each in arrays):
        return None if dtensor.is_left_out(arrays[0].device_mesh) else sharding_of(procedure.record, operands)
    cells = [each for each in tensors if isinstance(each, DTensor) and each.dim() == 0]
    if not all(placement.is_replicate() for each in cells for placement in each.placements):
        return None
    layouts = {(each.device_mesh, each.placements) for each in arrays}
    mesh, placements = layouts.pop()
    return None if layouts or any(placement.is_partial() for placement in placements) else (mesh, placements)


def layout_of(procedure: Procedure, inputs: Sequence[Any], items: int) -> Any:
    """Splits the call if its items differ in that."""
    return agreed([_layout(procedure, of_item(inputs, item)) for item in range(items)])


def _crossing(layout: Any, procedure: Procedure) -> dict[Variable, tuple[bool, ...]]:
    """The reductions that need other ranks, and along which of the mesh's dimensions."""
    if isinstance(layout, Sharding):
        return dict(layout.crossing)
    spans = tuple(not each.is_replicate() for each in layout[1])
    steps = procedure.record.steps if procedure.reduces and any(spans) else ()
    return {variable: spans for variable, step in enumerate(steps) if reduces(step)}


def _run_in_rounds(layout: Any, procedure: Procedure, shards: list[Any], items: int) -> Any:
    """The results for local shards, with each reduction completed over the mesh; or the reason why nothing was done."""
    mesh, crossing = layout[0], _crossing(layout, procedure)
    record, known = procedure.record, dict[Variable, int]()

    def run(results: Sequence[Variable], is_partial: bool) -> Any:
        steps, names = record.steps + (Input(True),) * len(known), procedure.names + ("reduction",) * len(known)
        form = procedure.form._replace(known=tuple(known.items()), is_partial=is_partial)
        variant = procedure_for(procedure.name, Record(steps, tuple(results)), names, form)
        return variant.call(shards, items, ANY_REASON, False)

    for reductions in _rounds_of_reductions(record, crossing):
        if isinstance(found := run(reductions, is_partial=True), str):
            return found
        for variable, values in zip(reductions, found, strict=True):
            flat = values if isinstance(values, Tensor) else torch.cat([each.reshape(-1) for each in values])
            by_shard = dtensor.gathered(flat, mesh, tuple(not spans for spans in crossing[variable]))
            known[variable] = len(shards)
            whole = _combine(record, variable, shards, by_shard)
            pieces = (
                whole.unbind()
                if flat is values
                else map(Tensor.view_as, whole.split(list(map(Tensor.numel, values))), values)
            )
            shards.append(tuple(pieces))
    return run(record.results, is_partial=False)


def run_on_shards(layout: Any, procedure: Procedure, inputs: list[Any], items: int, only_checks: bool = False) -> Any:
    shards, is_step = list(map(shards_of, inputs)), procedure.form.is_step
    is_left_out = is_step and dtensor.is_left_out(layout[0])
    for slot, given in enumerate(inputs if is_left_out else ()):  # the counts advance, and shapes mean nothing
        if holds_tensors(given) and isinstance(given[0], DTensor):
            shards[slot] = tuple(each.new_empty(0) for each in shards[slot])
    if only_checks:
        return procedure.call(shards, items, 0, True)
    if is_left_out or not _crossing(layout, procedure):
        results = procedure.call(shards, items, 0, False)
    elif isinstance(results := _run_in_rounds(layout, procedure, shards, items), str):
        if is_step:
            raise RuntimeError(f"{procedure.name}: a rule with reductions needs plain shards ({results})")
        return procedure.call(inputs, items, 0, False)
    for slot in procedure.written:
        if isinstance(of_item(inputs, 0)[slot], DTensor):
            torch.autograd.graph.increment_version(inputs[slot])

    first = next(each for each in of_item(inputs, 0) if isinstance(each, DTensor))
    facts = Facts(list(procedure.record.steps), inputs)

    def wrapped(index: int, item: int, result: Tensor) -> DTensor:
        if not result.dim():
            return dtensor.replicated_like(result, first)
        if not isinstance(layout, Sharding):
            return dtensor.sharded_like(
                result, next(each for each in of_item(inputs, item) if isinstance(each, DTensor) and each.dim())
            )
        shapes = facts.shapes(procedure.record.results[index])
        whole = torch.empty(shapes[item % len(shapes)], device="meta")
        made: DTensor = dtensor_of(
            result.contiguous(), layout.mesh, placements_for(layout.results[index], result.dim()), whole
        )
        return made

    return [
        dtensor.replicated_like(result, first)
        if isinstance(result, Tensor)
        else [wrapped(index, *each) for each in enumerate(result)]
        for index, result in enumerate(results)
    ]
