"""Finds out what a step would do, and whether the shortcut through cohorts can be trusted with it. Writes nothing."""

import itertools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from .. import _binding, _compat, _stats
from .._distributed import shards_of
from .._trace.per_item import Disagreement
from .check import check
from .cohorts import BY_GROUP, GRAD, Cohort, Layout, Retry, inputs_of, sort
from .contents import Contents
from .course import Course, find_course, with_branches
from .execution import frame_for, run_all
from .recorder import Recorder
from .refusal import FormsDiffer, Refusal
from .replay import learn
from .sandbox import Sandbox
from .shadow import Call
from .verdicts import Verdicts
from .writes import Writes, commit_state

_PARAMS = operator.itemgetter("params")
_MOST_KEPT = 32  # of each thing that is kept for a structure or a set of addresses
_MOST_REPLAYS = 3  # of a cohort
_MOST_OPERATIONS = 100_000  # on the tapes
_OF_GRADIENTS, _ANY_OVERLAP = 1, 2
_COST_OF_SORTING = 0.25  # as a share of a check's
_STEPS_BETWEEN_MERGES = 128


class CreatesState(Refusal):
    """The plain step takes this one: it happens once, and would need kernels of its own."""


class Plan:
    def __init__(self, name: str, courses: Sequence[Course], shared: Writes, draws: Sequence[tuple[int, int]]) -> None:
        self._name, self._shared, self._draws = name, shared, draws
        self.returned = courses[0].returned
        self.courses = [course for course in courses if course.program]
        self.frames = [
            frame_for(name, each.program, each.contents, each.numbers, each.captured)
            for each in courses
            if each.program
        ]

    def take(self) -> Any:
        has_grad_mode = torch.is_grad_enabled()
        _compat.set_grad_mode(False)
        try:
            run_all(self.frames, [course.scopes for course in self.courses], self._draws)
            for course, frame in zip(self.courses, self.frames, strict=True):
                commit_state(course.contents, course.changes.state, frame)
                for operation in frame.program.schedule.left_to_pytorch:
                    _stats.count_handed_over(self._name, operation, frame.items)
            self._shared.commit()
        finally:
            _compat.set_grad_mode(has_grad_mode)
        return self.returned


class _Sorting:
    """The cohorts for one structure of the parameters."""

    def __init__(self, roots: list[Cohort], extras: list[Any]) -> None:
        self.roots, self.cohorts, self.extras = roots, roots, extras
        self.steps = 0


class Planner:
    """What is kept between the steps of one optimizer. It holds no gradient and no state."""

    def __init__(self, name: str, sandbox: Sandbox) -> None:
        self.name, self._sandbox = name, sandbox
        self.novelties = 0.0  # the steps that needed a check, or went a new way
        self._layouts: dict[Any, Layout] = {}
        self._sortings: dict[Any, _Sorting] = {}
        self.verdicts = Verdicts(sandbox.is_trusted)
        self._overlaps: dict[Any, int] = {}  # by addresses, as the binding gives them
        self._identities: frozenset[int] = frozenset()  # as the latest watch has them
        self._operations = 0

    def _survey(self, optimizer: Any) -> tuple[_Sorting, Any, Sequence[Any]]:
        groups, state = optimizer.param_groups, optimizer.state
        if len(self._overlaps) >= _MOST_KEPT:
            self._overlaps.clear()
        found = (
            _binding.load().survey(list(map(_PARAMS, groups)), state, self._overlaps)
            if isinstance(state, dict)
            else None
        )
        if found is None or not found[2]:
            raise Refusal("its groups or its state are not of the usual kind")
        structure, addresses, states, has_subclasses = found
        if has_subclasses:
            tensors = _all_inputs(groups, states)
            structure, shards = (structure, *_compat.specs_of(tensors)), shards_of(tensors)
            addresses = structure, *map(Tensor.data_ptr, shards)
            if addresses not in self._overlaps:
                self._overlaps[addresses] = _ANY_OVERLAP * _binding.load().shares_memory([shards], [], True)
        if self._operations > _MOST_OPERATIONS:
            self._layouts, self._sortings, self._operations = {}, {}, 0
            self.verdicts = Verdicts(self._sandbox.is_trusted)
        if structure not in self._sortings:
            if len(self._sortings) >= _MOST_KEPT:
                del self._sortings[next(iter(self._sortings))]
            self.novelties += _COST_OF_SORTING
            extras = [key for key in state if not isinstance(key, Tensor)]
            self._sortings[structure] = _Sorting(sort(groups, states, self._layouts), extras)
        return self._sortings[structure], addresses, states

    def _course(
        self,
        optimizer: Any,
        call: Call,
        contents: Contents,
        current: dict[Any, bool],
        companion: Callable[[], Contents | None],
    ) -> Course:
        """`current` has the watches that were asked in this step."""
        cohort, sandbox = contents.cohort, self._sandbox
        for replay in cohort.replays:
            if replay.watch not in current:
                current[replay.watch] = replay.watch.is_current()
            known: Course | None = replay.course(contents, call) if current[replay.watch] else None
            if known is not None:
                cohort.misses -= cohort.misses > 1
                self._identities = replay.watch.identities
                return known
        watch = sandbox.open(optimizer, call.attributes)
        watch.add(call.extras.values())
        watch.add_options(contents.group)
        call, self._identities = call._replace(watch=watch), watch.identities
        try:
            course = find_course(self.name, sandbox.shadow, call, contents, sandbox.is_trusted)
        except Refusal:
            # A step may need some gradient, for a norm, and yet pass over the parameters that have none.
            if GRAD in cohort.family.names or (other := companion()) is None:
                raise
            course = find_course(self.name, sandbox.shadow, call, contents, sandbox.is_trusted, other)
        if not sandbox.is_trusted:
            course = with_branches(course, sandbox.shadow, call)
        cohort.misses += 1
        # Ever more rarely, if replays do not last.
        if cohort.misses > 1 and cohort.misses.bit_count() == 1:
            replay = learn(self.name, sandbox.shadow, call, course, watch, sandbox.is_trusted)
            cohort.replays = [replay, *cohort.replays[: _MOST_REPLAYS - 1]] if replay else cohort.replays
        return course

    def _courses(self, optimizer: Any, call: Call, sorting: _Sorting, states: Sequence[Any]) -> list[Course]:
        def companion() -> Contents | None:
            active = (root for root in sorting.roots if GRAD in root.family.names)
            alone = (Cohort(root.family, root.items[:1], self._layouts, BY_GROUP) for root in active)
            return next((Contents(cohort, optimizer.param_groups, states) for cohort in alone), None)

        current: dict[Any, bool] = {}
        sorting.steps += 1  # what has split a cohort may have passed
        pending = (sorting.cohorts if sorting.steps % _STEPS_BETWEEN_MERGES else sorting.roots)[::-1]
        courses: list[Course] = []
        while pending:
            if len(pending) + len(courses) > max(12, len(states) // 8):
                sorting.cohorts = sorting.roots
                raise Refusal("its parameters go too many different ways for fusing to pay")
            cohort = pending.pop()
            try:
                contents = Contents(cohort, optimizer.param_groups, states)
                courses.append(self._course(optimizer, call, contents, current, companion))
            except Retry:
                pending.append(cohort)
            except Disagreement as split:
                pending += cohort.split(cohort.lanes_to_items(split.values))[::-1]
            except FormsDiffer as split:
                pending += cohort.split(map(split.answers.__getitem__, cohort.form_of))[::-1]
        # A branch on a tensor's value splits another way in each step.
        sorting.cohorts = (
            sorting.roots if any(course.reads for course in courses) else [course.contents.cohort for course in courses]
        )
        return courses

    def _refuse_overlap(self, courses: Sequence[Course], addresses: Any) -> None:
        """Cohorts run one after the other, which gives the plain step's result only if they share no memory."""
        overlap = self._overlaps[addresses]
        captured = tuple([tensor for course in courses for tensor in course.captured.values()])
        if not overlap and not captured:
            return
        writes_gradients = any(course.program and course.program.writes_gradient for course in courses)
        if captured and (key := (addresses, writes_gradients, *map(Tensor.data_ptr, captured))) not in self._overlaps:
            written = [
                shards_of(tuple(course.contents.column(name)))
                for course in courses
                for name in course.contents.cohort.family.names
                if name != GRAD or writes_gradients
            ]
            self._overlaps[key] = _ANY_OVERLAP * _binding.load().shares_memory([captured], written, False)
        if max(overlap, self._overlaps[key] if captured else 0) >= (
            _OF_GRADIENTS if writes_gradients else _ANY_OVERLAP
        ):
            raise Refusal("some of its parameters, gradients or state share memory")

    def plan(self, optimizer: Any, call: Call, only_explains: bool = False) -> Plan:
        """Call it in the sandbox."""
        sorting, addresses, states = self._survey(optimizer)
        groups = optimizer.param_groups
        if sorting.extras:
            call = call._replace(extras={key: optimizer.state[key] for key in sorting.extras})
        grown = Recorder.grown
        try:
            courses = self._courses(optimizer, call, sorting, states)
        finally:
            self._operations += Recorder.grown - grown
            self.novelties += Recorder.grown != grown
        shared = Writes()
        for course in courses:
            if course.creates_state:
                if only_explains:
                    return Plan(self.name, courses, shared, ())
                raise CreatesState("it creates state")
            if any(course.changes[1:]):
                shared.add_shared(optimizer, course.changes, course.captured | course.containers)
                shared.add_groups(groups, course.contents, course.changes.group)
        if any([course.containers for course in courses]):
            _refuse_unequal_entries(courses)
        self._refuse_overlap(courses, addresses)

        def check_all() -> list[tuple[int, int]]:
            self.novelties += 1
            watched = call._replace(watch=self._sandbox.open(optimizer, call.attributes))
            return check(optimizer, self._sandbox.shadow, watched, courses, states, shared, self._sandbox.is_trusted)

        return Plan(self.name, courses, shared, self.verdicts.of(courses, groups, self._identities, check_all))


def _all_inputs(groups: Sequence[dict[str, Any]], states: Sequence[Any]) -> tuple[Tensor, ...]:
    inputs = map(inputs_of, itertools.chain.from_iterable(map(_PARAMS, groups)), states)
    return tuple(itertools.chain.from_iterable(map(dict.values, inputs)))


def _refuse_unequal_entries(courses: Sequence[Course]) -> None:
    """A list that serves as a cache carries values from one parameter to the next, unless all write the same to it."""
    active = [course for course in courses if GRAD in course.contents.cohort.family.names]
    if len({tuple([change.key for change in course.changes.entries]) for course in active}) > 1:
        raise Refusal("its parameters write to different entries of a list or dict")
