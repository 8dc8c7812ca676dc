"""The first pass of a step: one norm over all batches, devices and ranks."""

import itertools
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .. import _binding, _clip
from .._loaded import shards_of
from ._batches import Batch


class Norm(NamedTuple):
    """Of the unscaled gradients."""

    rounded: Tensor  # to float32
    skips: Tensor  # non-zero if it is not finite, or if the scaler found a gradient that is not
    unrounded: Tensor


def on_one_device(gradients: Any, grad_scale: Tensor | None, found_inf: Tensor | None) -> Norm | None:
    found = _binding.operations["_step_norm"](gradients, grad_scale, found_inf)
    return None if found is None else Norm(found[0], found[1], found[2 if len(found) > 2 else 0])


def _local(gradients: list[Tensor]) -> Tensor:
    found = on_one_device(gradients, None, None)
    return _clip.local_norm(gradients, 2) if found is None else found.unrounded


def _parts(batches: list[Batch], device: torch.device) -> list[Tensor]:
    """Tensors whose joint norm is the gradients'. Replicas count once."""
    whole: list[Tensor] = []
    sharded: dict[Any, list[Tensor]] = {}
    for batch in batches:
        if batch.layout is None:
            whole += batch.operands["grad"]
        else:
            sharded.setdefault(batch.layout, []).extend(shards_of(batch.operands["grad"]))
    parts = [_local(whole).to(device)] if whole else []
    if sharded:
        from .. import _dtensor

        parts += [part.to(device) for part in _dtensor.exchange_norms(sharded, _local)]
    return parts


def measure(batches: list[Batch], grad_scale: Tensor | None, found_inf: Tensor | None) -> Norm:
    if not any(batch.layout for batch in batches):
        gradients = list(itertools.chain.from_iterable(batch.operands["grad"] for batch in batches))
        if norm := on_one_device(gradients, grad_scale, found_inf):
            return norm
    device = batches[0].device
    grad_scale, found_inf = (None if each is None else each.to(device) for each in (grad_scale, found_inf))
    with torch.no_grad():
        parts = _parts(batches, device)
        if norm := on_one_device(parts, grad_scale, found_inf):
            return norm
        # Under a mode that must see every op, or on a device that the engine lacks.
        total = _clip.local_norm(parts, 2) / (1 if grad_scale is None else grad_scale)
        skips = ~total.isfinite() if found_inf is None else ~total.isfinite() | (found_inf != 0)
        return Norm(total.float(), skips.float(), total)
