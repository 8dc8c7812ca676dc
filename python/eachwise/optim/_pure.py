"""Rules that are traced once."""

import functools
import inspect
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, NoReturn, TypeVar

import torch
from torch import Tensor

from .._trace.purity import check_pure
from .._trace.refusal import refuse_impure
from ._options import Group, Reads

State = dict[str, Tensor]
Rule = TypeVar("Rule", bound=Callable[..., None])


class Traces:
    """What a pure rule's traces have given."""

    def __init__(self) -> None:
        self.known: Callable[..., list[Any]] = functools.lru_cache(maxsize=256)(lambda *_: [])
        self.are_elementwise = True  # all so far, so that the engine can tell whether the state fits


class Traceable(NamedTuple):
    name: str
    function: Callable[[Tensor, Tensor, State, Group], Any]
    # Neither for a rule that is traced in each step, so that nothing that it reads goes stale.
    reads: Reads | None = None
    traces: Traces | None = None
    squares: Sequence[str] | None = None  # the moments that are never negative, if that is known

    def is_signed(self, moment: str) -> bool | None:
        return None if self.squares is None else moment not in self.squares


class _OnlyMethods:
    """A pure rule's `self`."""

    __slots__ = ("_kind",)
    __class__ = property(lambda self: self._kind)  # for `super()`

    def __init__(self, kind: type) -> None:
        object.__setattr__(self, "_kind", kind)

    def __getattr__(self, name: str) -> Any:
        member = inspect.getattr_static(self._kind, name, None)
        if not (inspect.isfunction(member) or isinstance(member, (staticmethod, classmethod))):
            refuse_impure(f"`self.{name}`")
        return member.__get__(self, self._kind)

    def __setattr__(self, name: str, _: Any) -> NoReturn:
        refuse_impure(f"`self.{name}`")


def _names(argument: str, given: str | Iterable[str]) -> tuple[str, ...]:
    names = tuple(given.split() if isinstance(given, str) else given if isinstance(given, Iterable) else [given])
    for position, name in enumerate(names):
        if not isinstance(name, str):
            raise TypeError(f"pure: {argument}[{position}] must be a name, not {type(name).__name__}")
    return names


def pure(
    *, numbers: str | Iterable[str], switches: str | Iterable[str] = (), squares: str | Iterable[str] | None = None
) -> Callable[[Rule], Rule]:
    """Says that a rule reads only its tensors and these options, so it is traced once, and groups share launches.

    Each argument is a list of names, or one string of them with spaces between.

    Args:
        numbers: options that may change at no cost. The rule gets each number in them as a 0-d tensor.
        switches: options that the rule gets as they are. Each combination of their values is traced by itself.
        squares: all of the state that is never negative, for which 8-bit state then has a faster and finer code.
    """
    reads = Reads(_names("numbers", numbers), _names("switches", switches))
    unsigned = None if squares is None else _names("squares", squares)
    if both := set(reads.numbers).intersection(reads.switches):
        raise ValueError(f"pure: {both.pop()!r} is among both the numbers and the switches")

    def mark(rule: Any) -> Any:
        name = ascii(".".join(rule.__qualname__.split(".")[-2:-1]) or rule.__name__)[1:-1]

        @functools.lru_cache(maxsize=64)
        def for_class(kind: type) -> Traceable:
            check_pure(name, rule, "make that a constant or an option, or do not call the rule pure")
            return Traceable(name, functools.partial(rule, _OnlyMethods(kind)), reads, Traces(), unsigned)

        @functools.wraps(rule)
        def within_another(self: Any, param: Tensor, grad: Tensor, state: State, group: Group) -> None:
            given: dict[str, Any] = {}
            reads.add_operands(0, group, given)
            operands = {
                name: torch.tensor(value, dtype=torch.float64, device="cpu") if type(value) is float else value
                for name, value in given.items()
            }
            rule(self, param, grad, state, reads.options(group, operands))

        # With the function itself, since `functools.wraps` copies this to a wrapper, which may not be pure.
        within_another._pure = within_another, for_class  # type: ignore[attr-defined]
        return within_another

    return mark


def traceable(optimizer: Any) -> Traceable:
    rule = optimizer.rule
    marked, for_class = getattr(rule, "_pure", (None, None))
    if for_class is not None and marked is getattr(rule, "__func__", None):
        found: Traceable = for_class(type(optimizer))
        return found
    return Traceable(ascii(type(optimizer).__name__)[1:-1], rule)
