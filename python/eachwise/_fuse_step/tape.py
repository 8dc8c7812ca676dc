"""What runs of a step did to their tensors. Runs share their operations for as long as they go the same way, so the
tape is a tree, and a step that goes a known way only walks down it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .functions import Function


class Spec(NamedTuple):
    """All that is known of a tensor before it is computed."""

    shape: torch.Size
    strides: tuple[int, ...]
    dtype: torch.dtype
    device: torch.device
    requires_grad: bool

    def empty(self, device: torch.device | str | None = None) -> Tensor:
        return torch.empty_strided(self.shape, self.strides, dtype=self.dtype, device=device or self.device)


def spec_of(tensor: Tensor) -> Spec:
    return Spec(tensor.shape, tensor.stride(), tensor.dtype, tensor.device, tensor.requires_grad)


Specs = tuple[Spec, ...]
"""One for each form of a cohort: each combination of shapes and strides that its parameters have."""


class Constant(NamedTuple):
    """An argument that is part of the path. With its type, since 1, 1.0 and True are equal."""

    kind: type
    value: Any


class Nested(NamedTuple):
    """A list, tuple or slice of arguments."""

    kind: type
    parts: tuple[Any, ...]


def rewritten(argument: Any, tensor: Callable[[Any], Any]) -> Any:
    """An argument is a Constant, a Nested, the type of the run's next number, or else what names a tensor."""
    if type(argument) is Nested:
        return Nested(argument.kind, tuple(rewritten(part, tensor) for part in argument.parts))
    return argument if type(argument) in (Constant, type) else tensor(argument)


def leaves(arguments: tuple[Any, ...]) -> Iterator[Any]:
    for argument in arguments:
        yield from leaves(argument.parts) if type(argument) is Nested else (argument,)


def call(
    function: Callable[..., Any],
    arguments: tuple[Any, ...],
    keywords: tuple[str, ...],
    tensor: Callable[[Any], Any],
    number: Callable[[type], Any],
) -> Any:
    """The last of the arguments are the keywords'."""

    def decoded(argument: Any) -> Any:
        if type(argument) is Nested:
            parts = list(map(decoded, argument.parts))
            return slice(*parts) if argument.kind is slice else argument.kind(parts)
        if type(argument) is Constant:
            return argument.value
        return number(argument) if type(argument) is type else tensor(argument)

    values = list(map(decoded, arguments))
    positional = len(values) - len(keywords)
    return function(*values[:positional], **dict(zip(keywords, values[positional:], strict=True)))


class Value:
    """A tensor of a run."""

    __slots__ = ("base", "maker", "proxy", "specs")
    proxy: Any

    def __init__(self, maker: "Operation", specs: Specs, base: "Value | None") -> None:
        self.maker, self.specs = maker, specs
        self.base: Value = base or self  # whose memory it has


@dataclass(eq=False, slots=True)
class Operation:
    function: Function | None = None  # None at the root
    arguments: tuple[Any, ...] = ()
    keywords: tuple[str, ...] = ()
    previous: "Operation | None" = None
    position: int = 0
    numbers: range = range(0)  # its own, among those of the run
    place: str = ""
    # Each tensor that it uses, with the operation that wrote to that one's memory last.
    operands: dict[Value, "Operation"] = field(default_factory=dict)
    results: tuple[Value, ...] = ()
    written: tuple[Value, ...] = ()
    is_draw: bool = False
    owner: int | None = None  # the parameter that it is computed from, counted in the run
    terms: int = 0  # for a total: bits by parameter
    returned: Any = None
    next: dict[Any, "Operation"] = field(default_factory=dict)
    found: dict[Any, Any] = field(default_factory=dict)  # what has been derived from the path that ends here

    def path(self) -> list["Operation"]:
        found, operation = [], self
        while operation.previous is not None:
            found.append(operation)
            operation = operation.previous
        return found[::-1]

    def note_writes(self, writers: dict[Value, "Operation"]) -> None:
        for value in (*(each for each in self.results if each.base is each), *self.written):
            writers[value.base] = self

    def writers(self) -> dict[Value, "Operation"]:
        """For each memory, the last operation up to this one that wrote to it."""
        found: dict[Value, Operation] = {}
        for operation in self.path():
            operation.note_writes(found)
        return found
