"""Numbers that log what is computed from them, so that a later step can do just that, without the optimizer's code."""

import operator
from collections.abc import Callable, Sequence
from typing import Any

from .._trace.per_item import Disagreement, Numbers, give_operators, plain_number

_CLASS = operator.attrgetter("__class__")


def _exactly(value: Any) -> Any:
    return list(map(repr, value.values)) if type(value) is Numbers else repr(value)


class Log:
    def __init__(self, inputs: Sequence[Any]) -> None:
        self._values = list(inputs)
        self._calls: list[tuple[int, Callable[..., Any], Callable[[Any], Any]]] = []
        self._guards: dict[int, Any] = {}  # what the step's way has depended on
        self._known: dict[Any, Tracked] = {}
        self._terms: dict[int, Any] = {}  # what each slot is computed from, without the values
        self.inputs = [Tracked(self, slot) for slot in range(len(inputs))]
        self.is_whole = True

    def add_input(self, value: Any, name: Any) -> "Tracked":
        """For a log that is never replayed."""
        self._terms[len(self._values)] = name
        self._values.append(value)
        return Tracked(self, len(self._values) - 1)

    def branches(self) -> tuple[tuple[Any, bool], ...]:
        tests = (slot for slot, function, _ in self._calls if function is bool)
        return tuple(dict.fromkeys((self._terms[slot], self._values[slot]) for slot in tests))

    def _tracked(self, value: Any) -> "Tracked":
        if type(value) is Tracked:
            return value
        key = id(value) if type(value) is Numbers else value if callable(value) else (type(value), repr(value))
        if key not in self._known:
            self._known[key] = Tracked(self, len(self._values))
            self._values.append(value)
        return self._known[key]

    def value_of(self, tracked: "Tracked") -> Any:
        """Nothing may depend on it that is not logged."""
        return self._values[tracked.slot]

    def apply(self, function: Callable[..., Any], *args: Any) -> "Tracked":
        """The same computation gives the same object, which is then equal without a guard."""
        slots = [self._tracked(arg).slot for arg in args]
        key = function, *slots
        if key not in self._known:
            pick = operator.itemgetter(*slots) if len(slots) > 1 else operator.itemgetter(slice(slots[0], slots[0] + 1))
            try:
                self._values.append(function(*pick(self._values)))
            except BaseException:
                self.is_whole = False  # the step may catch it
                raise
            self._known[key] = Tracked(self, len(self._values) - 1)
            self._terms[len(self._values) - 1] = hash((function, *map(self._terms.get, slots)))
            self._calls.append((len(self._values) - 1, function, pick))
        return self._known[key]

    def guard(self, function: Callable[..., Any], *args: Any) -> Any:
        """The function's result, which must be the same in a later step."""
        result = self.apply(function, *args)
        return self._guards.setdefault(result.slot, self.value_of(result))

    def replay(self, inputs: list[Any]) -> list[Any] | None:
        """The value of each slot; None if the step would go another way."""
        values = inputs + self._values[len(inputs) :]
        try:
            for slot, function, pick in self._calls:
                values[slot] = function(*pick(values))
        except (Exception, Disagreement):
            return None
        return values if list(map(values.__getitem__, self._guards)) == list(self._guards.values()) else None


class Tracked(Numbers):
    """For a plain number, or one with lanes. A use that is not arithmetic ties the log to its present value."""

    __slots__ = ("log", "slot")
    __class__ = property(lambda self: self.log.guard(_CLASS, self))
    __hash__ = Numbers.__hash__

    def __init__(self, log: Log, slot: int) -> None:
        self.log, self.slot = log, slot

    def now(self) -> Any:
        self.log.guard(_exactly, self)
        return self.log.value_of(self)

    @property
    def values(self) -> Any:  # type: ignore[override]
        number = self.now()
        return number.values if type(number) is Numbers else [number]

    def __bool__(self) -> bool:
        return bool(self.log.guard(bool, self))

    def __neg__(self) -> "Tracked":
        return self.log.apply(operator.neg, self)

    def __abs__(self) -> "Tracked":
        return self.log.apply(abs, self)

    def __round__(self, digits: int | None = None) -> "Tracked":
        return self.log.apply(round, self, digits)

    def __repr__(self) -> str:
        return repr(self.one())

    def __array_ufunc__(self, function: Callable[..., Any], method: str, *args: Any, **kwargs: Any) -> Any:
        return self.log.apply(function, *args) if method == "__call__" and not kwargs else NotImplemented


def _binary(function: Callable[[Any, Any], Any], reflected: bool) -> Callable[[Tracked, Any], Any]:
    def method(self: Tracked, other: Any) -> Any:
        is_numpy_s = type(other).__module__ == "numpy" and plain_number(other) is not other
        if type(other) not in (Tracked, Numbers, float, int, bool) and not is_numpy_s:
            return NotImplemented
        return self.log.apply(function, other, self) if reflected else self.log.apply(function, self, other)

    return method


give_operators(Tracked, _binary)


def apply(function: Callable[..., Any], *args: Any) -> Any:
    """Calls a function that has no effects, and logs that if one of the arguments is tracked."""
    for arg in args:
        if type(arg) is Tracked:
            return arg.log.apply(function, *args)
    return function(*args)


def ask(function: Callable[..., Any], number: Any, *args: Any) -> Any:
    """For a question whose answer decides the way."""
    return number.log.guard(function, number, *args) if type(number) is Tracked else function(number, *args)


def is_number(value: Any) -> bool:
    return type(value) in (int, Numbers) or issubclass(type(value), float)


def with_tracked(given: dict[Any, Any] | None, track: Callable[[Any, Any], Tracked]) -> Any:
    """A copy in which `track` has replaced each number, also in tuples. It gets the key, and the number."""

    def replaced(key: Any, value: Any) -> Any:
        if type(value) is tuple:
            return tuple([replaced(key, each) for each in value])
        return track(key, value) if is_number(value) else value

    return given and {key: replaced(key, value) for key, value in given.items()}
