"""Cuts out of a record the steps that some of its variables need."""

import bisect
from collections import defaultdict
from collections.abc import Container, Iterable, Sequence
from typing import NamedTuple

from torch import Tensor

from .catalog import entries
from .record import GRAD_OFF, Input, Operation, Record, Step, Variable, alias_source, renumbered


class Memory:
    """Which variables may share memory, and where that is written."""

    def __init__(self, steps: Sequence[Step]) -> None:
        self.roots: list[Variable] = []
        self._writes: dict[Variable, list[int]] = defaultdict(list)
        for variable, step in enumerate(steps):
            target = None if isinstance(step, Input) else step.target()
            source = alias_source(step) if target is None else target
            self.roots.append(variable if source is None else self.roots[source])
            if target is not None:
                self._writes[self.roots[target]].append(variable)

    def last_write(self, variable: Variable, before: int) -> int:
        """Its position, or -1."""
        writes = self._writes[self.roots[variable]]
        count = bisect.bisect_left(writes, before)
        return writes[count - 1] if count else -1


class Slice(NamedTuple):
    record: Record
    sources: list[Variable]  # in the whole record, of its inputs


def slice_of(
    steps: Sequence[Step],
    memory: Memory,
    results: Sequence[Variable],
    written: Iterable[Variable] = (),
    given: Container[Variable] = (),
) -> Slice:
    """Gives the results, and writes to the inputs in `written` alone. Variables in `given` become inputs.

    The first input stays the first, since it gives each item its device.
    """
    written = set(written)
    kept = {0, *results, *written}
    roots = {memory.roots[each] for each in (*results, *written)}
    for variable in reversed(range(len(steps))):
        step = steps[variable]
        if isinstance(step, Input) or variable in given:
            continue
        if variable in kept or (step.target() is not None and memory.roots[variable] in roots):
            kept.update([variable], step.variables())
            roots.update(map(memory.roots.__getitem__, step.variables()))

    made: list[Step] = []
    sources: list[Variable] = []
    new: dict[Variable, Variable] = {}
    for variable in sorted(kept):
        step = steps[variable]
        if isinstance(step, Operation) and variable not in given:
            made.append(renumbered(step, new))
        else:
            made.append(step if isinstance(step, Input) else Input(True))
            sources.append(variable)
            if variable not in written and memory.last_write(variable, len(steps)) >= 0:
                made.append(Operation(entries()[Tensor.clone], (len(made) - 1,), (), GRAD_OFF))
        new[variable] = len(made) - 1
    return Slice(Record(tuple(made), tuple(map(new.__getitem__, results))), sources)
