"""PyTorch's views, indexing and joins, as the few rows that take a tensor and integers."""

import itertools
import sys
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from .catalog import VIEWS
from .per_item import Numbers, Shapes, agreed
from .refusal import refuse

_MOST_PIECES = 32  # as in src/graph/operations.hpp
_FORMATS = {torch.contiguous_format: 0, torch.channels_last: 4, torch.channels_last_3d: 5}


def _view(name: str, x: Any, integers: Any) -> Any:
    return x._trace.record(VIEWS[name], (x, integers), None)


def _require(x: Any, condition: Any, kind: type[Exception], problem: str) -> None:
    """For a condition that has a value for each item."""
    holds = condition.values if type(condition) is Numbers else [condition]
    if not all(holds):
        raise kind(f"item {x._trace.facts.positions[holds.index(False)]}: {problem}")


def _listed(given: Sequence[Any], by_keyword: dict[str, Any]) -> Any:
    """Of integers that may be given one by one, or as one argument."""
    given = (*given, *by_keyword.values())
    return given[0] if len(given) == 1 and isinstance(given[0], (tuple, list)) else given


def view(input: Any, *size: Any, **kwargs: Any) -> Any:
    size = _listed(size, kwargs)
    if type(size) is not tuple or len(size) != 1 or type(size[0]) is not torch.dtype:
        return _view("view", input, size)
    if size[0].itemsize != input.dtype.itemsize:
        refuse("a view as a dtype of another size", "take it before the call")
    return _view("view_dtype", input, size[0])


def _like(name: str) -> Callable[..., Any]:
    def like(input: Any, other: Any) -> Any:
        return (
            _view(name, input, other.shape)
            if hasattr(input, "_variable")
            else getattr(input, name)(agreed(other._shapes()))
        )

    return like


def narrow(input: Any, dim: int, start: Any, length: Any) -> Any:
    _require(input, input.dim() > 0, RuntimeError, "narrow: a 0-d tensor cannot be narrowed")
    size = input.size(dim)
    _require(input, (-size <= start) & (start <= size), IndexError, "narrow: the start is out of range")
    start = start + size * (start < 0)
    _require(input, (length >= 0) & (start + length <= size), RuntimeError, "narrow: the length is out of range")
    return _view("slice", input, (dim, start, start + length, 1))


def _pieces(x: Any, dim: int, lengths: Sequence[Any]) -> tuple[Any, ...]:
    ends = itertools.pairwise(itertools.accumulate(lengths, initial=0))
    return tuple(_view("slice", x, (dim, start, end, 1)) for start, end in ends)


def split(tensor: Any, split_size: Any = None, dim: int = 0, **kwargs: Any) -> tuple[Any, ...]:
    (length,) = kwargs.values() if split_size is None else [split_size]
    _require(tensor, tensor.dim() > 0, RuntimeError, "split: a 0-d tensor cannot be split")
    size = tensor.size(dim)
    if isinstance(length, (tuple, list)):
        fits = sum((each >= 0) * each - (each < 0) * sys.maxsize for each in length) == size
        _require(tensor, fits, RuntimeError, "split: the sizes must add up to that of the dimension")
        return _pieces(tensor, dim, length)
    _require(tensor, (length > 0) | ((length == 0) & (size == 0)), RuntimeError, "split: the size must be above 0")
    return _pieces(tensor, dim, [length] * tensor._trace.count_of(-(-(size + (size == 0)) // (length + (length == 0)))))


def chunk(input: Any, chunks: int, dim: int = 0) -> tuple[Any, ...]:
    _require(input, (input.dim() > 0) & (chunks > 0), RuntimeError, "chunk: it needs a dimension, and chunks above 0")
    size = input.size(dim)
    length = -(-size // chunks)
    count = -(-size // (length + (size == 0))) + chunks * (size == 0)
    return _pieces(input, dim, [length] * input._trace.count_of(count))


def unbind(input: Any, dim: int = 0) -> tuple[Any, ...]:
    return tuple(_view("select", input, (dim, index)) for index in range(input._trace.count_of(input.size(dim))))


def contiguous(input: Any, memory_format: torch.memory_format = torch.contiguous_format) -> Any:
    if memory_format not in _FORMATS:
        refuse("`contiguous` with this memory format", "name the format")
    return _view("contiguous", input, (_FORMATS[memory_format],))


def t(input: Any) -> Any:
    _require(input, input.dim() <= 2, RuntimeError, "t: it takes at most 2 dimensions")
    return _view("transpose", input, (0, -1))


def _indexed(x: Any, index: Any, dim: int) -> Any:
    if index is None:
        return _view("unsqueeze", x, (dim,))
    if type(index) is not slice:
        return _view("select", x, (dim, index))
    if index.start is index.stop is index.step is None:
        return x
    step = 1 if index.step is None else index.step
    _require(x, step > 0, ValueError, "a slice's step must be above 0")
    start, stop = 0 if index.start is None else index.start, sys.maxsize if index.stop is None else index.stop
    return _view("slice", x, (dim, start, stop, step))


def is_basic(index: Any) -> bool:
    """Whether it gives a view."""

    def is_integer(each: Any) -> bool:
        is_array = isinstance(each, Tensor) or type(each).__name__ == "ndarray"
        return type(each) is not bool and not is_array and hasattr(each, "__index__")

    parts = index if type(index) is tuple else (index,)
    return all(is_integer(each) or each is None or each is ... or type(each) is slice for each in parts)


def getitem(x: Any, index: Any) -> Any:
    parts = index if type(index) is tuple else (index,)
    if not is_basic(index):
        refuse("indexing by a tensor, a list or a bool", "use torch.where or masked_fill_ for a mask")
    gaps = [at for at, each in enumerate(parts) if each is ...]
    if len(gaps) > 1:
        refuse("an index with several `...`", "write one")
    _require(x, x.dim() >= sum(each is not None for each in parts) - len(gaps), IndexError, "too many indices")
    # What follows `...` is counted from the end, so that the number of dimensions does not matter.
    gap = gaps[0] if gaps else len(parts)
    for side, dim, step in ((parts[:gap], 0, 1), (parts[:gap:-1], -1, -1)):
        for each in side:
            x = _indexed(x, each, dim)
            dim += step if each is None or type(each) is slice else 0
    return x


def cat(tensors: Sequence[Any], dim: int = 0, *, axis: int | None = None) -> Any:
    dim = dim if axis is None else axis
    if len(tensors) > _MOST_PIECES:
        refuse(f"joining more than {_MOST_PIECES} tensors", "join them outside the function")
    trace = next(each._trace for each in tensors if hasattr(each, "_variable"))
    return trace.record(VIEWS["cat"], tuple(tensors), {"integers": (dim,)})


def stack(tensors: Sequence[Any], dim: int = 0) -> Any:
    """As PyTorch does it, which decides the result's strides."""
    first = next(each for each in tensors if hasattr(each, "_variable"))
    if dim == -1 or first.dim() == dim:
        return cat([each.unsqueeze(dim) for each in tensors], dim)
    dim += dim < 0
    size = first.size(dim)
    for each in tensors:
        _require(first, each.size(dim) == size, RuntimeError, "stack: the tensors must have one shape")
    return cat(tensors, dim).unflatten(dim, (len(tensors), size))


def _reversed(x: Any) -> Any:
    return _view("permute", x, Shapes([torch.Size(range(len(shape))[::-1]) for shape in x._shapes()]))


METHODS: dict[str, Callable[..., Any]] = {
    "view": view,
    **{
        spelling: lambda input, *size, _name=name, **kwargs: _view(_name, input, _listed(size, kwargs))
        for spelling, name in {
            "reshape": "reshape",
            "expand": "expand",
            "broadcast_to": "expand",
            "permute": "permute",
        }.items()
    },
    **{f"{name}_as": _like(name) for name in ("view", "reshape", "expand")},
    **dict.fromkeys(
        ["transpose", "swapaxes", "swapdims"], lambda input, dim0, dim1: _view("transpose", input, (dim0, dim1))
    ),
    "flatten": lambda input, start_dim=0, end_dim=-1: _view("flatten", input, (start_dim, end_dim)),
    "unflatten": lambda input, dim, sizes: _view("unflatten", input, (dim, *sizes)),
    "squeeze": lambda input, *dim, **kwargs: _view("squeeze", input, _listed(dim, kwargs) if dim or kwargs else None),
    "unsqueeze": lambda input, dim: _view("unsqueeze", input, (dim,)),
    "select": lambda input, dim, index: _view("select", input, (dim, index)),
    "narrow": narrow,
    "split": split,
    "chunk": chunk,
    "unbind": unbind,
    "contiguous": contiguous,
    "t": t,
}
"""Most are functions of `torch` too."""

PROPERTIES: dict[str, Callable[[Any], Any]] = {"T": _reversed, "mT": lambda x: _view("transpose", x, (-2, -1))}

FUNCTIONS: dict[Callable[..., Any], Callable[..., Any]] = {
    **dict.fromkeys([torch.cat, torch.concat, torch.concatenate], cat),
    torch.stack: stack,
    **{getattr(Tensor, name): METHODS[name] for name in ("view_as", "reshape_as", "expand_as")},
}
