"""Each `torch._foreach_NAME` as `NAME`, with the same arguments. `foreach.pyi` has the signatures."""

from collections.abc import Callable as _Callable
from typing import Any as _Any

import torch as _torch

from ._lists import operations as _operations

_IN_BOTH_FORMS = """
    abs acos add addcdiv addcmul asin atan ceil clamp_max clamp_min cos cosh div erf erfc exp expm1 floor frac lerp
    lgamma log log10 log1p log2 maximum minimum mul neg pow reciprocal round rsqrt sigmoid sign sin sinh sqrt sub tan
    tanh trunc
""".split()

__all__ = sorted(
    [*_IN_BOTH_FORMS, *(f"{name}_" for name in _IN_BOTH_FORMS), "clone", "copy_", "max", "norm", "powsum", "zero_"]
)


def _function(name: str) -> _Callable[..., _Any]:
    stock = getattr(_torch, f"_foreach_{name}", lambda tensors: tuple(tensor.clone() for tensor in tensors))
    is_compiling = _torch.compiler.is_compiling

    def function(*args: _Any, **kwargs: _Any) -> _Any:
        return stock(*args, **kwargs) if is_compiling() else _operations[name](args, kwargs)

    function.__name__ = function.__qualname__ = name
    function.__doc__ = f"`torch._foreach_{name}`, on eachwise: what a loop of the per-tensor op over the items gives."
    return function


globals().update({name: _function(name) for name in __all__})
