"""A pure function's float arguments, which a later call may change without a new trace."""

import operator
from collections.abc import Callable, Sequence
from typing import Any

from torch import Tensor

from .per_item import give_operators

Formula = Callable[[dict[Any, Any]], Any]
"""Gives a value from a call's arguments."""

Guards = list[tuple[Formula, str]]
"""What the function has learnt of its floats, and as text, so that NaN is NaN and 0.0 is not -0.0."""


class Symbol:
    """A float that remembers how it was computed. Any use of its value in Python leaves a guard."""

    __slots__ = ("formula", "guards", "value")
    __class__ = property(lambda _: float)  # for isinstance

    def __init__(self, value: float, formula: Formula, guards: Guards) -> None:
        self.value, self.formula, self.guards = value, formula, guards

    def _then(self, function: Callable[..., Any], *args: Any) -> Any:
        """Of arguments that are symbols or constants."""
        formulas = [each.formula if type(each) is Symbol else lambda _, each=each: each for each in args]

        def formula(arguments: dict[Any, Any]) -> Any:
            return function(*[each(arguments) for each in formulas])

        try:
            value = function(*[each.value if type(each) is Symbol else each for each in args])
        except ArithmeticError:  # which the function may catch
            return function(*map(_plain, args))
        if type(value) is float:
            return Symbol(value, formula, self.guards)
        self.guards.append((formula, repr(value)))
        return value

    def __float__(self) -> float:
        self.guards.append((self.formula, repr(self.value)))
        return self.value

    @classmethod
    def __torch_function__(
        cls, function: Callable[..., Any], types: Sequence[type], args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        if any(issubclass(kind, Tensor) and kind.__module__.startswith(__package__) for kind in types):
            return NotImplemented  # a stand-in records the call
        return function(*map(_plain, args), **{key: _plain(value) for key, value in (kwargs or {}).items()})

    def __array_ufunc__(self, function: Callable[..., Any], method: str, *args: Any, **kwargs: Any) -> Any:
        return getattr(function, method)(*map(_plain, args), **kwargs)

    def __getattr__(self, name: str) -> Any:
        getattr(0.0, name)
        return getattr(float(self), name)

    def __bool__(self) -> bool:
        return bool(self._then(bool, self))

    def __neg__(self) -> Any:
        return self._then(operator.neg, self)

    def __abs__(self) -> Any:
        return self._then(abs, self)


def _plain(value: Any) -> Any:
    if type(value) in (list, tuple):
        return type(value)(map(_plain, value))
    return float(value) if type(value) is Symbol else value


def _binary(function: Callable[[Any, Any], Any], reflected: bool) -> Callable[[Symbol, Any], Any]:
    def method(self: Symbol, other: Any) -> Any:
        if type(other) in (Symbol, float, int, bool):
            return self._then(function, *((other, self) if reflected else (self, other)))
        if issubclass(type(other), Tensor):
            return NotImplemented
        return function(other, float(self)) if reflected else function(float(self), other)

    return method


def _on_value(name: str) -> Callable[..., Any]:
    return lambda self, *args: getattr(float(self), name)(*map(_plain, args))


give_operators(Symbol, _binary)
for _name in "pos int round trunc floor ceil divmod rdivmod hash repr str format".split():
    setattr(Symbol, f"__{_name}__", _on_value(f"__{_name}__"))


def hold(guards: Guards, arguments: dict[Any, Any]) -> bool:
    return all(repr(formula(arguments)) == text for formula, text in guards)
