"""Which of PyTorch's callables is which row of the table of operations."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from .precision import round_stochastically, widen
from .record import Entry
from .table import Row, rows, trait

SYNONYMS = {
    "abs": "absolute",
    "acos": "arccos",
    "asin": "arcsin",
    "atan": "arctan",
    "bitwise_and": "__and__",
    "bitwise_or": "__or__",
    "bitwise_xor": "__xor__",
    "clamp": "clip",
    "div": "divide true_divide",
    "eq": "__eq__",
    "ge": "greater_equal",
    "gt": "greater",
    "le": "less_equal",
    "lgamma": "gammaln",
    "lt": "less",
    "mul": "multiply",
    "ne": "not_equal",
    "neg": "negative",
    "pow": "__pow__",
    "sigmoid": "expit",
    "sub": "subtract",
    "to": "type type_as float double half bfloat16 bool int long short char byte",
    "trunc": "fix",
    "vector_norm": "norm",
}


def rdiv(input: Tensor, other: Any) -> Tensor:
    result: Tensor = other / input
    return result


def mean(input: Tensor, count: int, dtype: torch.dtype | None = None) -> Tensor:
    """The engine's formula needs the number of elements as an operand."""
    return input.mean(dtype=dtype)


def data(input: Tensor) -> Tensor:
    return input.data


_OWN: dict[Callable[..., Any], str] = {
    rdiv: "rdiv",
    mean: "mean",
    data: "detach",
    widen: "to",
    round_stochastically: "round_stochastically",
    torch.linalg.vector_norm: "vector_norm",
}


def _entry(function: Callable[..., Any], row: Row, in_place: bool = False) -> Entry:
    is_regular = not row.traits & (trait.reduces | trait.rounds) and row.name != "where"
    autocasts = bool(row.traits & (trait.autocasts | trait.autocast_promotes))
    return Entry(function, row, in_place, min(len(row.parameters), 3) * is_regular, autocasts)


@functools.cache
def entries() -> dict[Callable[..., Any], Entry]:
    found = {function: _entry(function, rows()[name]) for function, name in _OWN.items()}
    for row in rows().values():
        spellings = [] if row.name == "mean" or row.name[0] == "_" else [row.name, *SYNONYMS.get(row.name, "").split()]
        for name, in_place in [*((each, False) for each in spellings), *((each + "_", True) for each in spellings)]:
            for owner in (Tensor, torch, torch.nn.functional, torch.special):
                if callable(function := getattr(owner, name, None)):
                    found[function] = _entry(function, row, in_place)
    del found[Tensor.where]  # its arguments come in another order
    return found
