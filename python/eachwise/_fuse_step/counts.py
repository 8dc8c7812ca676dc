"""0-d tensors on the CPU, such as step counts. Their values are known while a step is recorded, so `item()` is free."""

import itertools
import operator
from array import array
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from .. import _compat
from .._trace.per_item import Numbers
from .functions import Function
from .refusal import Refusal

_OPERATORS = {name + suffix: getattr(operator, name) for name in ("add", "sub", "mul") for suffix in ("", "_")}


def is_count(value: Any) -> bool:
    """As in src/torch/survey.cpp."""
    if type(value) is not Tensor or not value.is_cpu or value.dim() or value.layout != torch.strided:
        return False
    return value.dtype in (torch.float32, torch.float64, torch.int64) and not value.is_neg()


def in_lanes(values: Sequence[Any]) -> Any:
    """One number if all are that; else a number for each of a cohort's lanes."""
    is_shared = values.count(values[0]) == len(values) and len(set(map(type, values))) == 1
    return values[0] if is_shared else Numbers(values)


def across_lanes(function: Callable[..., Any], *args: Any) -> Any:
    if Numbers not in map(type, args):
        return function(*args)
    return in_lanes(
        list(map(function, *(arg.values if type(arg) is Numbers else itertools.repeat(arg) for arg in args)))
    )


def to_float32(number: Any) -> Any:
    return Numbers(array("f", number.values).tolist()) if type(number) is Numbers else array("f", (number,))[0]


class Count:
    __slots__ = ("dtype", "is_changed", "moved", "number", "source")

    def __init__(self, dtype: torch.dtype) -> None:
        self.dtype = dtype
        self.number: Any = 0
        self.is_changed = False
        self.source: Any = None  # its parameter and key in the state; or a real tensor; or None if the step made it
        self.moved: Any = None  # the proxy that has taken over, once a value that is not known was written to it


def quickly(name: str, first: Count, other: Any) -> Any:
    """PyTorch's result for the usual arithmetic, in a tenth of its time; None for anything else."""
    function = _OPERATORS.get(name)
    if type(other) is Count and other.dtype is first.dtype:
        other = other.number
    if function is None or type(other) not in (float, int, Numbers):
        return None
    if first.dtype is torch.float32:
        return to_float32(function(first.number, to_float32(other)))
    return function(first.number, other) if first.dtype is torch.float64 else None


def compute(
    function: Function, values: Sequence[Any], keywords: Sequence[str]
) -> tuple[Count | None, Any, torch.dtype]:
    """Has PyTorch do it. Gives the operand that is the result, if one is; and the result's number and dtype."""
    positional = len(values) - len(keywords)
    outcomes: dict[tuple[Any, ...], tuple[Count | None, Any, torch.dtype]] = {}

    def once(*numbers: Any) -> Any:
        if numbers not in outcomes:
            pairs = list(zip(values, numbers, strict=True))
            args = [torch.tensor(x, dtype=like.dtype, device="cpu") if type(like) is Count else x for like, x in pairs]
            result = function.run(*args[:positional], **dict(zip(keywords, args[positional:], strict=True)))
            if type(result) is not Tensor or result.dim() or not result.is_cpu:
                raise Refusal(f"`{function.name}` of a count gives something other than a count")
            same = (like for like, arg in zip(values, args, strict=True) if arg is result)
            outcomes[numbers] = next(same, None), result.item(), result.dtype
        return outcomes[numbers][1]

    with _compat.unobserved():
        number = across_lanes(once, *(each.number if type(each) is Count else each for each in values))
    if len({dtype for _, _, dtype in outcomes.values()}) > 1:
        next(each for each in values if type(each) is Numbers).one()
    same, _, dtype = next(iter(outcomes.values()))
    return same, number, dtype
