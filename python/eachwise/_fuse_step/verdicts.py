"""Tells when a step needs a new check over all parameters, and remembers how each came out."""

import itertools
import operator
from collections.abc import Callable, Sequence
from typing import Any

from torch import Tensor

from .. import _binding
from .._trace.per_item import Disagreement, Numbers
from .cohorts import GRAD, is_plain
from .counts import is_count
from .course import Course
from .refusal import FormsDiffer, Refusal

_SECOND = operator.itemgetter(1)
_NEUTRAL = frozenset({0, 1}).__contains__
_MOST_KEPT = 1024


class Verdicts:
    def __init__(self, is_trusted: bool) -> None:
        self._is_trusted = is_trusted
        self._known: dict[Any, Any] = {}
        self._keys: dict[Any, Any] = {}  # by what is quicker to tell
        self._texts: dict[Any, int] = {}

    def forget(self) -> None:
        self._known.clear()

    def _path(self, course: Course) -> tuple[Any, ...]:
        """A number that stops being 0 or 1 counts as another path, since it may have hidden a dependence. So does one
        that starts to differ between parameters."""
        program = course.program
        if program is not None and program.identity is None:
            program.identity = self._texts.setdefault(program.text(), len(self._texts))
        # Which entries of a cache are written may go round with the count, and is no other path.
        keys = [*(change.key for each in course.changes[:-1] for change in each), len(course.changes.entries)]
        return (
            course.contents.cohort.family.names,
            program and program.identity,
            course.branches,
            *map(_NEUTRAL, course.numbers),
            *map(type, course.numbers),
            *keys,
        )

    def _key(self, courses: Sequence[Course]) -> Any:
        """The paths that are taken together in a group, whichever parameters take them."""
        quick = tuple([(course.contents.cohort, self._path(course)) for course in courses])
        if quick not in self._keys:
            by_group: dict[int, set[Any]] = {}
            for cohort, path in quick:
                for group in cohort.groups:
                    by_group.setdefault(group, set()).add(path)
            # The order of random draws holds only for these very parameters.
            has_draws = any(course.program and course.program.draws for course in courses)
            paths = quick if has_draws else frozenset(map(frozenset, by_group.values()))
            self._keys[quick] = len(by_group), sum(len(cohort.items) for cohort, _ in quick), paths
        return self._keys[quick]

    def of(self, courses: Sequence[Course], groups: Any, identities: frozenset[int], check: Callable[[], Any]) -> Any:
        """What `check` gives or raises, now or when a step like this one was last taken."""
        if len(self._known) + len(self._keys) >= _MOST_KEPT:
            self._known, self._keys = {}, {}
        key = self._key(courses), identities, self._is_trusted or _variety(courses, groups)
        verdict = self._known.get(key)
        if verdict is None:
            try:
                verdict = check()
            except Refusal as refusal:
                verdict = Refusal(refusal.reason, refusal.place)  # without its frames
            except (Disagreement, FormsDiffer):
                verdict = Refusal("it goes several ways where a check needs one")
            self._known[key] = verdict
        if isinstance(verdict, Refusal):
            raise Refusal(verdict.reason, verdict.place)
        return verdict


def _variety(courses: Sequence[Course], groups: Sequence[dict[str, Any]]) -> tuple[Any, ...]:
    """How many values each option has, and each number in the state.

    A step may take one parameter's count or one group's rate for all, which a check shows only while they differ.
    """
    values: dict[Any, set[Any]] = {}
    for course in courses:
        contents, cohort = course.contents, course.contents.cohort
        if GRAD in cohort.family.names and contents.state:
            counts = {key: number for key, (number, _) in contents.state_counts.items()}
            for key, value in (contents.state | counts).items():
                if value is not None:
                    lanes = value.values if type(value) is Numbers else itertools.repeat(value)
                    values.setdefault(key, set()).update(zip(cohort.lane_groups, lanes, strict=False))
    found: list[Any] = [(key, len(pairs), len(set(map(_SECOND, pairs)))) for key, pairs in values.items()]
    for key, (column, number) in (_binding.load().columns_of(tuple(groups)) or {}).items():
        if key != "params" and number is None:
            numbers = map(Tensor.item, column) if all(map(is_count, column)) else column
            found.append((key, len({each if is_plain(each) else id(each) for each in numbers})))
    return tuple(found)
