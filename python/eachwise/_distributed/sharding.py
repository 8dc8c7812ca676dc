"""Follows DTensors' shards through a record, to find whether its steps can run on them, and which need other ranks."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor import DTensor, Placement, Replicate, Shard

from .._trace.per_item import tensors_in
from .._trace.questions import Facts
from .._trace.record import Input, Operation, Record, Variable, needs_shapes, reduces, shaping_arguments
from .._trace.table import trait

Axes = tuple[int | None, ...]
"""For each dimension of the mesh, the tensor's that is sharded over it, counted from the end."""


class Sharding(NamedTuple):
    """Of a record with shapes. It starts as a `dtensor.Layout` does."""

    mesh: DeviceMesh
    placements: tuple[Placement, ...]  # of the first DTensor
    crossing: tuple[tuple[Variable, tuple[bool, ...]], ...]  # reductions, with the mesh's dimensions that they span
    results: tuple[Axes, ...]


class _NeedsPyTorch(Exception):
    pass


def _require(condition: Any) -> None:
    if not condition:
        raise _NeedsPyTorch


def placements_for(axes: Axes, rank: int) -> list[Placement]:
    return [Replicate() if axis is None else Shard(axis + rank) for axis in axes]


def _of_input(value: Any, mesh: DeviceMesh) -> Axes:
    if not isinstance(value, DTensor):
        _require(not isinstance(value, Tensor) or value.dim() == 0)
        return (None,) * mesh.ndim
    _require(value.device_mesh == mesh and all(type(each) in (Shard, Replicate) for each in value.placements))
    return tuple(each.dim - value.dim() if isinstance(each, Shard) else None for each in value.placements)


def _of_elementwise(operands: Sequence[tuple[Axes, torch.Size]], shape: torch.Size) -> Axes:
    """An operand is sharded as the result is, or else broadcasts along that dimension."""
    found: list[int | None] = []
    for own in zip(*(axes for axes, _ in operands), strict=True):
        found.append(axis := next((each for each in own if each is not None), None))
        for each, (_, sizes) in zip(own, operands if axis is not None else (), strict=False):
            assert axis is not None
            size = sizes[axis] if len(sizes) >= -axis else 1
            _require(size == 1 if each is None else (each, size) == (axis, shape[axis]))
    return tuple(found)


def _along(step: Operation, axes: Axes, rank: int, integers: Any) -> tuple[Axes, tuple[bool, ...]]:
    """The axes after a step with shapes, and the mesh's dimensions that it reduces over."""
    row, named = step.entry.row, [integers] if type(integers) is int else integers or []
    if row.name == "unsqueeze":
        new = named[0] - rank - 1 if named[0] >= 0 else named[0]
        return tuple(axis if axis is None or axis > new else axis - 1 for axis in axes), ()
    if row.name == "contiguous":
        return axes, ()
    _require(not row.traits & trait.aliases and row.name not in ("cat", "dot") and (named or integers is None))
    reduced = {dim - rank if dim >= 0 else dim for dim in named or range(rank)}
    reduced = set(range(-len(named), 0)) if row.name in ("layer_norm", "rms_norm") else reduced
    crossed = tuple(axis in reduced for axis in axes)
    _require(not (any(crossed) and row.traits & trait.needs_shapes))  # these are several reductions
    dropped = reduced if reduces(step) and not shaping_arguments(step)[1] else set()
    return tuple(
        None if axis is None or axis in reduced else axis + sum(dim > axis for dim in dropped) for axis in axes
    ), crossed


def _follow(record: Record, operands: list[Any], first: DTensor) -> Sharding:
    facts, mesh = Facts(list(record.steps), operands), first.device_mesh
    axes: list[Axes] = []
    crossing = []
    for variable, step in enumerate(record.steps):
        if isinstance(step, Input):
            axes.append(_of_input(operands[facts.slot(variable)], mesh))
            continue
        variables = step.variables()
        if needs_shapes(step) or reduces(step):
            _require(not any(axis is not None for each in variables[1:] for axis in axes[each]))
            named = shaping_arguments(step)[0]
            integers = None if named is None else operands[facts.slot(named)]
            own, crossed = _along(step, axes[variables[0]], len(facts.shapes(variables[0])[0]), integers)
            crossing += [(variable, crossed)] if any(crossed) else []
        else:
            used = variables[: 1 if step.entry.row.traits & trait.keeps_layout else None]
            own = _of_elementwise([(axes[each], facts.shapes(each)[0]) for each in used], facts.shapes(variable)[0])
        _require((target := step.target()) is None or axes[target] == own)
        axes.append(own)
    return Sharding(mesh, tuple(first.placements), tuple(crossing), tuple(axes[each] for each in record.results))


@functools.lru_cache(maxsize=4096)
def _known(record: Record, forms: tuple[Any, ...]) -> list[Sharding | None]:
    return []


def sharding_of(record: Record, operands: list[Any]) -> Sharding | None:
    """For one item, which has a DTensor. None if it is left to DTensor's own ops."""
    forms = [
        (each.shape, getattr(each, "device_mesh", None), getattr(each, "placements", None))
        if tensors_in(each)
        else None
        if type(each) in (float, complex)
        else each
        for each in operands
    ]
    if not (known := _known(record, tuple(forms))):
        try:
            known.append(_follow(record, operands, next(each for each in operands if isinstance(each, DTensor))))
        except _NeedsPyTorch:
            known.append(None)
    return known[0]
