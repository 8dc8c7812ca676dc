"""Each `torch._foreach_NAME` as `NAME`, with the same arguments. `foreach.pyi` has the signatures."""

from collections.abc import Callable as _Callable
from typing import Any as _Any

import torch as _torch

from ._lists import operations as _operations

# tools/operations.py writes these from the table of operations, which only the binding can read.
__all__ = """
    abs abs_ acos acos_ add add_ addcdiv addcdiv_ addcmul addcmul_ asin asin_ atan atan_ ceil ceil_ clamp_max clamp_max_
    clamp_min clamp_min_ clone copy_ cos cos_ cosh cosh_ div div_ erf erf_ erfc erfc_ exp exp_ expm1 expm1_ floor floor_
    frac frac_ lerp lerp_ lgamma lgamma_ log log10 log10_ log1p log1p_ log2 log2_ log_ max maximum maximum_ minimum
    minimum_ mul mul_ neg neg_ norm pow pow_ powsum reciprocal reciprocal_ round round_ rsqrt rsqrt_ sigmoid sigmoid_
    sign sign_ sin sin_ sinh sinh_ sqrt sqrt_ sub sub_ tan tan_ tanh tanh_ trunc trunc_ zero_
""".split()


def _function(name: str) -> _Callable[..., _Any]:
    stock = getattr(_torch, f"_foreach_{name}", lambda tensors: tuple(tensor.clone() for tensor in tensors))
    is_compiling = _torch.compiler.is_compiling

    def function(*args: _Any, **kwargs: _Any) -> _Any:
        return stock(*args, **kwargs) if is_compiling() else _operations[name](args, kwargs)

    function.__name__ = function.__qualname__ = name
    function.__doc__ = f"`torch._foreach_{name}`, on eachwise: what a loop of the per-tensor op over the items gives."
    return function


globals().update({name: _function(name) for name in __all__})
