"""A course that is known by heart: as long as nothing but numbers changes and every branch goes as it did, a step
needs only the arithmetic that the optimizer's code does on those numbers."""

import copy
import operator
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from .. import _compat
from .._trace.per_item import Disagreement, Numbers
from .cohorts import Retry
from .contents import Contents, Varied
from .course import Changes, Course, find_course
from .refusal import FormsDiffer, Refusal
from .sandbox import Watch
from .shadow import Call, Change
from .tape import spec_of
from .tracked import Log, Tracked, with_tracked

_SETTINGS = frozenset({bool, type(None), str, torch.dtype})
_NUMBERS = frozenset({int, float, Numbers})


def _sort(values: Any, numbers: list[Any], others: list[Any]) -> None:
    for value in values:
        kind = type(value)
        if kind in _SETTINGS:
            others.append(value)
        elif kind in _NUMBERS or issubclass(kind, float):
            numbers.append(value)
            others.append(kind)
        elif kind is tuple:
            others.append(len(value))
            _sort(value, numbers, others)
        else:
            others.append(kind if kind is Varied else value)  # a step that had used it would have split the cohort


def _dicts(contents: Contents, call: Call) -> list[Any]:
    """All that the step is given, besides its tensors."""
    return [contents.group, contents.group_counts, contents.state, contents.state_counts, call.attributes, call.extras]


def _inputs(contents: Contents, call: Call) -> tuple[list[Any], list[Any]]:
    """The numbers; and all else, which must stay the very same."""
    numbers: list[Any] = []
    others = [*call.args, *call.kwargs, *call.kwargs.values(), call.loss is None, *_circumstances(contents)]
    for each in _dicts(contents, call):
        if each:
            others += each
            _sort(each.values(), numbers, others)
        others.append(None)
    for key, tensors in contents.group_tensors.items():
        others += key, *tensors
    return numbers, others


def _circumstances(contents: Contents) -> tuple[Any, ...]:
    is_capturing = contents.cohort.is_on_gpu and torch.cuda.is_current_stream_capturing()
    modes = torch.is_grad_enabled(), _compat.is_any_autocast_enabled(), _compat.has_function_modes()
    return is_capturing, torch.get_default_dtype(), *modes


def _filler(template: list[Any]) -> Callable[[list[Any]], list[Any]]:
    slots = [(index, each.slot) for index, each in enumerate(template) if type(each) is Tracked]

    def filled(values: list[Any]) -> list[Any]:
        found = list(template)
        for index, slot in slots:
            found[index] = values[slot]
        return found

    return filled


class Replay:
    def __init__(self, log: Log, others: list[Any], course: Course, watch: Watch, returns_loss: bool) -> None:
        self._log, self._others, self.watch, self._returns_loss = log, others, watch, returns_loss
        self._course = course._replace(contents=None, returned=None if returns_loss else course.returned)  # type: ignore[arg-type]
        self._numbers = _filler(course.numbers)
        self._captured = [(tensor, spec_of(tensor)) for tensor in course.captured.values()]

    def course(self, contents: Contents, call: Call) -> Course | None:
        """None unless the step would go as it did. The caller has asked the watch."""
        numbers, others = _inputs(contents, call)
        if len(others) != len(self._others) or not all(map(operator.is_, others, self._others)):
            return None
        values = self._log.replay(numbers)
        if values is None or (self._captured and any(spec_of(tensor) != spec for tensor, spec in self._captured)):
            return None
        known = self._course
        changes = [
            [
                Change(key, kind, values[value.slot] if type(value) is Tracked else value, dtype)
                for key, kind, value, dtype in each
            ]
            if each
            else each
            for each in known.changes
        ]
        returned = call.loss if self._returns_loss else known.returned
        return Course(
            contents, known.program, self._numbers(values), known.captured, Changes(*changes), returned, *known[6:]
        )


def learn(name: str, shadow: Any, call: Call, plain: Course, watch: Watch, is_trusted: bool) -> Replay | None:
    """Runs the step again, on numbers that are tracked. None unless that gives the course that was just found."""
    if not plain.is_repeatable or watch.is_volatile or not (call.loss is None or isinstance(call.loss, Tensor)):
        return None
    numbers, others = _inputs(plain.contents, call)
    log, contents = Log(numbers), copy.copy(plain.contents)
    tracked = iter(log.inputs)
    given = [with_tracked(each, lambda *_: next(tracked)) for each in _dicts(contents, call)]
    contents.group, contents.group_counts, contents.state, contents.state_counts, attributes, extras = given
    try:
        course = find_course(name, shadow, call._replace(attributes=attributes, extras=extras), contents, is_trusted)
    except (Refusal, Disagreement, FormsDiffer, Retry):
        return None
    if (
        not log.is_whole
        or not course.is_repeatable
        or course.program is not plain.program
        or id(call.loss) in course.captured
    ):
        return None
    replay = Replay(log, others, course._replace(branches=plain.branches), watch, plain.returned is call.loss)
    again = replay.course(plain.contents, call)
    is_same = again is not None and (again.numbers, again.changes, again.scopes) == (
        plain.numbers,
        plain.changes,
        plain.scopes,
    )
    return replay if is_same else None
