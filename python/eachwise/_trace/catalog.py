"""Which of PyTorch's callables is which row of the table of operations."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from . import precision
from .record import Entry
from .table import Row, rows, trait

SYNONYMS = {
    "abs": "absolute",
    "acos": "arccos",
    "asin": "arcsin",
    "atan": "arctan",
    "atan2": "arctan2",
    "bitwise_left_shift": "__lshift__",
    "bitwise_right_shift": "__rshift__",
    "bitwise_and": "__and__",
    "bitwise_or": "__or__",
    "bitwise_xor": "__xor__",
    "clamp": "clip",
    "div": "divide true_divide",
    "eq": "__eq__",
    "floor_divide": "__floordiv__",
    "ge": "greater_equal",
    "gt": "greater",
    "le": "less_equal",
    "lgamma": "gammaln",
    "lt": "less",
    "mul": "multiply",
    "ne": "not_equal",
    "neg": "negative",
    "pow": "__pow__",
    "remainder": "__mod__",
    "sigmoid": "expit",
    "sub": "subtract",
    "to": "type type_as float double half bfloat16 bool int long short char byte",
    "trunc": "fix",
    "vector_norm": "norm",
}


def rdiv(input: Tensor, other: Any) -> Tensor:
    result: Tensor = other / input
    return result


def mean(
    input: Tensor, dim: Any, keepdim: bool, dtype: Any = None, correction: Any = None, count: Any = None
) -> Tensor:
    """With a correction, it divides by so much less than the number of elements."""
    result = input.mean(dim, keepdim, dtype=dtype)
    if correction is None:
        return result
    return input.sum(dim, keepdim) / max(input.numel() // max(result.numel(), 1) - correction, 0)


def data(input: Tensor) -> Tensor:
    return input.data


def _field(name: str, field: int) -> Callable[..., Any]:
    return lambda input, dim, keepdim: getattr(input, name)(dim, keepdim)[field]


WITH_PLACES = {name: (_field(name, 0), _field(name, 1)) for name in ("max", "min")}
"""The values and the indices of these reductions along a dimension."""

OF_WHOLE: dict[str, Callable[..., Any]] = {"max": lambda input: input.max(), "min": lambda input: input.min()}

_CONVENTIONS = {**{both[0]: ".first" for both in WITH_PLACES.values()}, **dict.fromkeys(OF_WHOLE.values(), ".whole")}

_FORMATS = {0: torch.contiguous_format, 4: torch.channels_last, 5: torch.channels_last_3d}

VIEWS: dict[str, Callable[..., Any]] = {
    **{
        name: lambda x, numbers, name=name: getattr(x, name)(numbers)
        for name in ("view", "reshape", "expand", "permute")
    },
    **{
        name: lambda x, numbers, name=name: getattr(x, name)(*numbers)
        for name in ("flatten", "transpose", "unsqueeze", "select")
    },
    "unflatten": lambda x, numbers: x.unflatten(numbers[0], numbers[1:]),
    "squeeze": lambda x, numbers: x.squeeze() if numbers is None else x.squeeze(numbers),
    "slice": lambda x, numbers: torch.ops.aten.slice(x, *numbers),
    "contiguous": lambda x, numbers: x.contiguous(memory_format=_FORMATS[numbers[0]]),
    "cat": lambda *tensors, integers: torch.cat(tensors, *integers),
    "view_dtype": precision.view_dtype,
}
"""By row: what PyTorch does for it."""

_OWN: dict[Callable[..., Any], str] = {
    **{function: name for name, function in VIEWS.items()},
    **{
        each: prefix + name
        for name, both in WITH_PLACES.items()
        for prefix, each in zip(("a", "arg"), both, strict=True)
    },
    **{function: "a" + name for name, function in OF_WHOLE.items()},
    rdiv: "rdiv",
    mean: "mean",
    data: "detach",
    precision.widen: "to",
    precision.round_stochastically: "round_stochastically",
    precision.in_blocks: "_in_blocks",
    precision.out_of_blocks: "_out_of_blocks",
    precision.positions: "_positions",
    precision.rough_cube_root: "_rough_cube_root",
    torch.linalg.vector_norm: "vector_norm",
}


def _entry(function: Callable[..., Any], row: Row, in_place: bool = False) -> Entry:
    is_regular = not row.traits & trait.rounds and row.name not in ("where", "softmax", "log_softmax")
    autocasts = bool(row.traits & (trait.autocasts | trait.autocast_promotes))
    return Entry(
        function, row, in_place, min(len(row.parameters), 3) * is_regular, autocasts, _CONVENTIONS.get(function, "")
    )


@functools.cache
def entries() -> dict[Callable[..., Any], Entry]:
    found = {function: _entry(function, rows()[name]) for function, name in _OWN.items()}
    for row in rows().values():
        spellings = (
            []
            if row.name in ("mean", *VIEWS) or row.name[0] == "_"
            else [row.name, *SYNONYMS.get(row.name, "").split()]
        )
        for name, in_place in [*((each, False) for each in spellings), *((each + "_", True) for each in spellings)]:
            for owner in (Tensor, torch, torch.nn.functional, torch.special):
                if callable(function := getattr(owner, name, None)):
                    found[function] = _entry(function, row, in_place)
    del found[Tensor.where]  # its arguments come in another order
    return found
