"""The course of one step for one cohort: a run for one parameter that stands for all."""

import operator
from collections.abc import Sequence
from typing import Any

import torch

from .. import _compat
from .cohorts import picker
from .contents import Contents
from .execution import as_vector, frame_for, stages_of
from .program import Program, program_to_read
from .recorder import Recorder
from .refusal import Refusal
from .shadow import Call, Run
from .tape import Operation

CARRIES = "what it does to one parameter depends on the others"


def first_difference(first: Program, second: Program) -> str:
    """Its line."""
    pairs = zip(first.steps, second.steps, second.places, strict=False)
    return next((place for a, b, place in pairs if a != b and place), "")


class Course:
    def __init__(self, name: str, shadow: Any, call: Call, contents: Contents, is_trusted: bool) -> None:
        self.name, self.contents, self.cohort = name, contents, contents.cohort
        self.reads: list[Any] = []
        self.scopes: Sequence[bool] = ()  # of its totals: whether each is over all groups
        contents.read = self._evaluate
        members = [contents] if self.cohort.family.names else []
        try:
            self.run = self._run(shadow, call, [members])
            self.program = self.run.programs[0] if members else None
            self.numbers, self.captured = self.run.numbers, self.run.recorder.captured
            contents.read = self._recall
            if not is_trusted and not self.run.creates_state:
                self._compare(self._run(shadow, call, [members * 2, members]))
        finally:
            del contents.read  # a cycle would keep the gradients until the next collection

    def _run(self, shadow: Any, call: Call, groups: list[list[Contents]]) -> Run:
        recorder = Recorder(self.cohort.layout.root, self.contents)
        return Run(shadow, call, recorder, [(self.contents, members) for members in groups], real=False)

    def _evaluate(self, recorder: Recorder, read: Operation, ordinal: int) -> Any:
        """Computes what Python asks for, for all items, and waits for it."""
        program = program_to_read(read)
        with _compat.without_function_modes(), torch.no_grad():
            frame = frame_for(self.name, program, self.contents, recorder.numbers, recorder.captured)
            next(stages_of(frame), None)
            values = as_vector(frame, program.results[None]).tolist()
        self.reads.append(values)
        return self.cohort.of_items(values)

    def _recall(self, recorder: Recorder, read: Operation, ordinal: int) -> Any:
        """Programs include what they read, so if they turn out to be the same, so were these values."""
        if ordinal >= len(self.reads):
            raise Refusal(CARRIES)
        return self.cohort.of_items(self.reads[ordinal])

    def _compare(self, three: Run) -> None:
        """With three parameters in two groups, a step that counts or carries anything gives other numbers than with
        one. That is tried in every step, since it may start to matter in any."""
        one = self.run
        are_alike = (
            three.states.count(one.states[0] if one.states else None) == len(three.states)
            and three.groups.count(one.groups[0]) == len(three.groups)
            and (three.attributes, three.extras, three.creates_state) == (one.attributes, one.extras, False)
            and [(id(tensor), number) for tensor, number in three.outside]
            == [(id(tensor), number) for tensor, number in one.outside]
            and (three.returned is one.returned or three.returned == one.returned)
        )
        if not are_alike:
            raise Refusal("what it stores depends on the number or the order of its parameters")
        if self.program is None:
            return
        found = three.recorder.last.found
        if (key := (self.program, three.programs[0])) not in found:
            found[key] = self._pickers(self.program, three.programs)
        own, *others = found[key]
        numbers = [pick(three.numbers) for pick in others]
        wanted = own(one.numbers)
        if three.programs[0].totals:
            # One parameter's own value looks like a total over one, so here the run with three gives the program.
            self.program, self.numbers, self.captured = three.programs[0], three.numbers, three.recorder.captured
            self.scopes = [total.terms.bit_count() == len(others) for total in self.program.totals]
            is_alike = set(wanted) - {0, *one.recorder.captured} == set(numbers[0]) - {0, *self.captured}
            wanted = numbers[0] if is_alike else ()
        if numbers.count(wanted) != len(numbers):
            differs = (any(map(operator.ne, each, each[1:])) for each in zip(wanted, *numbers, strict=False))
            places = (place for place, is_it in zip(self.program.all_places(), differs, strict=False) if is_it)
            raise Refusal("a number depends on the number or the order of its parameters", next(places, ""))

    @staticmethod
    def _pickers(own: Program, programs: Sequence[Program]) -> list[Any]:
        wanted = programs[0] if programs[0].totals else own
        for program in programs:
            if program.text() != wanted.text():
                raise Refusal(CARRIES, first_difference(wanted, program))
        if [each.text() for each in own.reads] != [each.text() for each in wanted.reads]:
            raise Refusal(CARRIES)
        return [picker(program.all_positions()) for program in (own, *programs)]
