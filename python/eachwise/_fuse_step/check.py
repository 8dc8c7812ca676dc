"""Records the step over all the real parameters, and holds that against what the cohorts would do."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from .branches import branches_of
from .cohorts import BY_GROUP, Cohort, Item, Layout
from .contents import Contents
from .course import CARRIES, Course, first_difference
from .program import Program
from .recorder import Recorder
from .refusal import Refusal
from .shadow import Call, Lanes, Run
from .tape import Operation, Value
from .writes import Writes


class _AllParameters:
    """The scope of a run in which each proxy is one tensor."""

    is_check, forms = True, 1

    def __init__(self, members: Sequence[Contents], places: Sequence[tuple[Course, int]]) -> None:
        self._members, self._places = members, places
        self.device = members[0].device

    def measure(self, value: Value, name: str, of_shape: Callable[[torch.Size], Any]) -> Any:
        return of_shape(value.specs[0].shape)

    def tensors_of(self, owner: int, name: Any) -> Sequence[Tensor]:
        return self._members[owner].tensors_of(owner, name)

    def of_items(self, values: list[Any]) -> Any:
        return values[0]

    def read(self, recorder: Recorder, read: Operation, ordinal: int) -> Any:
        assert read.owner is not None
        course, row = self._places[read.owner]
        if ordinal >= len(course.reads):
            raise Refusal(CARRIES)
        return course.reads[ordinal][row]


def _of_item(cohort: Cohort, row: int, value: Any, kind: Any) -> Any:
    return value[cohort.lane_of[row]] if type(value) is kind else value


def _check_programs(run: Run, places: Sequence[tuple[Course, int]]) -> None:
    text_of = functools.cache(Program.text)
    for program, (course, row) in zip(run.programs, places, strict=True):
        assert course.program is not None
        if program.text() != text_of(course.program):
            raise Refusal(CARRIES, first_difference(course.program, program))
        for own, other, place in zip(
            program.all_positions(), course.program.all_positions(), program.all_places(), strict=True
        ):
            if run.recorder.numbers[own] != _of_item(course.contents.cohort, row, course.numbers[other], tuple):
                raise Refusal("a number for one parameter depends on the others", place)


def _check_totals(run: Run, places: Sequence[tuple[Course, int]]) -> None:
    """The parameters that `execution` would put together must be exactly those of each total."""
    together: dict[Any, list[tuple[int, Operation]]] = {}
    for owner, (program, (course, row)) in enumerate(zip(run.programs, places, strict=True)):
        if len(program.totals) != len(course.scopes):
            raise Refusal(CARRIES, program.totals[0].place)
        kinds = [
            step.function
            for step in program.steps
            if step.function.run is NotImplementedError and step.function.name not in ("input", "capture")
        ]
        for ordinal, (total, kind, is_global) in enumerate(zip(program.totals, kinds, course.scopes, strict=True)):
            group = None if is_global else course.contents.cohort.items[row].group
            together.setdefault((ordinal, kind, group), []).append((owner, total))
    for members in together.values():
        terms = sum(1 << owner for owner, _ in members)
        if other := next((total for _, total in members if total.terms != terms), None):
            raise Refusal("it takes a total over some of its parameters only", other.place)


def check(
    optimizer: Any,
    shadow: Any,
    call: Call,
    courses: Sequence[Course],
    states: Sequence[Any],
    shared: Writes,
    is_trusted: bool,
) -> list[tuple[int, int]]:
    """Raises unless they agree. Gives the order of the random draws: the parameter, and which of its draws it is."""
    groups, layouts = optimizer.param_groups, dict[Any, Layout]()

    def alone(course: Course, item: Item) -> Contents:
        return Contents(Cohort(course.contents.cohort.family, [item], layouts, BY_GROUP), groups, states)

    by_position = {
        item.position: (course, row)
        for course in courses
        if course.program
        for row, item in enumerate(course.contents.cohort.items)
    }
    places = [by_position[position] for position in range(len(by_position))]
    members = [alone(course, course.contents.cohort.items[row]) for course, row in places]
    given: dict[int, tuple[Contents, list[Contents]]] = {
        item.group: (alone(course, item), [])
        for course in courses
        if not course.program
        for item in course.contents.cohort.items
    }
    for member in members:
        given.setdefault(member.cohort.groups[0], (member, []))[1].append(member)
    scope = _AllParameters(members, places)
    recorder = Recorder(root := Operation(), scope, scope.read)
    ordered = [given[index] for index in range(len(groups))]
    run = Run(shadow, call, recorder, ordered, real=True)
    _check_programs(run, places)
    _check_totals(run, places)
    if not is_trusted:
        taken = branches_of(shadow, call, Recorder(root, scope, scope.read), ordered, real=True)
        if not dict(taken).keys() <= {term for course in courses for term, _ in course.branches}:
            raise Refusal("it takes a branch for some parameters that it does not take for others like them")

    found, wanted = Writes(), Writes()
    wanted.changes.update(shared.changes)
    found.add_shared(optimizer, run, recorder.captured | run.containers)
    for group, changes in zip(groups, run.groups, strict=True):
        for change in changes:
            found.add([group], change)
    for state, changes, (course, row) in zip(states, run.states, places, strict=True):
        for change in changes if not run.creates_state else ():
            found.add([state], change)
        for change in course.changes.state:
            wanted.add([state], change._replace(value=_of_item(course.contents.cohort, row, change.value, Lanes)))
    returned = courses[0].returned
    if (
        run.creates_state
        or found.effects() != wanted.effects()
        or not (run.returned is returned or run.returned == returned)
    ):
        raise Refusal("what it stores for one parameter depends on the others")
    draws = [
        (draw.position, owner, ordinal)
        for owner, each in enumerate(run.programs)
        for ordinal, draw in enumerate(each.draws)
    ]
    return [(owner, ordinal) for _, owner, ordinal in sorted(draws)]
