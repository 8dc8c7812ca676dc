"""Splits a call whose items take different ways through the function, and runs its parts."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from .. import _binding
from .._distributed import shards_of
from .per_item import Disagreement, of_items
from .procedure import Procedure
from .watcher import OneByOne, Watcher

Arguments = dict[Any, Any]


class Part(NamedTuple):
    """Items that share a trace."""

    items: Sequence[int]  # their positions in the call's lists
    procedure: Procedure
    inputs: list[Any]
    returned: Any = None  # by the function, with stand-ins for tensors
    layout: Any = None  # the mesh and placements, if they are DTensors whose shards line up


Tracer = Callable[[Watcher, Arguments, Sequence[int]], Part]


def trace_in_parts(trace: Tracer, watcher: Watcher, arguments: Arguments, items: int) -> list[Part]:
    """The parts in an order that gives the loop's result. None has run, so a refusal changes no item."""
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
    if len(parts) > 1 and _order_matters(parts):
        return sorted((run for part in parts for run in _stretches(part)), key=lambda run: run.items[0])
    return parts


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
    results, part = [], parts[0]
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
