"""Runs the programs of a step's cohorts."""

import functools
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from .contents import Contents
from .program import Program, Step
from .schedule import Schedule
from .stages import Frame, Total, take
from .tape import Spec

_REDUCTIONS = {"norm": torch.linalg.vector_norm}


def frame_for(
    name: str, program: Program, contents: Contents, numbers: list[Any], captured: dict[int, Tensor]
) -> Frame:
    """`numbers` are those of the whole run."""
    frame = Frame(contents.cohort, program, list(map(numbers.__getitem__, program.positions)))

    def tensors_at(slot: int) -> Any:
        found = frame.numbers[slot]
        return tuple(map(captured.__getitem__, found)) if type(found) is tuple else captured[found]

    def first_at(slot: int) -> Tensor:
        found = frame.numbers[slot]
        return captured[found[0] if type(found) is tuple else found]

    if program.schedule is None:
        with torch.no_grad():
            program.schedule = Schedule(name, program, contents, first_at)
    for value, given in program.schedule.inputs.items():
        frame.values[value] = contents.column(given)
    for value, slot in program.schedule.captures.items():
        frame.values[value] = tensors_at(slot)
    return frame


def stages_of(frame: Frame) -> Iterator[tuple[Frame, Step]]:
    """Runs them, and pauses where a total is needed."""
    for stage in frame.program.schedule.stages:
        if type(stage) is Total:
            yield frame, stage.steps[-1]
        else:
            stage.run(frame)
        for name in stage.dead:
            frame.values.pop(name, None)


def as_vector(frame: Frame, name: int) -> Tensor:
    """A single value of each item."""
    return frame.stacked[name] if name in frame.stacked else torch.stack(list(frame.column(name))).flatten()


def _take_total(waiting: Sequence[tuple[Frame, Step]], is_global: bool) -> None:
    name = waiting[0][1].function.name
    reduce = _REDUCTIONS.get(name) or getattr(torch, name)
    vectors = [as_vector(frame, step.arguments[0]) for frame, step in waiting]
    terms = vectors[0] if len(vectors) == 1 else torch.cat([each.to(vectors[0].device) for each in vectors])
    groups = [] if is_global else [item.group for frame, _ in waiting for item in frame.cohort.items]
    by_group: dict[int, list[Tensor]] = {}
    for group, term in zip(groups, () if is_global else terms.unbind(), strict=True):
        by_group.setdefault(group, []).append(term)
    totals = {group: reduce(torch.stack(each)) for group, each in by_group.items()} or {-1: reduce(terms)}
    for frame, step in waiting:
        spec = frame.program.specs[step.results[0]][0]
        own = {
            group: totals[group].to(spec.device, spec.dtype).view(spec.shape)
            for group in ([-1] if is_global else frame.cohort.groups)
        }
        column: Any = own[-1] if is_global else tuple(own[item.group] for item in frame.cohort.items)
        if any(step.results[0] == frame.program.bases[name] for each in frame.program.steps for name in each.written):
            column = torch.stack([column] * frame.items if is_global else column).unbind()  # each item writes its own
        frame.values[step.results[0]] = column


def _like(step: Step, spec: Spec, _: None, *args: Any, **kwargs: Any) -> Any:
    """For a draw that takes only its shape from its first argument."""
    return step.function.run(spec.empty(), *args, **kwargs)


def _draw(frames: Sequence[Frame], order: Sequence[tuple[int, int]]) -> None:
    """In the plain step's order, which is given as parameters with the number of their draw."""
    rows = {
        item.position: (frame, row)
        for frame in frames
        for row, item in enumerate(frame.cohort.items)
        if frame.program.draws
    }
    for position, ordinal in order:
        frame, row = rows[position]
        step = frame.program.schedule.draws[ordinal]
        spec, tensors = frame.program.specs[step.results[0]][frame.cohort.form_of[row]], dict[int, Any]()
        is_like = step.arguments[:1] == ((Spec, None),)
        take(step, tensors, frame.numbers_of(row), functools.partial(_like, step, spec) if is_like else None)
        frame.values.setdefault(step.results[0], [None] * frame.items)[row] = tensors[step.results[0]]


def run_all(frames: Sequence[Frame], scopes: Sequence[Sequence[bool]], draws: Sequence[tuple[int, int]]) -> None:
    """`scopes` says for each frame's totals whether they are over all groups. Call it without gradients."""
    if draws:
        _draw(frames, draws)
    running = list(map(stages_of, frames))
    for ordinal in range(max(map(len, scopes)) + 1):
        waiting: dict[tuple[Any, bool], list[tuple[Frame, Step]]] = {}
        for stages, scope in zip(running, scopes, strict=True):
            if paused := next(stages, None):
                waiting.setdefault((paused[1].function, scope[ordinal]), []).append(paused)
        for (_, is_global), each in waiting.items():
            _take_total(each, is_global)
