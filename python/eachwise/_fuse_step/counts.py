"""0-d tensors on the CPU, such as step counts. Their values are known while a step is recorded, so `item()` is free."""

import functools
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
from .tracked import Tracked, apply, ask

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


def _in_each_lane(function: Callable[..., Any], *args: Any) -> Any:
    if Numbers not in map(type, args):
        return function(*args)
    columns = (arg.values if type(arg) is Numbers else itertools.repeat(arg) for arg in args)
    return in_lanes(list(map(function, *columns)))


def across_lanes(function: Callable[..., Any], *args: Any) -> Any:
    return apply(_in_each_lane, function, *args)


def _to_float32(number: Any) -> Any:
    return Numbers(array("f", number.values).tolist()) if type(number) is Numbers else array("f", (number,))[0]


def to_float32(number: Any) -> Any:
    return apply(_to_float32, number)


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
    if function is None or type(other) not in (float, int, Numbers, Tracked):
        return None
    if first.dtype is torch.float32:
        return to_float32(function(first.number, to_float32(other)))
    return function(first.number, other) if first.dtype is torch.float64 else None


class _Computation:
    """PyTorch's function on counts of these dtypes, where None is for any other argument."""

    def __init__(self, function: Function, dtypes: tuple[torch.dtype | None, ...], keywords: tuple[str, ...]) -> None:
        self._function, self._dtypes, self._keywords = function, dtypes, keywords
        self._outcome = functools.lru_cache(maxsize=64, typed=True)(self._try)

    def _try(self, *numbers: Any) -> tuple[Any, tuple[int | None, torch.dtype]]:
        pairs, positional = zip(numbers, self._dtypes, strict=True), len(numbers) - len(self._keywords)
        with _compat.unobserved():
            args = [x if dtype is None else torch.tensor(x, dtype=dtype, device="cpu") for x, dtype in pairs]
            result = self._function.run(*args[:positional], **dict(zip(self._keywords, args[positional:], strict=True)))
            if type(result) is not Tensor or result.dim() or not result.is_cpu:
                raise Refusal(f"`{self._function.name}` of a count gives something other than a count")
            return result.item(), (next((at for at, arg in enumerate(args) if arg is result), None), result.dtype)

    def number(self, *numbers: Any) -> Any:
        return self._outcome(*numbers)[0]

    def kind(self, *numbers: Any) -> tuple[int | None, torch.dtype]:
        """The position of the operand that is the result, if one is; and the result's dtype."""
        return self._outcome(*numbers)[1]


_computation = functools.cache(_Computation)


def _one(number: Any) -> Any:
    return number.one() if type(number) is Numbers else number


def compute(function: Function, values: Sequence[Any], keywords: Sequence[str]) -> tuple[Count | None, Any, Any]:
    """Has PyTorch do it. Gives the operand that is the result, if one is; and the result's number and dtype."""
    computation = _computation(
        function, tuple(each.dtype if type(each) is Count else None for each in values), tuple(keywords)
    )
    numbers = [each.number if type(each) is Count else each for each in values]
    same, dtype = ask(_one, across_lanes(computation.kind, *numbers))
    return None if same is None else values[same], across_lanes(computation.number, *numbers), dtype


@functools.cache
def conversion_to(dtype: torch.dtype) -> Callable[[Any], Any]:
    return lambda number: torch.tensor(number, dtype=dtype, device="cpu").item()
