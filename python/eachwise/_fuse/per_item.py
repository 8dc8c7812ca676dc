"""Python values that differ between the items of a call."""

import itertools
import operator
from collections.abc import Callable, Sequence
from typing import Any


class Disagreement(BaseException):
    """The function needs one value where the items have several, so the call is split by that value.

    Not an Exception, which the function's own `except` might catch.
    """

    def __init__(self, values: Sequence[Any]) -> None:
        self.values = values


def agreed(values: Sequence[Any]) -> Any:
    if values.count(values[0]) != len(values):
        raise Disagreement(values)
    return values[0]


class Numbers:
    """A number for each item. Arithmetic is Python's own, item by item."""

    __slots__ = ("values",)
    __array_ufunc__ = None  # so that a NumPy scalar on the left leaves the operator to this class

    def __init__(self, values: Sequence[Any]) -> None:
        self.values = values

    def __bool__(self) -> bool:
        return bool(agreed(list(map(bool, self.values))))

    def __float__(self) -> float:
        return float(agreed(self.values))

    def __int__(self) -> int:
        return int(agreed(self.values))

    def __index__(self) -> int:
        return operator.index(agreed(self.values))

    def __hash__(self) -> int:
        return hash(agreed(self.values))

    def __neg__(self) -> "Numbers":
        return Numbers(list(map(operator.neg, self.values)))

    def __pos__(self) -> "Numbers":
        return self

    def __abs__(self) -> "Numbers":
        return Numbers(list(map(abs, self.values)))

    def __round__(self, digits: int | None = None) -> "Numbers":
        return Numbers([round(value, digits) for value in self.values])


def _binary(function: Callable[[Any, Any], Any], reflected: bool) -> Callable[[Numbers, Any], Any]:
    def method(self: Numbers, other: Any) -> Any:
        if not isinstance(other, (Numbers, int, float, complex)):
            return NotImplemented
        others = other.values if isinstance(other, Numbers) else itertools.repeat(other)
        return Numbers(list(map(function, others, self.values) if reflected else map(function, self.values, others)))

    return method


for _name in ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow"):
    setattr(Numbers, f"__{_name}__", _binary(getattr(operator, _name), reflected=False))
    setattr(Numbers, f"__r{_name}__", _binary(getattr(operator, _name), reflected=True))
for _name in ("eq", "ne", "lt", "le", "gt", "ge"):
    setattr(Numbers, f"__{_name}__", _binary(getattr(operator, _name), reflected=False))
