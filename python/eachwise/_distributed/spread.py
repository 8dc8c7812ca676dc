"""Deals sharded tensors of one shape out to the ranks, so that each is whole on one of them; and back."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.distributed.tensor import DTensor, Placement, Replicate, Shard

from .._compat import dtensor_of
from .._trace.stacks import stack
from . import dtensor, procedures, shards_of


def _in_stack(placements: Sequence[Placement]) -> tuple[Placement, ...]:
    return tuple(Shard(each.dim + 1) if isinstance(each, Shard) else each for each in placements)


def _is_simple(placements: Sequence[Placement]) -> bool:
    return all(type(each) in (Shard, Replicate) for each in placements)


class Spread:
    """For items whose first tensor is placed as `like`. Each direction is one exchange for each mesh dimension."""

    layout_of = staticmethod(procedures.layout_of)

    def __init__(self, like: DTensor) -> None:
        self.like, self.mesh, self.ranks = like, like.device_mesh, like.device_mesh.size()
        if dtensor.is_left_out(self.mesh):
            raise RuntimeError("a rule with calls that PyTorch makes needs meshes that this rank is in")
        self.dealt, self.whole = (Shard(0),) * self.mesh.ndim, (Replicate(),) * self.mesh.ndim

    def _moved(self, shard: Tensor, shape: Sequence[int], before: Any, after: Any) -> Tensor:
        placed = dtensor_of(shard.contiguous(), self.mesh, before, torch.empty(shape, device="meta"))
        moved: Tensor = shards_of(dtensor.redistributed(placed, self.mesh, after))
        return moved

    def stack(self, tensors: Any) -> Tensor:
        """Of this rank's share of the items, which may be none."""
        tensors = tuple(tensors)
        placements = getattr(tensors[0], "placements", self.whole)
        if not _is_simple(placements):
            tensors = tuple(dtensor.redistributed(each, self.mesh, self.whole) for each in tensors)
            placements = self.whole
        shape = (len(tensors), *tensors[0].shape)
        return self._moved(stack(shards_of(tensors)), shape, _in_stack(placements), self.dealt)

    def unstack(self, own: Tensor, items: int) -> tuple[Tensor, ...]:
        like = torch.empty(own.shape[1:], device="meta")
        wanted = dtensor.placements_beside(self.like, like.shape)
        placements = wanted if _is_simple(wanted) else self.whole
        shards = self._moved(own, (items, *like.shape), self.dealt, _in_stack(placements)).unbind()
        placed = (dtensor_of(each, self.mesh, placements, like) for each in shards)
        return tuple(dtensor.redistributed(each, self.mesh, wanted) for each in placed)
