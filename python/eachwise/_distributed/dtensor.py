"""DTensors, as their local shards."""

import functools
import math
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor import DTensor, Placement, Replicate

from .._compat import dtensor_of, shard_corner
from . import shards_of

Layout = tuple[DeviceMesh, tuple[Placement, ...]]

_REDUCTIONS = {"max", "norm", "powsum"}


def _is_elementwise_on_shards(lists: list[tuple[Any, ...]], others: list[Any]) -> bool:
    """Whether each item's shards line up. A pending sum does not commute with most functions."""
    if any(isinstance(value, DTensor) and not all(p.is_replicate() for p in value.placements) for value in others):
        return False
    if any(len(tensors) != len(lists[0]) for tensors in lists):
        return False
    return all(
        type(tensor) is DTensor
        and not (torch.is_grad_enabled() and tensor.requires_grad)
        and (tensor.device_mesh, tensor.placements, tensor.shape)
        == (item[0].device_mesh, item[0].placements, item[0].shape)
        and not any(placement.is_partial() for placement in tensor.placements)
        for item in zip(*lists, strict=True)
        for tensor in item
    )


def foreach(operation: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """The list operation on the local shards; NotImplemented if that would not give the right result."""
    values = [*args, *kwargs.values()]
    lists = [value for value in values if isinstance(value, tuple) and isinstance(value[0], Tensor)]
    if operation.name in _REDUCTIONS or not _is_elementwise_on_shards(lists, values):
        return NotImplemented

    shards = operation(list(map(shards_of, args)), {key: shards_of(value) for key, value in kwargs.items()})
    if operation.in_place:
        written = args[0] if args else kwargs["self"]
        torch.autograd.graph.increment_version(written)
        return written
    return tuple(sharded_like(shard, like) for shard, like in zip(shards, lists[0], strict=True))


def is_left_out(mesh: DeviceMesh) -> bool:
    return mesh.get_coordinate() is None


def _for_collective(values: Tensor, mesh: DeviceMesh) -> Tensor:
    """FSDP2 may keep shards on the CPU, which NCCL cannot send from."""
    return values if values.device.type == mesh.device_type else values.to(mesh.device_type)


def gathered(values: Tensor, mesh: DeviceMesh, is_replicated: tuple[bool, ...]) -> Tensor:
    """The values of each shard, a row each. Along the mesh's replicated dimensions, they are taken once."""
    rows = _for_collective(values, mesh).detach().unsqueeze(0).contiguous()
    for at in reversed(range(mesh.ndim)):
        if not is_replicated[at] and not is_left_out(mesh):
            # DTensor's own gather crashes on gloo with tensors on a GPU.
            parts = rows.new_empty(mesh.size(at), *rows.shape)
            dist.all_gather(list(parts), rows, group=mesh.get_group(at))
            rows = parts.flatten(0, 1)
    return rows.to(values.device)


def replicated(placements: Sequence[Placement]) -> tuple[bool, ...]:
    return tuple(placement.is_replicate() for placement in placements)


def holds_on_all_shards(truth: Tensor, like: Any) -> bool:
    mesh = like.device_mesh
    return not is_left_out(mesh) and bool(gathered(truth.float(), mesh, replicated(like.placements)).all())


def shards_by_layout(tensors: Sequence[DTensor]) -> dict[Layout, list[Tensor]]:
    """With pending sums completed."""
    shards: dict[Layout, list[Tensor]] = defaultdict(list)
    for tensor in tensors:
        placements = tuple(Replicate() if placement.is_partial() else placement for placement in tensor.placements)
        shards[tensor.device_mesh, placements].append(shards_of(redistributed(tensor, tensor.device_mesh, placements)))
    return shards


@functools.lru_cache(maxsize=64)
def _other_shards(layouts: tuple[Layout, ...], device: torch.device) -> Tensor:
    """For each rank and layout: whether it holds a shard of this rank's replica, or of the first if this has none."""
    holds = torch.zeros(dist.get_world_size(), len(layouts), dtype=torch.bool, device="cpu")
    for column, (mesh, placements) in enumerate(layouts):
        mine = zip(mesh.get_coordinate() or [0] * mesh.ndim, placements, strict=True)
        ranks = mesh.mesh[tuple(at if placement.is_replicate() else slice(None) for at, placement in mine)]
        holds[ranks.flatten().long(), column] = True
    return holds.to(device)


def exchange_norms(
    shards: Mapping[Layout, list[Tensor]], local_norm: Callable[[list[Tensor]], Tensor], order: float = 2
) -> list[Tensor]:
    """From this rank's shards for each layout, tensors whose joint norm is that of the whole tensors.

    If a mesh spans all ranks, each gets the norm of everything, so that all clip alike. Otherwise the other ranks
    may not be in this call, and each gets the norm of the meshes that it is in.
    """
    device, neutral = next(iter(shards.values()))[0].device, 0 if order > 0 else math.inf
    norms = {layout: local_norm(each).to(device) for layout, each in shards.items()}
    spans = [mesh.size() == dist.get_world_size() for mesh, _ in norms]
    if not any(spans):
        own = [gathered(norm, mesh, replicated(each)) for (mesh, each), norm in norms.items() if not is_left_out(mesh)]
        return own or [torch.full((), neutral, dtype=torch.float32, device=device)]
    parts, group = [], None
    if all(spans):
        parts = [norms.pop(layout) for layout in list(norms) if all(replicated(layout[1]))]
        groups = {mesh.get_group(at) for mesh, each in norms for at, same in enumerate(replicated(each)) if not same}
        if not groups:
            return parts
        group = groups.pop() if len(groups) == 1 else None
    layouts = tuple(norms)
    # Each rank fills a row of its own. That sum, unlike one of powers, is exact and cannot overflow.
    mine = _for_collective(torch.stack(list(norms.values())), layouts[0][0])
    by_rank = mine.new_zeros(dist.get_world_size(group), len(layouts))
    by_rank[dist.get_rank(group)] = mine
    dist.all_reduce(by_rank, group=group)
    if group is None:
        by_rank = torch.where(_other_shards(layouts, mine.device), by_rank, neutral)
    return [*parts, by_rank.to(device)]


@functools.lru_cache(maxsize=4096)
def first_element(spec: Any) -> int:
    """The position of the local shard's first element in the whole tensor."""
    return sum(at * stride for at, stride in zip(shard_corner(spec), spec.stride, strict=False))


def keeps_blocks_whole(spec: Any, scales: torch.Size) -> bool:
    """Whether scales with a tensor's placements lie beside their blocks, which cut the scales' last dimension."""
    last = len(scales) - 1
    sharded = [(each.dim, spec.mesh.size(at)) for at, each in enumerate(spec.placements) if hasattr(each, "dim")]
    across = math.prod(count for dim, count in sharded if dim == last)
    return all(dim <= last for dim, _ in sharded) and scales[last] % across == 0


def redistributed(tensor: DTensor, mesh: DeviceMesh, placements: tuple[Placement, ...]) -> DTensor:
    """On the device where it was."""
    if (tensor.device_mesh, tensor.placements) == (mesh, placements):
        return tensor
    placed = sharded_like(_for_collective(shards_of(tensor), mesh), tensor).redistribute(mesh, placements)
    return sharded_like(shards_of(placed).to(tensor.device), placed)


def placed_like(tensor: Tensor, like: DTensor) -> DTensor:
    """A plain tensor is taken to be whole, and the same on every rank."""
    if not isinstance(tensor, DTensor):
        if is_left_out(like.device_mesh):
            return sharded_like(tensor.new_empty(0), like)
        tensor = replicated_like(tensor.to(like.device), like)
    return redistributed(tensor, like.device_mesh, like.placements)


def sharded_like(shard: Tensor, like: DTensor) -> DTensor:
    sharded: DTensor = dtensor_of(shard, like.device_mesh, like.placements, like)
    return sharded


def replicated_like(value: Tensor, like: DTensor) -> DTensor:
    whole: DTensor = dtensor_of(value, like.device_mesh, [Replicate()] * like.device_mesh.ndim, value)
    return whole


def placements_beside(like: DTensor, shape: torch.Size) -> tuple[Placement, ...]:
    """For a tensor of another shape: it is sharded along the dimensions that it has in common with `like`."""
    common = [len(shape) == like.dim() and shape[dim] == size for dim, size in enumerate(like.shape)]
    return tuple(each if hasattr(each, "dim") and common[each.dim] else Replicate() for each in like.placements)


def blank_beside(like: DTensor, shape: torch.Size) -> DTensor:
    """With those placements, and the memory of one element."""
    placements, shard = placements_beside(like, shape), shards_of(like)
    sharded = {each.dim for each in placements if hasattr(each, "dim")}
    sizes = (
        [0] if is_left_out(like.device_mesh) else [shard.size(d) if d in sharded else n for d, n in enumerate(shape)]
    )
    whole = torch.empty(shape, device="meta")
    blank: DTensor = dtensor_of(shard.new_empty(()).expand(sizes), like.device_mesh, placements, whole)
    return blank
