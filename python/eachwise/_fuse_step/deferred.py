"""Numbers that a step reads from the device. They stay there for as long as the step only computes with them."""

import builtins
import math
import operator
import types
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from .._trace.per_item import Disagreement, Numbers, give_operators
from .counts import across_lanes
from .refusal import Refusal
from .tracked import Tracked, ask

_PLAIN = (float, int, Numbers, Tracked)


class Deferred(Numbers):
    """A float64 proxy that passes for a float. Any other use reads it, which waits for the device."""

    __slots__ = ("_number", "is_float", "is_positive", "proxy")
    # PyTorch asks for the class of a real tensor's operands, and only a check has real tensors.
    __class__ = property(lambda self: float if self.is_float or self.proxy._is_in_check() else type(self.now()))

    def __init__(self, proxy: Any, is_float: bool = True, is_positive: bool = False) -> None:
        self.proxy, self.is_positive, self._number = proxy, is_positive, None
        self.is_float = is_float  # else the plain step may have a tensor here, depending on the values

    def now(self) -> Any:
        if not self.is_float:
            raise Refusal("it uses the `max` or `min` of a number and a tensor as one of the two")
        if self._number is None:
            self._number = self.proxy._read()
        return self._number

    @property
    def values(self) -> Any:  # type: ignore[override]
        number = self.now()
        return number.values if type(number) is Numbers else [number]

    def __neg__(self) -> "Deferred":
        return Deferred(-self.proxy, self.is_float)

    def __abs__(self) -> "Deferred":
        return Deferred(abs(self.proxy), self.is_float)

    def __round__(self, digits: int | None = None) -> Any:
        return round(self.now(), digits)

    def __array_ufunc__(self, function: Callable[..., Any], method: str, *args: Any, **kwargs: Any) -> Any:
        return getattr(function, method)(*map(now, args), **kwargs)

    __hash__ = Numbers.__hash__


def now(value: Any) -> Any:
    return value.now() if type(value) is Deferred else value


def _all(number: Any, holds: Callable[[Any, Any], bool]) -> bool:
    """Whether it is known to stand in that relation to 0."""
    if type(number) is Deferred:
        return number.is_positive
    if type(number) is Tracked:
        return bool(ask(_all, number, holds))
    return all(holds(each, 0) for each in (number.values if type(number) is Numbers else [number]))


def _binary(function: Callable[[Any, Any], Any], reflected: bool) -> Callable[[Deferred, Any], Any]:
    name = function.__name__

    def method(self: Deferred, other: Any) -> Any:
        if issubclass(type(other), Tensor):
            return NotImplemented
        operands = (other, self) if reflected else (self, other)
        # Python raises where a tensor would give an infinity, and a step may count on that.
        stays = name in ("add", "sub", "mul") or (name == "truediv" and _all(operands[1], operator.ne))
        if not stays or type(other) not in (Deferred, *_PLAIN):
            return function(*map(now, operands))
        proxy = function(*(each.proxy if type(each) is Deferred else each for each in operands))
        return Deferred(proxy, self.is_float and getattr(other, "is_float", True))

    return method


give_operators(Deferred, _binary)


def _as_deferred(value: Any) -> Any:
    is_on_device = isinstance(value, Tensor) and getattr(type(value), "is_deferrable", False) and not value.shape
    return Deferred(value.double(), is_float=False) if is_on_device and value.is_floating_point() else value


def _extreme(plain: Callable[..., Any], beats: Callable[[Any, Any], Any]) -> Callable[..., Any]:
    def extreme(*args: Any, **kwargs: Any) -> Any:
        if kwargs or len(args) != 2:
            return plain(*args, **kwargs)
        if type(args[0]) in _PLAIN and type(args[1]) in _PLAIN:
            return across_lanes(plain, *args)
        if not any(type(each) in (Deferred, *_PLAIN) for each in args):
            return plain(*args)
        pair = list(map(_as_deferred, args))
        if not all(type(each) in (Deferred, *_PLAIN) for each in pair):
            return plain(*args)
        first, second = (each.proxy if type(each) is Deferred else each for each in pair)
        is_float = all(getattr(each, "is_float", True) for each in pair)
        is_positive = plain is builtins.max and any(_all(each, operator.gt) for each in pair)
        return Deferred(torch.where(beats(second, first), second, first), is_float, is_positive)

    return extreme


def _for_each_lane(plain: Callable[..., Any]) -> Callable[..., Any]:
    def function(*args: Any, **kwargs: Any) -> Any:
        if kwargs:
            return plain(*args, **kwargs)
        numbers = list(map(now, args))
        try:
            return across_lanes(plain, *numbers)
        except (ArithmeticError, ValueError):
            if lanes := [each.values for each in numbers if type(each) is Numbers and len(set(each.values)) > 1]:
                raise Disagreement(lanes[0]) from None
            raise

    return function


_math = types.ModuleType("math")
vars(_math).update(vars(math))
for _name in "sqrt pow exp expm1 log log1p log2 log10 sin cos tanh floor ceil isnan isinf isfinite".split():
    setattr(_math, _name, _for_each_lane(getattr(math, _name)))

LIFTED: dict[int, Any] = {
    id(builtins.max): _extreme(builtins.max, operator.gt),
    id(builtins.min): _extreme(builtins.min, operator.lt),
    id(math): _math,
    **{id(plain): vars(_math)[name] for name, plain in vars(math).items() if plain is not vars(_math)[name]},
}
"""What a step's code gets while it is recorded, by the id of the original, which would need one plain number."""
