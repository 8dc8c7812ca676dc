"""The parts of a schedule. Each runs some steps of a program for all parameters of a cohort."""

import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch
from torch import Tensor

from .. import _binding
from .._fuse.call import Fused
from .._trace.parts import Part, run_parts, trace_in_parts
from .._trace.procedure import ANY_REASON
from .._trace.watcher import Watcher
from .cohorts import Cohort, picker
from .program import Program, Step
from .tape import call, leaves

_MOST_NUMBERS = 120  # each takes a register
_MOST_STACKED = 2**26  # elements of one operand of a batched product
_TRANSPOSES = ("T", "mT", "t")


class Frame:
    """A cohort's tensors while a program runs. Each is a tuple with one for each item, or one tensor for all."""

    def __init__(self, cohort: Cohort, program: Program, numbers: list[Any]) -> None:
        self.cohort, self.program, self.items = cohort, program, len(cohort.items)
        self.numbers: list[Any] = [cohort.lanes_to_items(each) if type(each) is tuple else each for each in numbers]
        self.values: dict[int, Any] = {}
        self.stacked: dict[int, Tensor] = {}  # single values, which the engine gives as one tensor

    def operand(self, name: int) -> Any:
        """As the binding takes it."""
        if name not in self.values:
            self.values[name] = self.stacked.pop(name).unbind()
        return self.values[name]

    def column(self, name: int) -> Sequence[Tensor]:
        found = self.operand(name)
        return (found,) * self.items if isinstance(found, Tensor) else tuple(found)

    def numbers_of(self, row: int) -> list[Any]:
        return [each[row] if type(each) is tuple else each for each in self.numbers]


def take(step: Step, tensors: dict[int, Any], numbers: Sequence[Any], run: Callable[..., Any] | None = None) -> None:
    own = map(numbers.__getitem__, step.numbers)
    returned = call(run or step.function.run, step.arguments, step.keywords, tensors.__getitem__, lambda _: next(own))
    if step.results:
        tensors.update(zip(step.results, returned if isinstance(returned, (tuple, list)) else [returned], strict=True))


class Stage:
    def __init__(self, program: Program, positions: Iterable[int], wanted: set[int]) -> None:
        """Takes the positions of its steps, and the tensors that later stages use."""
        self.positions = list(dict.fromkeys(positions))
        self.steps = [program.steps[position] for position in self.positions]
        made = [name for step in self.steps for name in step.results]
        self.inputs = sorted({name for step in self.steps for name in step.operands()}.difference(made))
        self.outputs = sorted(wanted.intersection(made))
        self._devices = {program.specs[name][0].device for name in made}
        self.dead: list[int] = []  # the tensors that it is the last to use

    def run(self, frame: Frame) -> None:
        raise NotImplementedError


class OneByOne(Stage):
    """PyTorch takes each item in turn."""

    def run(self, frame: Frame) -> None:
        columns, outputs = list(map(frame.column, self.inputs)), []
        for row in range(frame.items):
            tensors = {name: column[row] for name, column in zip(self.inputs, columns, strict=True)}
            numbers = frame.numbers_of(row)
            for step in self.steps:
                take(step, tensors, numbers)
            outputs.append(list(map(tensors.__getitem__, self.outputs)))
        frame.values.update(zip(self.outputs, zip(*outputs, strict=True), strict=True))


def _out_of(step: Step) -> Any:
    return dict(zip(step.keywords[::-1], step.arguments[::-1], strict=False)).get("out")


def is_batchable(program: Program, step: Step, temporaries: set[int]) -> bool:
    """Whether it is a product of matrices, or a transpose. An `out` is replaced by a new tensor."""
    specs = [spec for name in step.operands() for spec in program.specs[name]]
    if any(len(spec.shape) != 2 for spec in specs):
        return False
    out = _out_of(step)
    if out is not None and (out not in temporaries or any(spec.strides[1] != 1 for spec in program.specs[out])):
        return False
    return step.function.name in ("matmul", "mm", "addmm", *_TRANSPOSES)


class Products(Stage):
    """Matrices of one shape share their products."""

    def __init__(self, program: Program, positions: Iterable[int], wanted: set[int]) -> None:
        positions = list(positions)
        super().__init__(program, positions, wanted)
        self.steps = [program.steps[position] for position in positions]  # an `out` makes older transposes stale
        self.outputs = sorted({*self.outputs, *wanted.intersection(map(_out_of, self.steps))})

    def run(self, frame: Frame) -> None:
        columns = {name: frame.column(name) for name in self.inputs}
        outputs: list[list[Any]] = [[None] * frame.items for _ in self.outputs]
        alike: dict[int, list[int]] = {}
        for row, form in enumerate(frame.cohort.form_of):
            alike.setdefault(form, []).append(row)
        for form, rows in alike.items():
            largest = max(frame.program.specs[name][form].shape.numel() for name in self.inputs)
            size = max(1, _MOST_STACKED // max(1, largest))
            for batch in (rows[first : first + size] for first in range(0, len(rows), size)):
                stacks = {name: _stack([column[row] for row in batch]) for name, column in columns.items()}
                for step in self.steps:
                    self._take(step, stacks, frame.numbers)
                for name, output in zip(self.outputs, outputs, strict=True):
                    for row, matrix in zip(batch, stacks[name].unbind(), strict=True):
                        output[row] = matrix
        frame.values.update(zip(self.outputs, map(tuple, outputs), strict=True))

    @staticmethod
    def _take(step: Step, stacks: dict[int, Tensor], numbers: Sequence[Any]) -> None:
        def batched(*args: Any, out: Any = None, **kwargs: Any) -> Tensor:
            name = step.function.name
            result: Tensor = (
                args[0].mT
                if name in _TRANSPOSES
                else (torch.baddbmm if name == "addmm" else torch.bmm)(*args, **kwargs)
            )
            if out is not None:
                stacks[_out_of(step)] = result
            return result

        take(step, stacks, numbers, batched)


def _stack(matrices: list[Tensor]) -> Tensor:
    """Transposed ones stay so, since the copy is then a plain one."""
    if matrices[0].is_contiguous():
        return torch.stack(matrices)
    return torch.stack([each.mT for each in matrices]).mT


class Passes(Stage):
    """The engine takes all items at once. The tracer has seen one of each form, and all else follows from those."""

    def trace(self, name: str, samples: Callable[[int], Any], forms: int) -> bool:
        """Says whether the tracer and the engine take the steps."""
        kinds = [kind for step in self.steps for kind in leaves(step.arguments) if type(kind) is type]
        slots = [slot for step in self.steps for slot in step.numbers]
        if len(slots) > _MOST_NUMBERS or not self.inputs or len(self._devices) > 1:
            return False
        # Each number is an object of its own, by which it is found again among the trace's inputs.
        numbers = [(kind(1000 + index),) * forms for index, kind in enumerate(kinds)]
        tensors = list(map(samples, self.inputs))

        def function(*given: Any) -> Any:
            values = dict(zip(self.inputs, given, strict=False))
            own = dict(zip(slots, given[len(tensors) :], strict=True))
            for step in self.steps:
                take(step, values, own)  # type: ignore[arg-type]
            return tuple(map(values.__getitem__, self.outputs))

        function.__name__ = name
        arguments, declines = (
            dict(enumerate([*tensors, *numbers])),
            ANY_REASON & ~(1 << _binding.load().reasons.index("strided")),
        )
        try:
            parts = trace_in_parts(Fused(function, packed=True)._trace, Watcher(arguments.values()), arguments, forms)
            if any(
                part.layout is None and type(part.procedure.call(part.inputs, len(part.items), declines, True)) is str
                for part in parts
            ):
                return False
        except (TypeError, ValueError, RuntimeError, IndexError):
            return False
        tensor_names = {
            id(each): name for name, given in zip(self.inputs, tensors, strict=True) for each in _entries(given)
        }
        number_slots = {id(given[0]): slot for slot, given in zip(slots, numbers, strict=True)}
        self._parts = []
        for part in parts:
            firsts = list(enumerate(id(_entries(given)[0]) for given in part.inputs))
            of_tensors = [(index, tensor_names[key]) for index, key in firsts if key in tensor_names]
            of_numbers = [
                (index, number_slots[key])
                for index, key in firsts
                if key in number_slots and type(part.inputs[index]) is tuple
            ]
            if {slot for _, slot in of_numbers} != set(slots):  # the tracer has compiled one in
                return False
            taken = {index for index, _ in of_tensors + of_numbers}
            constants = [None if index in taken else given for index, given in enumerate(part.inputs)]
            self._parts.append((part._replace(inputs=constants, returned=None), of_tensors, of_numbers))
        return True

    def is_sharded(self) -> bool:
        return all(part.layout is not None for part, _, _ in self._parts)

    def _bound(self, cohort: Cohort) -> list[Part]:
        """With the cohort's rows as items, and what depends on shapes spread over those."""
        bound = []
        for part, _, _ in self._parts:
            positions = {form: index for index, form in enumerate(part.items)}
            rows = [row for row, form in enumerate(cohort.form_of) if form in positions]
            spread = picker([positions[cohort.form_of[row]] for row in rows])
            bound.append(
                part._replace(
                    items=rows, inputs=[spread(each) if type(each) is tuple else each for each in part.inputs]
                )
            )
        return bound

    def run(self, frame: Frame) -> None:
        bound = frame.cohort.bindings.get(self) or frame.cohort.bindings.setdefault(self, self._bound(frame.cohort))
        found = []
        for part, (_, of_tensors, of_numbers) in zip(bound, self._parts, strict=True):
            inputs = list(part.inputs)
            for index, name in of_tensors:
                inputs[index] = frame.operand(name)
            for index, slot in of_numbers:
                inputs[index] = frame.numbers[slot]
            if len(bound) > 1:
                for index, _ in of_tensors + of_numbers:
                    if not isinstance(inputs[index], (Tensor, int, float)):
                        inputs[index] = picker(part.items)(tuple(inputs[index]))
            if part.layout is None:
                found.append(part.procedure.call(inputs, len(part.items), 0, False))
            else:
                found += run_parts([part._replace(inputs=inputs)])
        for name, results in zip(self.outputs, zip(*found, strict=True), strict=False):  # `explain` gets none
            if len(bound) == 1:
                (frame.stacked if isinstance(results[0], Tensor) else frame.values)[name] = results[0]
            else:
                rows = itertools.chain.from_iterable(part.items for part in bound)
                by_row = dict(zip(rows, itertools.chain.from_iterable(results), strict=True))
                frame.values[name] = tuple(map(by_row.__getitem__, range(frame.items)))


def _entries(given: Any) -> Sequence[Any]:
    return given if type(given) is tuple else (given,)


class Total(Stage):
    """A reduction over the parameters of several cohorts, which `execution` takes for all at once."""
