"""Splits a call whose items take different ways through the function, and runs its parts."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from torch import Size, Tensor

from .. import _binding, _compat
from .._distributed import shards_of
from .per_item import Disagreement, of_item, of_items
from .procedure import Procedure
from .record import Input
from .table import trait
from .watcher import OneByOne, Watcher

Arguments = dict[Any, Any]


class Part(NamedTuple):
    """Items that share a trace."""

    items: Sequence[int]  # their positions in the call's lists
    procedure: Procedure
    inputs: list[Any]
    returned: Any = None  # by the function, with stand-ins for tensors
    layout: Any = None  # the mesh and placements, if they are DTensors whose shards line up
    sources: Any = None  # for a pure function: the inputs that come from arguments, each with the way to get it
    applies_function: bool = False  # a `torch.autograd.Function`, whose derivatives the record lacks
    may_be_tracked: bool = False  # asked only of such a part

    def needs_function(self) -> bool:
        return self.applies_function and (self.may_be_tracked or _compat.is_in_dual_level())


Tracer = Callable[[Watcher, Arguments, Sequence[int]], Part]


def trace_in_parts(
    trace: Tracer, watcher: Watcher, arguments: Arguments, items: int, structure: Callable[[Part], Any] | None = None
) -> list[Part]:
    """The parts in an order that gives the loop's result. None has run, so a refusal changes no item.

    With `structure`, parts that agree in that and have made the same record are joined again.
    """
    parts: list[Part] = []
    pending: list[tuple[Arguments, Sequence[int]]] = [(arguments, range(items))]
    watcher.is_one_by_one = items == 1
    while pending:
        given, positions = pending.pop()
        try:
            parts.append(trace(watcher, given, positions))
            continue
        except Disagreement as split:
            labels = split.values
        except OneByOne:
            watcher.is_one_by_one, parts, pending = True, [], []
            given, positions, labels = arguments, range(items), range(items)
        alike: dict[Any, list[int]] = {}
        for row, label in enumerate(labels):
            alike.setdefault(label, []).append(row)
        for rows in reversed(alike.values()):
            pending.append(
                (dict(zip(given, of_items(given.values(), rows), strict=True)), [positions[row] for row in rows])
            )
    if watcher.read:
        watcher.check_reads([part.inputs[slot] for part in parts for slot in part.procedure.written])
    if len(parts) > 1 and structure is not None:
        alike = {}
        for index, part in enumerate(parts):
            key = (
                part.procedure,
                part.layout,
                part.applies_function,
                part.may_be_tracked,
                structure(part),
                *_forms_of(part),
            )
            alike.setdefault(key, []).append(index)
        parts = [_joined([parts[index] for index in indices]) for indices in alike.values()]
    if len(parts) > 1 and _order_matters(parts):
        return sorted((run for part in parts for run in _stretches(part)), key=lambda run: run.items[0])
    return parts


def _forms_of(part: Part) -> Iterator[Any]:
    """For each input, what parts must agree in to share a column."""
    steps = (step for step in part.procedure.record.steps if isinstance(step, Input))
    for step, first in zip(steps, of_item(part.inputs, 0), strict=True):
        traits = 0 if step.parameter is None else step.parameter.traits
        if isinstance(first, Tensor) or traits & trait.takes_integers:
            yield Tensor
        else:  # a norm's order is one for a launch
            yield repr(first) if traits & trait.read_on_host else type(first)


def _joined(parts: Sequence[Part]) -> Part:
    if len(parts) == 1:
        return parts[0]
    items = [item for part in parts for item in part.items]
    order = sorted(range(len(items)), key=items.__getitem__)
    inputs = []
    for columns in zip(*(part.inputs for part in parts), strict=True):
        is_one = all(
            each is columns[0]
            or (type(each) is not tuple and not isinstance(each, Tensor) and repr(each) == repr(columns[0]))
            for each in columns
        )
        each = [
            value
            for part, column in zip(parts, columns, strict=True)
            for value in (column if type(column) is tuple else [column] * len(part.items))
        ]
        if Size in map(type, each):  # a function that takes several dimensions takes one in a list too
            each = [Size([value]) if type(value) is int else value for value in each]
        inputs.append(columns[0] if is_one and type(columns[0]) is not tuple else tuple(map(each.__getitem__, order)))
    return parts[0]._replace(items=sorted(items), inputs=inputs)


def _stretches(part: Part) -> Iterator[Part]:
    """Of neighbouring items."""
    for _, stretch in itertools.groupby(range(len(part.items)), key=lambda row: part.items[row] - row):
        rows = list(stretch)
        yield part._replace(items=[part.items[row] for row in rows], inputs=of_items(part.inputs, rows))


def _order_matters(parts: Sequence[Part]) -> bool:
    """Whether memory that is written is used twice."""
    columns: tuple[list[Any], list[Any]] = ([], [])
    for part in parts:
        for slot, given in enumerate(part.inputs):
            columns[slot not in part.procedure.written].append(shards_of(given))
    return bool(columns[0] and _binding.load().shares_memory(*columns, True))


def _run(part: Part, declines_for: int, only_checks: bool) -> Any:
    if part.layout is None:
        return part.procedure.call(part.inputs, len(part.items), declines_for, only_checks)
    from .._distributed.procedures import run_on_shards

    return run_on_shards(part.layout, part.procedure, part.inputs, len(part.items), only_checks)


def run_parts(parts: Sequence[Part], declines_for: int = 0) -> list[Any]:
    """Each part's results; or none if one is declined. All are checked before the first runs."""
    results: list[Any] = []
    part = parts[0]
    try:
        for part in parts[1:]:
            if type(_run(part, declines_for, True)) is str:
                return []
        for part in parts:
            results.append(_run(part, 0 if results else declines_for, False))
            if type(results[0]) is str:
                return []
    except Exception as error:
        if len(parts) > 1:
            error.add_note(f"The call was split; items are counted among those at {list(part.items)}.")
        raise
    return results
