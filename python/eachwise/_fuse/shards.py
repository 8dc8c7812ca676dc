"""Fused functions on DTensors, run on their local shards."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.distributed.tensor import DTensor, Replicate

from .. import _dtensor
from .catalog import ENTRIES
from .lowering import Partial
from .per_item import agreed
from .plan import Plan, arguments_of, is_reduction
from .record import Fixed, Record, Variable, resolve

MakePlan = Callable[[Record, Sequence[Any], Partial | None], Plan]


def _rounds_of_reductions(record: Record) -> list[list[Variable]]:
    """Each round's reductions need only the values of earlier rounds."""
    rounds: list[list[Variable]] = []
    depths: list[int] = []
    written_depth = 0  # a write may reach any variable through an alias, so all later ones count as depending on it
    for variable, (function, _, _) in enumerate(record.steps):
        depth = max([written_depth, *(depths[arg] for arg in arguments_of(record, variable))])
        if is_reduction(record, variable):
            rounds += [[]] if depth == len(rounds) else []
            rounds[depth].append(variable)
            depth += 1
        elif callable(function) and ENTRIES[function].in_place:
            written_depth = depth
        depths.append(depth)
    return rounds


def _combine(record: Record, variable: Variable, inputs: Sequence[Any], by_shard: Tensor) -> Tensor:
    """A reduction's value for each item, from a row for each shard."""
    function, args, keywords = record.steps[variable]
    assert callable(function)
    name = ENTRIES[function].name
    if name not in ("norm", "vector_norm"):
        combined: Tensor = getattr(by_shard, "sum" if name == "mean" else name)(0)
        return combined
    order = args[1] if len(args) > 1 else next((arg for key, arg in keywords if key in ("p", "ord")), None)
    if type(order) is int:
        order = inputs[sum(not callable(step[0]) for step in record.steps[:order])]
    order = 2 if order is None or isinstance(order, str) else resolve(order, ()) if type(order) is Fixed else order
    if order == 0:
        return by_shard.sum(0)
    if order == math.inf:
        return by_shard.amax(0)  # an empty shard gives -inf
    largest = by_shard.amax(0).nan_to_num(1, 1).clamp_min(torch.finfo(by_shard.dtype).tiny)
    norms: Tensor = torch.linalg.vector_norm(by_shard / largest, order, dim=0)
    return norms * largest


def _layout(inputs: Sequence[Any], item: int) -> Any:
    """The mesh and placements that an item's tensors share; None if their shards do not line up."""
    tensors = [given[item] if isinstance(given, (list, tuple)) else given for given in inputs]
    tensors = [each for each in tensors if isinstance(each, Tensor)]
    if torch.is_grad_enabled() and any(each.requires_grad for each in tensors):
        return None
    arrays = [each for each in tensors if each.dim() > 0]
    if not any(isinstance(each, DTensor) for each in tensors):
        return "plain"
    if not arrays or not all(type(each) is DTensor and each.shape == arrays[0].shape for each in arrays):
        return None
    if any(
        not all(p.is_replicate() for p in each.placements)
        for each in tensors
        if isinstance(each, DTensor) and each.dim() == 0
    ):
        return None
    layouts = {(each.device_mesh, each.placements) for each in arrays if isinstance(each, DTensor)}
    mesh, placements = layouts.pop()
    return None if layouts or any(p.is_partial() for p in placements) else (mesh, placements)


def run(plan: Plan, make_plan: MakePlan, inputs: Sequence[Any], items: int) -> list[Any]:
    layout = agreed([_layout(inputs, item) for item in range(items)])
    if layout == "plain":
        return plan.run(inputs, items) or []
    if layout is None:
        return plan.run_plainly(inputs, items, "subclass")
    mesh, placements = layout
    record = plan.script.record

    def local(given: Any) -> Any:
        if isinstance(given, (list, tuple)):
            return [local(each) for each in given]
        return given._local_tensor if isinstance(given, DTensor) else given

    shards = [local(given) for given in inputs]
    known: dict[Variable, int] = {}
    is_replicated = tuple(placement.is_replicate() for placement in placements)
    for reductions in [] if all(is_replicated) else _rounds_of_reductions(record):
        partial = make_plan(
            Record(record.steps, tuple(reductions)), shards, Partial(tuple(known.items()), is_last=False)
        )
        found = partial.run(shards, items, all_or_nothing=True)
        if found is None:
            return plan.run_plainly(inputs, items, "subclass")
        for variable, values in zip(reductions, found, strict=True):
            stacked = values if isinstance(values, Tensor) else torch.stack(list(values))
            by_shard = _dtensor.gathered(stacked, mesh, is_replicated)
            known[variable] = len(shards)
            shards.append(_combine(record, variable, inputs, by_shard).unbind())

    last = make_plan(record, shards, Partial(tuple(known.items()), is_last=True)) if known else plan
    results = last.run(shards, items, all_or_nothing=bool(known))
    if results is None:
        return plan.run_plainly(inputs, items, "subclass")
    for slot in plan.written:
        torch.autograd.graph.increment_version(inputs[slot])

    def wrapped(result: Any) -> Any:
        if isinstance(result, Tensor):
            return DTensor.from_local(result, mesh, [Replicate()] * mesh.ndim)
        return [
            wrapped(shard) if shard.dim() == 0 else _dtensor.sharded_like(shard, _array_of(inputs, item))
            for item, shard in enumerate(result)
        ]

    return [wrapped(result) for result in results]


def _array_of(inputs: Sequence[Any], item: int) -> DTensor:
    each = (given[item] if isinstance(given, (list, tuple)) else given for given in inputs)
    return next(tensor for tensor in each if isinstance(tensor, DTensor) and tensor.dim() > 0)
