"""Values that differ between the items of a call. A tuple holds one for each item; anything else is every item's."""

import itertools
import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NoReturn

import torch
from torch import Tensor

from .refusal import Untraceable, refuse

NUMBERS = (float, int, complex)
_PLAIN: tuple[type[Any], ...] = (bool, *NUMBERS)


def plain_number(value: Any) -> Any:
    """A NumPy scalar, or an instance of a subclass, as one of Python's own numbers; anything else as it is."""
    if type(value).__module__ == "numpy" and getattr(value, "ndim", 1) == 0:
        value = value.item()
    return next((kind(value) for kind in _PLAIN if isinstance(value, kind)), value)


def holds_tensors(value: Any) -> bool:
    return type(value) is tuple and isinstance(value[0], Tensor)


def tensors_in(value: Any) -> Sequence[Tensor]:
    """One for each item, one for all, or none."""
    return (value,) if isinstance(value, Tensor) else value if holds_tensors(value) else ()


def of_item(values: Iterable[Any], item: int) -> list[Any]:
    return [value[item] if type(value) is tuple else value for value in values]


def of_items(values: Iterable[Any], items: Sequence[int]) -> list[Any]:
    return [tuple(map(value.__getitem__, items)) if type(value) is tuple else value for value in values]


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
    __class__ = property(lambda self: agreed(list(map(type, self.values))))  # for isinstance

    def __init__(self, values: Sequence[Any]) -> None:
        self.values = values

    @classmethod
    def __torch_function__(
        cls, function: Callable[..., Any], types: Sequence[type], args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        if any(kind.__module__.startswith(__package__) and kind is not cls for kind in types):
            return NotImplemented  # a stand-in records the call

        def one(value: Any) -> Any:
            return value.one() if type(value) is cls else value

        return function(*map(one, args), **{key: one(value) for key, value in (kwargs or {}).items()})

    def __array_ufunc__(self, function: Callable[..., Any], method: str, *args: Any, **kwargs: Any) -> Any:
        """NumPy's functions, and operators with a NumPy scalar on the left."""
        if method != "__call__" or kwargs or function.nout != 1:  # type: ignore[attr-defined]
            return NotImplemented
        columns = [arg.values if type(arg) is Numbers else itertools.repeat(arg) for arg in args]
        return Numbers([plain_number(number) for number in map(function, *columns)])

    def __format__(self, specification: str) -> str:
        return format(self.one(), specification)

    def __repr__(self) -> str:
        return repr(self.one())

    def __len__(self) -> NoReturn:
        raise Untraceable("a list of numbers as a sequence", "it holds one number for each item, which float() gives")

    def one(self) -> Any:
        """The number that all items have. 2 and 2.0 are equal, but promote differently."""
        agreed(list(map(type, self.values)))
        return agreed(self.values)

    def __getitem__(self, _: Any) -> NoReturn:
        refuse(
            "taking a list or tuple of numbers apart",
            "it holds one number for each item; pass settings such as betas as arguments of their own",
        )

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


def one_or_each(values: Sequence[Any]) -> Any:
    return values[0] if values.count(values[0]) == len(values) else Numbers(values)


class Shapes:
    """A `torch.Size` for each item, so that passing `x.shape` on does not split a call."""

    __slots__ = ("values",)
    __class__ = property(lambda _: torch.Size)  # for isinstance

    def __init__(self, values: Sequence[torch.Size]) -> None:
        self.values = values

    def numel(self) -> Any:
        return one_or_each(list(map(torch.Size.numel, self.values)))

    def __len__(self) -> int:
        return int(agreed(list(map(len, self.values))))

    def __iter__(self) -> Iterator[Any]:
        return map(self.__getitem__, range(len(self)))

    def __getitem__(self, index: Any) -> Any:
        parts = list(map(operator.itemgetter(index), self.values))
        return one_or_each(parts) if type(index) is not slice else shape_or_shapes(parts)

    def __add__(self, other: Any) -> Any:
        return Shapes(list(map(operator.add, self.values, integers_by_item(other, len(self.values)))))

    def __radd__(self, other: Any) -> Any:
        return Shapes(list(map(operator.add, integers_by_item(other, len(self.values)), self.values)))

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, tuple):
            return False
        return bool(agreed(list(map(operator.eq, self.values, integers_by_item(other, len(self.values))))))

    def __hash__(self) -> int:
        return hash(agreed(self.values))

    def __repr__(self) -> str:
        return repr(agreed(self.values))


def shape_or_shapes(values: Sequence[torch.Size]) -> Any:
    return values[0] if values.count(values[0]) == len(values) else Shapes(values)


def integers_by_item(given: Any, items: int) -> list[torch.Size]:
    """Of an integer or a sequence of them, any of which may differ between the items."""
    if type(given) is Shapes:
        return list(given.values) * (items // len(given.values))
    given = given if isinstance(given, (tuple, list)) else [given]
    if any(isinstance(each, (Tensor, float)) or type(each) is bool for each in given if type(each) is not int):
        refuse("a size or a dimension that is not an int", "pass ints")
    if Numbers not in map(type, given):
        return [torch.Size(given)] * items
    columns = [each.values if type(each) is Numbers else itertools.repeat(each) for each in given]
    return list(map(torch.Size, zip(*columns, strict=False)))


def _binary(function: Callable[[Any, Any], Any], reflected: bool) -> Callable[[Numbers, Any], Any]:
    def method(self: Numbers, other: Any) -> Any:
        if issubclass(type(other), Tensor):
            return NotImplemented
        other = other if type(other) in (Numbers, *NUMBERS) else plain_number(other)
        if type(other) not in (Numbers, *_PLAIN):
            return NotImplemented
        others = other.values if type(other) is Numbers else itertools.repeat(other)
        columns = (others, self.values) if reflected else (self.values, others)
        try:
            return Numbers(list(map(function, *columns)))
        except ArithmeticError:  # which the function may catch, and must then catch only for the items that raise
            agreed(list(zip(*columns, strict=False)))
            raise

    return method


def give_operators(kind: type, make: Callable[[Callable[[Any, Any], Any], bool], Any]) -> None:
    """`make` takes the operator, and whether it is reflected."""
    for name in ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "and", "or", "xor"):
        setattr(kind, f"__{name}__", make(getattr(operator, f"__{name}__"), False))
        setattr(kind, f"__r{name}__", make(getattr(operator, f"__{name}__"), True))
    for name in ("eq", "ne", "lt", "le", "gt", "ge"):
        setattr(kind, f"__{name}__", make(getattr(operator, f"__{name}__"), False))


give_operators(Numbers, _binary)
