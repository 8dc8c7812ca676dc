"""Records what a function does to its tensors."""

from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import torch
from torch import Tensor

from .catalog import ENTRIES, Entry
from .per_item import Numbers, agreed
from .record import INPUT, MOST_INPUTS, MOST_STEPS, Fixed, Step, Variable

_NUMBERS = (float, int, complex)
_INPUT_STEP: Step = (INPUT, (), ())


class Untraceable(TypeError):
    """The function does something that cannot be fused."""


def refuse(what: str, way_out: str) -> NoReturn:
    raise Untraceable(f"{what} cannot be fused: {way_out}")


def plain_number(value: Any) -> Any:
    """A NumPy scalar, or an instance of a subclass, as one of Python's own numbers; anything else as it is."""
    if type(value).__module__ == "numpy" and getattr(value, "ndim", 1) == 0:
        value = value.item()
    return next((kind(value) for kind in (bool, *_NUMBERS) if isinstance(value, kind)), value)


class Symbol:
    """A tensor's place in a trace."""

    __slots__ = ("_trace", "_variable")

    def __init__(self, trace: "Trace", variable: Variable) -> None:
        self._trace, self._variable = trace, variable


class Trace:
    def __init__(self) -> None:
        self.steps: list[Step] = []
        self.inputs: list[Any] = []  # tensors, numbers, and lists of either
        self.names: list[str] = []
        self._variables: dict[int, Variable] = {}

    def _input(self, value: Any, name: str) -> Variable:
        self.inputs.append(value)
        self.names.append(name)
        self.steps.append(_INPUT_STEP)
        return len(self.steps) - 1

    def tensors(self, given: Tensor | Sequence[Tensor], name: str) -> Variable:
        """One variable for one object, so that a write through either of its names shows in the other."""
        if id(given) not in self._variables:
            self._variables[id(given)] = self._input(given, name)
        return self._variables[id(given)]

    def _argument(self, value: Any, special: tuple[float, ...] = ()) -> Any:
        if isinstance(value, Symbol):
            if value._trace is not self:
                refuse("a tensor kept from another call", "return it from that call instead")
            return value._variable
        if type(value) in _NUMBERS:
            if value in special or len(self.inputs) >= MOST_INPUTS:
                return Fixed(repr(value), type(value))
            return self._input(value, "number")
        if type(value) is Numbers:
            return self._argument(agreed(value.values), special) if special else self._input(value.values, "numbers")
        if isinstance(value, Tensor):
            return self.tensors(value, "tensor")
        if type(value) is bool:
            return Fixed(repr(value), bool)
        if value is None or isinstance(value, (str, torch.dtype)):
            return value
        if (number := plain_number(value)) is not value:
            return self._argument(number, special)
        refuse(f"an operand of type {type(value).__name__}", "use tensors and numbers, and reduce over whole tensors")

    def record(self, function: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any] | None) -> Variable:
        """Gives the variable that holds the result."""
        entry = ENTRIES.get(function)
        if entry is None:
            refuse(
                f"`{getattr(function, '__name__', function)}`",
                "it is not among the elementwise functions and reductions that are traced; call it outside the function",
            )
        if len(self.steps) - len(self.inputs) >= MOST_STEPS:
            raise ValueError(f"the function has more than the limit of {MOST_STEPS:,} operations: split it")
        if entry.is_regular and not kwargs and len(args) <= len(entry.parameters):
            step: Step = (function, tuple([self._argument(arg) for arg in args]), ())
        else:
            step = self._checked_step(entry, function, args, kwargs or {})
        if entry.in_place and not (args and isinstance(args[0], Symbol)):
            refuse("a write to a tensor from outside the function", "pass that tensor as an argument")
        self.steps.append(step)
        return step[1][0] if entry.in_place else len(self.steps) - 1

    def _checked_step(
        self, entry: Entry, function: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]
    ) -> Step:
        special_name, special = entry.function.special or ("", ())
        # PyTorch's wrappers pass on their own defaults.
        kwargs = {
            key: value
            for key, value in kwargs.items()
            if value is not None and (key in entry.parameters or value is not False)
        }
        most = len(entry.parameters) if not entry.function.reduces else 2 if special or entry.name == "mean" else 1
        if len(args) > most or "dim" in kwargs:
            refuse(
                f"`{entry.name}` with these arguments",
                "a reduction must be over the whole tensor; others take keywords",
            )
        for key in kwargs.keys() - entry.parameters:
            refuse(f"`{entry.name}` with `{key}`", "leave that argument out, or call it outside the function")
        if entry.function.rounds and any(isinstance(arg, (str, torch.device)) for arg in args):
            refuse("a move to a device", "move the tensor before the call")
        return (
            function,
            tuple(self._argument(arg, special if position == 1 else ()) for position, arg in enumerate(args)),
            tuple((key, self._argument(arg, special if key == special_name else ())) for key, arg in kwargs.items()),
        )
