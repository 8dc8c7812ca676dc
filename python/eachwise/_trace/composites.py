"""PyTorch's reductions that are several rows, or whose arguments no row takes as they are."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from .._distributed import dtensor_class
from . import catalog
from .outside import call_outside
from .per_item import Numbers, integers_by_item, of_item
from .refusal import refuse


def _mean(x: Any, dim: Any, keepdim: bool, **options: Any) -> Any:
    trace = x._trace
    if dtensor_class() in map(type, of_item(trace.inputs, 0)):  # a shard does not know the whole tensor's count
        shapes = trace.facts.shapes(x._variable) * trace.items
        named = integers_by_item(() if dim is None else dim, trace.items)
        options["count"] = Numbers(
            [
                math.prod(size for at, size in enumerate(shape) if not dims or at in dims or at - len(shape) in dims)
                for shape, dims in zip(shapes, named, strict=False)
            ]
        )
    return trace.record(catalog.mean, (x, dim, keepdim), options)


def mean(input: Any, dim: Any = None, keepdim: bool = False, *, dtype: Any = None, **numpys: Any) -> Any:
    dim, keepdim = numpys.pop("axis", dim), numpys.pop("keepdims", keepdim)
    if any(each is not None for each in numpys.values()):
        refuse(f"`mean` with `{next(iter(numpys))}`", "leave that argument out, or call it outside the function")
    return _mean(input, dim, keepdim, dtype=dtype)


def _spread(finish: Callable[[Any], Any]) -> Callable[..., Any]:
    """Takes two passes, since the mean of the squares would cancel."""

    def spread(
        input: Any, dim: Any = None, unbiased: bool = True, keepdim: bool = False, *, correction: Any = None
    ) -> Any:
        if type(dim) is bool:
            dim, unbiased = None, dim
        dtype = input.dtype
        wide = input.float() if dtype in (torch.float16, torch.bfloat16) else input
        squares = (wide - _mean(wide, dim, dim is not None)).abs().square()
        variance = _mean(squares, dim, keepdim, correction=int(unbiased) if correction is None else correction)
        return finish(variance).to(dtype.to_real())

    return spread


def _with_mean(spread: Callable[..., Any]) -> Callable[..., Any]:
    def both(
        input: Any, dim: Any = None, unbiased: bool = True, keepdim: bool = False, *, correction: Any = None
    ) -> Any:
        centre = mean(input, None if type(dim) is bool else dim, keepdim)
        return spread(input, dim, unbiased, keepdim, correction=correction), centre

    return both


def _extreme(name: str) -> Callable[..., Any]:
    def extreme(input: Any, dim: Any = None, keepdim: bool = False, **kwargs: Any) -> Any:
        if "other" in kwargs or isinstance(dim, Tensor):
            return getattr(torch, name + "imum")(input, *([] if dim is None else [dim]), **kwargs)
        if dim is None:
            return (
                getattr(torch, "a" + name)(input, **kwargs) if kwargs else input._call(catalog.OF_WHOLE[name], (input,))
            )
        fields = [input._call(each, (input, dim, keepdim), kwargs) for each in catalog.WITH_PLACES[name]]
        return getattr(torch.return_types, name)(fields)

    return extreme


def aminmax(input: Any, *, dim: Any = None, keepdim: bool = False) -> Any:
    return torch.return_types.aminmax((input.amin(dim, keepdim), input.amax(dim, keepdim)))


def linalg_norm(input: Any, ord: Any = None, dim: Any = None, keepdim: bool = False, **kwargs: Any) -> Any:
    if ord is not None and not (isinstance(dim, int) or (dim is not None and len(dim) == 1)):
        if input._trace.outside is not None:
            return call_outside(input._trace, torch.linalg.norm, (input, ord, dim, keepdim), kwargs)
        refuse("`linalg.norm` with an order", "that of a matrix is not elementwise; call linalg.vector_norm")
    return torch.linalg.vector_norm(input, 2 if ord is None else ord, dim, keepdim, **kwargs)


def normalize(input: Any, p: float = 2.0, dim: Any = 1, eps: float = 1e-12, out: Any = None) -> Any:
    return torch.div(input, input.norm(p, dim, keepdim=True).clamp_min(eps), out=out)


_VAR = _spread(lambda variance: variance)
_STD = _spread(lambda variance: torch.where(variance == 0, 0.0, variance).sqrt())  # whose gradient at 0 is then 0

METHODS: dict[str, Callable[..., Any]] = {
    "mean": mean,
    "var": _VAR,
    "std": _STD,
    "max": _extreme("max"),
    "min": _extreme("min"),
    "aminmax": aminmax,
}
"""Each is a function of `torch` too."""

FUNCTIONS: dict[Callable[..., Any], Callable[..., Any]] = {
    torch.var_mean: _with_mean(_VAR),
    torch.std_mean: _with_mean(_STD),
    torch.linalg.norm: linalg_norm,
    torch.nn.functional.normalize: normalize,
}
