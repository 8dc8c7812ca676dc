"""What a step changes in Python: entries of the state and of groups, attributes, and counts."""

import collections
import itertools
import operator
from collections.abc import Iterable, Sequence
from typing import Any

import torch

from .. import _binding
from .contents import Contents
from .refusal import Refusal
from .shadow import FILL, MOVE, NEW_COUNT, RESULT, SET, Change, Lanes
from .stages import Frame


class Writes:
    """To single entries. Several cohorts may write to one, and must then agree."""

    def __init__(self) -> None:
        self.changes: dict[tuple[int, Any], tuple[Any, Change]] = {}

    def add(self, targets: Iterable[dict[Any, Any]], change: Change) -> None:
        """A change with lanes has a target for each."""
        values = change.value if type(change.value) is Lanes else itertools.repeat(change.value)
        for target, value in zip(targets, values, strict=False):
            key = change.key
            if change.kind is FILL and key is not None:
                target, key = target[key], None
            own = Change(key, change.kind, value, change.dtype)
            if self.changes.setdefault((id(target), key), (target, own))[1] != own:
                raise Refusal(f"its parameters write different values to {'a tensor' if key is None else key!r}")

    def add_shared(self, optimizer: Any, changes: Any, objects: dict[int, Any]) -> None:
        """From a run or a course. `objects` has what is changed outside the optimizer, by id."""
        aimed = [(vars(optimizer), each) for each in changes.attributes]
        aimed += [(optimizer.state, each) for each in changes.extras]
        aimed += [(objects[each.key], each._replace(key=None)) for each in changes.outside]
        aimed += [(objects[each.key[0]], each._replace(key=each.key[1])) for each in changes.entries]
        for target, change in aimed:
            self.add([target] * (len(change.value) if type(change.value) is Lanes else 1), change)

    def add_groups(self, groups: Sequence[dict[str, Any]], contents: Contents, changes: Sequence[Change]) -> None:
        for change in changes:
            indices = contents.cohort.lane_groups if type(change.value) is Lanes else contents.cohort.groups
            self.add(map(groups.__getitem__, indices), change)

    def effects(self) -> dict[Any, tuple[Any, ...]]:
        """With their types, and without those that leave an entry as it is."""
        found = {}
        for key, (target, change) in self.changes.items():
            is_there = change.kind is not FILL and (type(target) is list or change.key in target)
            old = target[change.key] if is_there else target.item() if change.kind is FILL else self
            if change.kind not in (SET, FILL) or type(old) is not type(change.value) or old != change.value:
                found[key] = (*change, type(change.value) if change.kind is SET else None)
        return found

    def commit(self) -> None:
        for target, (key, kind, value, dtype) in self.changes.values():
            if kind is FILL:
                _binding.load().fill_counts((target,), value)
            else:
                target[key] = value if kind is SET else torch.tensor(value, dtype=dtype, device="cpu")


def commit_state(contents: Contents, changes: Sequence[Change], frame: Frame) -> None:
    """For all of a cohort's parameters, without a loop in Python."""
    for key, kind, value, dtype in changes:
        is_each = type(value) is Lanes
        value = contents.cohort.lanes_to_items(value) if is_each else value
        if kind is FILL:
            _binding.load().fill_counts(contents.columns["state", key], value)
            continue
        values: Iterable[Any] = value if is_each else itertools.repeat(value, frame.items)
        if kind is NEW_COUNT:
            values = map(torch.Tensor.clone, torch.tensor(list(values), dtype=dtype, device="cpu").unbind())
        elif kind is RESULT or kind is MOVE:
            values = frame.column(frame.program.results[key]) if kind is RESULT else contents.column(value)
        collections.deque(map(operator.setitem, contents.states, itertools.repeat(key), values), maxlen=0)
