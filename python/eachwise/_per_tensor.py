"""Each list operation as PyTorch's op on one item. The arguments come in the order of the binding's table."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor


def _powsum(x: Tensor, order: float, dtype: torch.dtype | None) -> Tensor:
    result: Tensor = torch.linalg._powsum(x, order, dtype=dtype)
    return result


@torch.no_grad()
def _scale_(x: Tensor, factor: Tensor, skip: Tensor | None = None) -> Tensor:
    if not (x.is_floating_point() or x.is_complex()):
        raise RuntimeError(f"a gradient must be floating-point or complex, not {x.dtype}")
    if x.layout != torch.strided or x.element_size() > 2:
        return x.mul_(factor.reshape(()))
    return x.copy_(x.float().mul_(factor.reshape(())))  # mul_ would round the factor to 16 bits first


def _unscale_(x: Tensor, found_inf: Tensor, inv_scale: Tensor) -> Tensor:
    if not x.is_floating_point() or found_inf.dtype != torch.float32 or inv_scale.dtype != torch.float32:
        raise RuntimeError("the gradients must be floating-point, and found_inf and inv_scale float32")
    found_inf.masked_fill_(~x.isfinite().all(), 1.0)
    return _scale_(x, inv_scale)


_IRREGULAR: dict[str, Callable[..., Tensor]] = {
    "norm": lambda x, order, dtype: torch.linalg.vector_norm(x, order, dtype=dtype),
    "powsum": _powsum,
    "_scale_": _scale_,
    "_unscale_": _unscale_,
    "_clamp_": torch.no_grad()(lambda x, low, high: x.clamp_(low, high)),
}
_SYNONYMS = {"maximum": "clamp_min", "minimum": "clamp_max"}
_LAST_BY_KEYWORD = {"add": "alpha", "sub": "alpha", "addcmul": "value", "addcdiv": "value"}
_ONLY_IN_PLACE = {"zero_", "copy_", *(name for name in _IRREGULAR if name.endswith("_"))}


def apply(name: str, *args: Any) -> Tensor:
    if name in _IRREGULAR:
        return _IRREGULAR[name](*args)
    base = name.removesuffix("_")
    keywords = {_LAST_BY_KEYWORD[base]: args[-1]} if base in _LAST_BY_KEYWORD else {}
    base, args = _SYNONYMS.get(base, base), args[: len(args) - len(keywords)]
    result: Tensor = (
        getattr(args[0], base + "_")(*args[1:], **keywords)
        if name.endswith("_")
        else getattr(torch, base)(*args, **keywords)
    )
    return result


def result_dtype(name: str, *args: Any) -> torch.dtype:
    """Of the op's result before it is cast to an in-place operand. Raises what the op would."""
    result = apply(name, *args)
    if name.endswith("_") and name not in _ONLY_IN_PLACE:
        result = apply(name[:-1], *args)
    return result.dtype
