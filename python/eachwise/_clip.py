"""Gradient clipping, with the arguments and results of torch.nn.utils."""

import functools
import itertools
import math
import types
import warnings
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor
from torch.nn.utils import clip_grad

from . import _binding, _norm, _stats
from ._binding import MOST_ITEMS
from ._compat import stock_clip_with_norm, stock_total_norm
from ._distributed import is_dtensor, shards_of
from ._lists import operations
from ._norm import Norm

_stock_clip_value = clip_grad.clip_grad_value_


def _listed(tensors: Tensor | Iterable[Tensor]) -> list[Tensor]:
    listed = [tensors] if isinstance(tensors, Tensor) else list(itertools.islice(tensors, MOST_ITEMS + 1))
    if len(listed) > MOST_ITEMS:
        raise RuntimeError(f"clipping takes at most {MOST_ITEMS:,} tensors")
    return listed


def _gradients(listed: list[Tensor]) -> Any:
    """They have a length, and can be iterated over."""
    found = None if torch.compiler.is_compiling() else _binding.load().gradients(listed)
    if found is not None:
        return found
    for position, parameter in enumerate(listed):
        if not hasattr(parameter, "grad"):
            raise AttributeError(f"parameters[{position}] must be a tensor, not {type(parameter).__name__}")
    return [parameter.grad for parameter in listed if parameter.grad is not None]


def _measure(tensors: Any, order: float, max_norm: float) -> Norm | None:
    """None where only PyTorch can: under a tracer or a mode, and for order 0, where it counts tensors."""
    if not tensors or order == 0 or torch.compiler.is_compiling():
        return None
    if (norm := _norm.on_one_device(tensors, order, max_norm)) or _binding.load().is_watched():
        return norm
    tensors, shards, like = list(tensors), {}, None
    if sharded := list(filter(is_dtensor, tensors)):
        from ._distributed import dtensor

        with torch.no_grad():
            shards = dtensor.shards_by_layout(sharded)
        like = next((each for each in sharded if not dtensor.is_left_out(each.device_mesh)), None)
    parts = _norm.partial_norms(list(itertools.filterfalse(is_dtensor, tensors)), shards, order, tensors[0].device)
    if norm := _norm.on_one_device(parts, order, max_norm):
        rounded = norm.unrounded.to(functools.reduce(torch.promote_types, {each.dtype for each in tensors}).to_real())
        return norm._replace(rounded=rounded if like is None else dtensor.replicated_like(rounded, like))
    return None


def _refuse_nonfinite(measured: Norm, order: float) -> None:
    if not measured.unrounded.isfinite():
        raise RuntimeError(
            f"The total norm of order {order} of the gradients is non-finite, so it cannot be clipped; "
            "pass error_if_nonfinite=False to scale by it anyway"
        )


def _scale(gradients: Iterable[Tensor], measured: Norm) -> None:
    scale, factor, factor_is_one = operations["_scale_"].attempt, measured.factor, measured.skips
    assert factor is not None
    if scale(gradients, factor, factor_is_one) is not None:
        return
    by_device: dict[torch.device, list[Tensor]] = defaultdict(list)
    with torch.no_grad():
        for gradient in gradients:
            local = shards_of(gradient)
            if type(local) in (Tensor, torch.nn.Parameter):
                by_device[local.device].append(local)
            else:
                _stats.count_handed_over("_scale_", "subclass", 1)
                local.mul_(factor.to(local.device))
        for device, group in by_device.items():
            if scale(group, factor.to(device), factor_is_one.to(device)) is None:
                torch._foreach_mul_(group, factor.to(device))


def clip_grad_norm_(
    parameters: Tensor | Iterable[Tensor],
    max_norm: float,
    norm_type: float = 2.0,
    error_if_nonfinite: bool = False,
    foreach: bool | None = None,
) -> Tensor:
    """Scales the gradients so that their joint norm is at most `max_norm`, and returns that norm before scaling.

    As `torch.nn.utils.clip_grad_norm_`, in three launches and with no synchronization. Nothing is written when nothing
    needs clipping, and `max_norm=math.inf` only measures.
    """
    listed = _listed(parameters)
    if not listed and isinstance(parameters, types.GeneratorType):
        warnings.warn("`parameters` is an empty generator, so no gradient is clipped", stacklevel=2)
    gradients = _gradients(listed)
    order, max_norm = float(norm_type), float(max_norm)
    measured = _measure(gradients, order, max_norm)
    if measured is None:
        norm: Tensor = stock_total_norm(list(gradients), order, error_if_nonfinite, foreach)
        if max_norm != math.inf:
            stock_clip_with_norm(listed, max_norm, norm, foreach)
        return norm
    if error_if_nonfinite:
        _refuse_nonfinite(measured, order)
    if max_norm != math.inf:
        _scale(gradients, measured)
    return measured.rounded


def get_total_norm(
    tensors: Tensor | Iterable[Tensor],
    norm_type: float = 2.0,
    error_if_nonfinite: bool = False,
    foreach: bool | None = None,
) -> Tensor:
    listed = _listed(tensors)
    measured = _measure(listed, float(norm_type), math.inf)
    if measured is None:
        norm: Tensor = stock_total_norm(listed, norm_type, error_if_nonfinite, foreach)
        return norm
    if error_if_nonfinite:
        _refuse_nonfinite(measured, float(norm_type))
    return measured.rounded


def clip_grads_with_norm_(
    parameters: Tensor | Iterable[Tensor], max_norm: float, total_norm: Tensor, foreach: bool | None = None
) -> None:
    listed = _listed(parameters)
    gradients = _gradients(listed)
    if not gradients or float(max_norm) == math.inf:
        return
    with torch.no_grad():
        norm = total_norm.full_tensor() if is_dtensor(total_norm) else total_norm  # type: ignore[attr-defined]
    # A number is its own norm, so this one call gives the factor.
    is_usual = isinstance(norm, Tensor) and norm.numel() == 1 and norm.is_floating_point()
    measured = _measure([norm], math.inf, float(max_norm)) if is_usual else None
    if measured is None:
        stock_clip_with_norm(listed, max_norm, total_norm, foreach)
    else:
        _scale(gradients, measured)


def clip_grad_value_(parameters: Tensor | Iterable[Tensor], clip_value: float, foreach: bool | None = None) -> None:
    listed = _listed(parameters)
    gradients = _gradients(listed)
    if not gradients or operations["_clamp_"].attempt(gradients, -float(clip_value), float(clip_value)) is None:
        _stock_clip_value(listed, clip_value, foreach)
