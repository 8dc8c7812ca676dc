"""What a function did to its tensors in one run, apart from the values of its numbers."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .. import _compat
from .table import Parameter, Row, trait

MOST_LISTS = 32
MOST_STEPS = 10_000
MOST_VIEWS = 256  # with the reductions that name dimensions
MOST_INPUTS = 160  # numbers beyond these are compiled in, since each takes a register

NUMBER_DTYPES = {bool: torch.bool, int: torch.int64, float: torch.float64, complex: torch.complex128}

# A step's mode. With neither of the first two, gradients are as the caller has them.
GRAD_OFF, GRAD_ON, AUTOCAST = 1, 2, 4

Variable = int
"""The position of a step in its record. Numbers are steps or `Fixed`, so an int is never anything else."""


class Fixed(NamedTuple):
    """A number that is compiled in. As text, since 1, 1.0 and True are equal, as are 0.0 and -0.0."""

    text: str
    kind: type

    @property
    def value(self) -> Any:
        return self.text == "True" if self.kind is bool else self.kind(self.text)


@dataclass(frozen=True, eq=False)
class Entry:
    """One of PyTorch's callables, and the row that computes it."""

    function: Callable[..., Any]
    row: Row
    in_place: bool
    plain_arguments: int = 0  # with up to so many positional ones and no keywords, a call needs no closer look
    autocasts: bool = False
    convention: str = ""  # of its derivative, where the row has several


class Operation(NamedTuple):
    entry: Entry
    args: tuple[Any, ...]
    keywords: tuple[tuple[str, Any], ...]
    mode: int

    def variables(self) -> list[Variable]:
        return [arg for arg in (*self.args, *(arg for _, arg in self.keywords)) if type(arg) is int]

    def target(self) -> Variable | None:
        """The variable that it writes to."""
        found: Variable | None = self.args[0] if self.entry.in_place else dict(self.keywords).get("out")
        return found

    def by_parameter(self) -> list[Any]:
        """Its arguments in the order of the row's parameters, with None for those left out."""
        given = [*self.args, *[None] * (len(self.entry.row.parameters) - len(self.args))]
        for key, arg in self.keywords:
            if parameter := self.entry.row.parameter(key):
                given[parameter.position] = arg
        return given

    def run(self, values: Sequence[Any] | dict[int, Any], is_on_gpu: Callable[[Tensor], bool]) -> Any:
        """Has PyTorch do it, with a value for each variable."""
        args = [_resolve(arg, values) for arg in self.args]
        keywords = {key: _resolve(arg, values) for key, arg in self.keywords}
        if self.mode & AUTOCAST:
            dtypes = [each.dtype for each in (*args, *keywords.values()) if isinstance(each, Tensor)]
            if self.entry.row.traits & trait.autocasts or torch.float32 in dtypes:
                args = _in_float(args, is_on_gpu)
                keywords = dict(zip(keywords, _in_float(keywords.values(), is_on_gpu), strict=True))
        return self.entry.function(*args, **keywords)


class Input(NamedTuple):
    """The next of a call's inputs."""

    has_elements: bool  # it is a tensor with dimensions, or a list of any tensors
    parameter: Parameter | None = None  # for a number, the one that it is passed to
    traits: int = 0  # beyond those that follow from the record


Step = Operation | Input


class Record(NamedTuple):
    steps: tuple[Step, ...]
    results: tuple[Variable, ...]

    def replay(self, inputs: Sequence[Any]) -> list[Tensor]:
        """Does to one item's tensors what the function would, with PyTorch's own ops."""
        remaining = iter(inputs)
        values: list[Any] = []
        with _compat.no_autocast(), torch.set_grad_enabled(torch.is_grad_enabled()):
            for step in self.steps:
                if isinstance(step, Input):
                    values.append(next(remaining))
                    continue
                if step.mode & (GRAD_ON | GRAD_OFF):
                    torch.set_grad_enabled(bool(step.mode & GRAD_ON))
                values.append(step.run(values, lambda tensor: tensor.is_cuda))
        return [values[result] for result in self.results]


def _resolve(argument: Any, values: Sequence[Any] | dict[int, Any]) -> Any:
    if type(argument) is int:
        return values[argument]
    return argument.value if type(argument) is Fixed else argument


def _in_float(values: Iterable[Any], is_on_gpu: Callable[[Tensor], bool]) -> list[Any]:
    halves = (torch.float16, torch.bfloat16)
    return [x.float() if isinstance(x, Tensor) and x.dtype in halves and is_on_gpu(x) else x for x in values]


def renumbered(step: Operation, new: dict[Variable, Variable]) -> Operation:
    def one(arg: Any) -> Any:
        return new[arg] if type(arg) is int else arg

    return step._replace(args=tuple(map(one, step.args)), keywords=tuple((key, one(arg)) for key, arg in step.keywords))


def alias_source(step: Step) -> Variable | None:
    """The variable whose memory its result may share. A cast to the dtype that a tensor has gives that tensor."""
    if isinstance(step, Input) or not step.args or type(step.args[0]) is not int:
        return None
    row = step.entry.row
    return step.args[0] if row.name in ("to", "detach") or row.traits & trait.aliases else None


def reduces(step: Step) -> bool:
    return isinstance(step, Operation) and bool(step.entry.row.traits & trait.reduces)


def shaping_arguments(step: Operation) -> tuple[Variable | None, bool]:
    """The variable that has a step's dimensions or sizes, and whether it keeps what it reduces."""
    if not step.entry.row.traits & (trait.reduces | trait.needs_shapes):
        return None, False
    given = list(zip(step.entry.row.parameters, step.by_parameter(), strict=True))
    integers = next((arg for parameter, arg in given if parameter.traits & trait.takes_integers), None)
    return integers, any("keepdim" in parameter.keywords and arg is not None and arg.value for parameter, arg in given)


def needs_shapes(step: Step) -> bool:
    if not isinstance(step, Operation):
        return False
    return bool(step.entry.row.traits & trait.needs_shapes) or shaping_arguments(step) != (None, False)


def reduces_whole(step: Step) -> bool:
    """To a 0-d tensor, whatever the shapes."""
    return isinstance(step, Operation) and reduces(step) and shaping_arguments(step) == (None, False)
