"""The course of one step for one cohort, from a run for one parameter that stands for all."""

import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .. import _compat
from .branches import Branches, branches_of
from .cohorts import picker
from .contents import Contents
from .execution import as_vector, frame_for, stages_of
from .program import Program, program_to_read
from .recorder import Recorder
from .refusal import Refusal
from .shadow import Call, Change, Run
from .tape import Operation
from .tracked import Tracked

CARRIES = "what it does to one parameter depends on the others"


class Changes(NamedTuple):
    state: list[Change]
    group: list[Change]
    attributes: list[Change]
    extras: list[Change]
    outside: list[Change]  # counts, by their ids
    entries: list[Change]  # of other lists and dicts, by their ids and keys


class Course(NamedTuple):
    contents: Contents
    program: Program | None  # None for groups without parameters
    numbers: list[Any]
    captured: dict[int, Tensor]
    changes: Changes
    returned: Any
    scopes: Sequence[bool]  # of its totals: whether each is over all groups
    reads: list[list[Any]]  # for each item
    creates_state: bool
    is_repeatable: bool  # it follows from what the step was given
    containers: dict[int, Any]  # of `changes.entries`
    branches: Branches = ()


def first_difference(first: Program, second: Program) -> str:
    """Its line."""
    pairs = zip(first.steps, second.steps, second.places, strict=False)
    return next((place for a, b, place in pairs if a != b and place), "")


def find_course(
    name: str, shadow: Any, call: Call, contents: Contents, is_trusted: bool, companion: Contents | None = None
) -> Course:
    """A step that `is_trusted` is known not to count its parameters."""
    cohort, reads = contents.cohort, list[list[Any]]()

    def evaluate(recorder: Recorder, read: Operation, ordinal: int) -> Any:
        """Computes what Python asks for, for all items, and waits for it."""
        program = program_to_read(read)
        with _compat.without_function_modes(), torch.no_grad():
            frame = frame_for(name, program, contents, recorder.numbers, recorder.captured)
            next(stages_of(frame), None)
            reads.append(as_vector(frame, program.results[None]).tolist())
        return cohort.of_items(reads[-1])

    def recall(recorder: Recorder, read: Operation, ordinal: int) -> Any:
        return _recalled(contents, reads, ordinal)

    members = [contents] if cohort.family.names else []
    root = cohort.layout.root
    if companion is not None:
        root = root.next.setdefault(companion.cohort.layout, Operation())
    one = run = Run(
        shadow,
        call,
        Recorder(root, contents, recall if companion else evaluate),
        [(contents, members)],
        companion=companion,
    )
    if not is_trusted and not one.creates_state:
        groups = [(contents, members * 2), (contents, members)][: 1 if contents.is_only_group else 2]
        several = Run(shadow, call, Recorder(root, contents, recall), groups, companion=companion)
        _compare(one, several)
        # One parameter's own value looks like a total over one, so only the run with several shows totals.
        run = several if members and several.programs[0].totals else one
    program = run.programs[0] if members else None
    changes = Changes(
        one.states[0] if members else [], one.groups[0], one.attributes, one.extras, one.outside, one.entries
    )
    scopes = [total.terms.bit_count() == len(run.programs) for total in program.totals] if program else []
    is_repeatable = not (reads or companion or one.entries or one.creates_state or run.recorder.has_looked_outside)
    found = run.recorder
    return Course(
        contents,
        program,
        found.numbers,
        found.captured,
        changes,
        one.returned,
        scopes,
        reads,
        one.creates_state,
        is_repeatable,
        one.containers,
    )


def with_branches(course: Course, shadow: Any, call: Call) -> Course:
    contents, cohort = course.contents, course.contents.cohort
    recorder = Recorder(cohort.layout.root, contents, lambda _, __, ordinal: _recalled(contents, course.reads, ordinal))
    groups = [(contents, [contents] * 2 if course.program else [])]
    return course._replace(branches=branches_of(shadow, call, recorder, groups, real=False))


def _recalled(contents: Contents, reads: list[list[Any]], ordinal: int) -> Any:
    """Programs include what they read, so if they turn out to be the same, so were these values."""
    if ordinal >= len(reads):
        raise Refusal(CARRIES)
    return contents.of_items(reads[ordinal])


def _compare(one: Run, several: Run) -> None:
    """With two parameters in a group, and one in another, a step that counts or carries anything gives other numbers
    than with one. That is tried in every step, since it may start to matter in any."""
    are_alike = (
        several.states == one.states * len(several.states)
        and several.groups == one.groups * len(several.groups)
        and (several.attributes, several.extras, several.creates_state) == (one.attributes, one.extras, False)
        and (several.outside, several.entries) == (one.outside, one.entries)
        and (several.returned is one.returned or several.returned == one.returned)
    )
    if not are_alike:
        raise Refusal("what it stores depends on the number or the order of its parameters")
    if not one.programs:
        return
    found = several.recorder.last.found
    if (key := (one.programs[0], several.programs[0])) not in found:
        found[key] = _pickers(one.programs[0], several.programs)
    own, *others = found[key]
    wanted, numbers = own(one.recorder.numbers), [pick(several.recorder.numbers) for pick in others]
    if several.programs[0].totals:
        wanted = numbers[0] if _distinct(wanted, one) == _distinct(numbers[0], several) else ()
    if numbers.count(wanted) != len(numbers):
        differs = (any(map(operator.ne, each, each[1:])) for each in zip(wanted, *numbers, strict=False))
        places = (place for place, is_it in zip(one.programs[0].all_places(), differs, strict=False) if is_it)
        raise Refusal("a number depends on the number or the order of its parameters", next(places, ""))


def _distinct(numbers: Sequence[Any], run: Run) -> set[Any]:
    return {(Tracked, each.slot) if type(each) is Tracked else each for each in numbers} - run.recorder.captured.keys()


def _pickers(own: Program, programs: Sequence[Program]) -> list[Any]:
    """For the numbers of each, if they are all the same program."""
    wanted = programs[0] if programs[0].totals else own
    for program in programs:
        if program.text() != wanted.text():
            raise Refusal(CARRIES, first_difference(wanted, program))
    if [each.text() for each in own.reads] != [each.text() for each in wanted.reads]:
        raise Refusal(CARRIES)
    return [picker(program.all_positions()) for program in (own, *programs)]
