"""Gradient clipping, with the arguments and results of torch.nn.utils."""

import functools
import itertools
import math
import types
import warnings
from collections import defaultdict
from collections.abc import Iterable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.utils import clip_grad

from . import _binding, _stats
from ._binding import MOST_ITEMS
from ._loaded import is_dtensor

_stock_total_norm = clip_grad._get_total_norm
_stock_clip_with_norm = clip_grad._clip_grads_with_norm_
_stock_clip_value = clip_grad.clip_grad_value_


class _Measured(NamedTuple):
    norm: Tensor  # in the dtype that PyTorch gives
    unrounded: Tensor
    factor: Tensor
    factor_is_one: Tensor


def _listed(tensors: Tensor | Iterable[Tensor]) -> list[Tensor]:
    listed = [tensors] if isinstance(tensors, Tensor) else list(itertools.islice(tensors, MOST_ITEMS + 1))
    if len(listed) > MOST_ITEMS:
        raise RuntimeError(f"clipping takes at most {MOST_ITEMS:,} tensors")
    return listed


def _gradients(listed: list[Tensor]) -> list[Tensor]:
    found: list[Tensor] | None = None if torch.compiler.is_compiling() else _binding.load().gradients(listed)
    if found is not None:
        return found
    for position, parameter in enumerate(listed):
        if not hasattr(parameter, "grad"):
            raise AttributeError(f"parameters[{position}] must be a tensor, not {type(parameter).__name__}")
    return [parameter.grad for parameter in listed if parameter.grad is not None]


def _measure_on_one_device(tensors: list[Tensor], order: float, max_norm: float) -> _Measured | None:
    measured = _binding.operations["_total_norm"](tensors, order, max_norm)
    return None if measured is None else _Measured(*measured)


def local_norm(tensors: list[Tensor], order: float) -> Tensor:
    """The unrounded norm of tensors on any devices and in any layout, on the first one's device."""
    by_device: dict[torch.device, list[Tensor]] = defaultdict(list)
    for tensor in tensors:
        if type(tensor) in (Tensor, torch.nn.Parameter) and tensor.layout == torch.strided:
            by_device[tensor.device].append(tensor.resolve_conj().resolve_neg().contiguous())
        else:
            _stats.count_handed_over("_total_norm", "subclass" if tensor.layout == torch.strided else "sparse", 1)
            by_device[tensor.device].append(torch.linalg.vector_norm(tensor, order).as_subclass(Tensor))
    norms = []
    for group in by_device.values():
        measured = _measure_on_one_device(group, order, math.inf)
        norms.append(_stock_total_norm(group, order) if measured is None else measured.unrounded)
    return norms[0] if len(norms) == 1 else local_norm([norm.to(tensors[0].device) for norm in norms], order)


def _measure(tensors: list[Tensor], order: float, max_norm: float) -> _Measured | None:
    """None where only PyTorch can: under a tracer or a mode, and for order 0, where it counts tensors."""
    if not tensors or order == 0 or torch.compiler.is_compiling():
        return None
    if measured := _measure_on_one_device(tensors, order, max_norm):
        return measured
    if _binding.load().watched():
        return None
    with torch.no_grad():
        sharded: list[Any] = [tensor for tensor in tensors if is_dtensor(tensor)]
        local = [tensor for tensor in tensors if not is_dtensor(tensor)]
        parts = [local_norm(local, order)] if local else []
        if sharded:
            from . import _dtensor

            parts += _dtensor.norms_of_shards(sharded, functools.partial(local_norm, order=order), order)
        measured = _measure_on_one_device([part.to(tensors[0].device) for part in parts], order, max_norm)
        if measured is None:
            return None
        dtype = functools.reduce(torch.promote_types, {tensor.dtype for tensor in tensors}).to_real()
        norm = measured.unrounded.to(dtype)
        like = next((tensor for tensor in sharded if not _dtensor.is_left_out(tensor.device_mesh)), None)
        return measured._replace(norm=norm if like is None else _dtensor.replicated_like(norm, like))


def _refuse_nonfinite(measured: _Measured, order: float) -> None:
    if not measured.unrounded.isfinite():
        raise RuntimeError(
            f"The total norm of order {order} of the gradients is non-finite, so it cannot be clipped; "
            "pass error_if_nonfinite=False to scale by it anyway"
        )


def _scale(gradients: list[Tensor], factor: Tensor, factor_is_one: Tensor) -> None:
    scale = _binding.operations["_scale_"]
    if scale(gradients, factor, factor_is_one) is not None:
        return
    by_device: dict[torch.device, list[Tensor]] = defaultdict(list)
    with torch.no_grad():
        for gradient in gradients:
            local = gradient.to_local() if is_dtensor(gradient) else gradient  # type: ignore[attr-defined]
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
        norm: Tensor = _stock_total_norm(gradients, order, error_if_nonfinite, foreach)
        if max_norm != math.inf:
            _stock_clip_with_norm(listed, max_norm, norm, foreach)
        return norm
    if error_if_nonfinite:
        _refuse_nonfinite(measured, order)
    if max_norm != math.inf:
        _scale(gradients, measured.factor, measured.factor_is_one)
    return measured.norm


def get_total_norm(
    tensors: Tensor | Iterable[Tensor],
    norm_type: float = 2.0,
    error_if_nonfinite: bool = False,
    foreach: bool | None = None,
) -> Tensor:
    listed = _listed(tensors)
    measured = _measure(listed, float(norm_type), math.inf)
    if measured is None:
        norm: Tensor = _stock_total_norm(listed, norm_type, error_if_nonfinite, foreach)
        return norm
    if error_if_nonfinite:
        _refuse_nonfinite(measured, float(norm_type))
    return measured.norm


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
        _stock_clip_with_norm(listed, max_norm, total_norm, foreach)
    else:
        _scale(gradients, measured.factor, measured.factor_is_one)


def clip_grad_value_(parameters: Tensor | Iterable[Tensor], clip_value: float, foreach: bool | None = None) -> None:
    listed = _listed(parameters)
    gradients = _gradients(listed)
    if not gradients or _binding.operations["_clamp_"](gradients, -float(clip_value), float(clip_value)) is None:
        _stock_clip_value(listed, clip_value, foreach)
