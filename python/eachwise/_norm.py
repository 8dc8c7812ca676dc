"""One norm over tensors on any devices and ranks, for clipping and for an optimizer's step."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from . import _compat, _stats
from ._lists import operations


class Norm(NamedTuple):
    """As `total_norm` in src/graph/training_operations.cpp gives it."""

    unrounded: Tensor
    rounded: Tensor
    skips: Tensor  # non-zero if the next pass has nothing to do
    factor: Tensor | None = None  # that clips to max_norm


def on_one_device(tensors: Any, order: float, *options: Any) -> Norm | None:
    """None unless the engine can take them all at once. The options are max_norm, grad_scale and found_inf."""
    found = operations["_total_norm"].attempt(tensors, order, *options)
    return found and Norm(*found)


def _dense(tensor: Tensor, order: float) -> Tensor:
    """It, or else its own norm, which counts for the same in a total."""
    if not tensor.numel() or _compat.is_dense(tensor):
        return tensor
    wide = torch.promote_types(tensor.dtype, torch.float32)
    norm: Tensor = operations["norm"](([tensor], order, wide), {})[0]
    return norm


def local_norm(tensors: Sequence[Tensor], order: float) -> Tensor:
    """The unrounded norm of tensors on any devices and in any layout, on the first one's device."""
    if norm := on_one_device(tensors, order):
        return norm.unrounded
    by_device: dict[torch.device, list[Tensor]] = defaultdict(list)
    for tensor in tensors:
        if type(tensor) in (Tensor, torch.nn.Parameter) and tensor.layout == torch.strided:
            by_device[tensor.device].append(_dense(tensor.detach().resolve_conj().resolve_neg(), order))
        else:
            _stats.count_handed_over("_total_norm", "subclass" if tensor.layout == torch.strided else "sparse", 1)
            by_device[tensor.device].append(torch.linalg.vector_norm(tensor, order).as_subclass(Tensor))
    norms = []
    for group in by_device.values():
        norm = on_one_device(group, order)
        norms.append(_compat.stock_total_norm(group, order) if norm is None else norm.unrounded)
    return norms[0] if len(norms) == 1 else local_norm([each.to(tensors[0].device) for each in norms], order)


@torch.no_grad()
def partial_norms(
    whole: Sequence[Tensor], shards: Mapping[Any, list[Tensor]], order: float, device: torch.device
) -> list[Tensor]:
    """Tensors on that device whose joint norm is that of the whole tensors and of all ranks' shards, by layout."""
    parts = [local_norm(whole, order)] if whole else []
    if shards:
        from ._distributed.dtensor import exchange_norms

        parts += exchange_norms(shards, lambda each: local_norm(each, order), order)
    return [part.to(device) for part in parts]
