"""What a function did to its tensors in one run, apart from the values of its numbers."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch

MOST_LISTS = 32
MOST_STEPS = 10_000
MOST_INPUTS = 256  # numbers beyond these are compiled in, since they would fill the kernel's parameters


Variable = int
"""The position of a step in its record. Numbers are steps or `Fixed`, so an int is never anything else."""


class Fixed(NamedTuple):
    """A number that is compiled in. As text, since 1, 1.0 and True are equal, as are 0.0 and -0.0."""

    text: str
    kind: type

    @property
    def value(self) -> Any:
        return self.text == "True" if self.kind is bool else self.kind(self.text)


INPUT = "input"

Step = tuple[Callable[..., Any] | str, tuple[Any, ...], tuple[tuple[str, Any], ...]]
"""A PyTorch function, its arguments, and its keyword arguments; or INPUT, for the next of the call's inputs.

An input that is a number may have one argument: another number, which overflows the same dtypes.
"""


class Record(NamedTuple):
    steps: tuple[Step, ...]
    results: tuple[Variable, ...]
    untracked: tuple[Variable, ...] = ()  # the steps for which the function switched autograd off


def arguments_of(step: Step) -> list[Variable]:
    _, args, keywords = step
    return [arg for arg in (*args, *(arg for _, arg in keywords)) if type(arg) is int]


def slot_of(steps: Sequence[Step], variable: Variable) -> int:
    """An input's position among the call's inputs."""
    return sum(step[0] is INPUT for step in steps[:variable])


def resolve(argument: Any, values: Sequence[Any]) -> Any:
    if type(argument) is int:
        return values[argument]
    return argument.value if type(argument) is Fixed else argument


def run_step(step: Step, values: Sequence[Any]) -> Any:
    function, args, keywords = step
    assert callable(function)
    return function(*(resolve(arg, values) for arg in args), **{key: resolve(arg, values) for key, arg in keywords})


def replay(record: Record, inputs: Sequence[Any]) -> list[torch.Tensor]:
    """Does to one item's tensors what the function would, with PyTorch's own ops."""
    remaining = iter(inputs)
    values: list[Any] = []
    untracked = set(record.untracked)
    for variable, step in enumerate(record.steps):
        if variable in untracked:
            with torch.no_grad():
                values.append(run_step(step, values))
        else:
            values.append(next(remaining) if step[0] is INPUT else run_step(step, values))
    return [values[result] for result in record.results]


def sample(dtype: torch.dtype, has_dimensions: bool) -> torch.Tensor:
    """A tensor that PyTorch's ops treat as they would any other of its kind, where dtypes and errors are concerned."""
    return torch.ones([2] if has_dimensions else [], dtype=dtype, device="cpu")
