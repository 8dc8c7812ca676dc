"""What a cohort's groups and state hold in this step, with one entry for all its parameters."""

import operator
from collections.abc import Sequence
from typing import Any, NoReturn

import torch
from torch import Tensor

from .. import _binding, _compat
from .._trace.per_item import Disagreement, Numbers, agreed
from .cohorts import GRAD, PARAM, PLAIN, Cohort, is_plain
from .counts import in_lanes, is_count
from .refusal import Refusal

_FIXED = PLAIN | {Numbers}
_GRAD_OF = operator.attrgetter("grad")


class Varied:
    """For an option such as a name, which differs between groups. Any use of it splits the cohort."""

    def __init__(self, labels: Sequence[Any]) -> None:
        self._labels = labels

    def _split(self, *_: Any) -> NoReturn:
        raise Disagreement(self._labels)

    __class__ = property(_split)
    __getattr__ = __bool__ = __eq__ = __ne__ = __hash__ = __len__ = __iter__ = __getitem__ = __contains__ = _split
    __call__ = __repr__ = __format__ = __add__ = __radd__ = __lt__ = __le__ = __gt__ = __ge__ = _split


def _option(values: Sequence[Any]) -> Any:
    """From its value for each lane."""
    kinds = set(map(type, values))
    if all(kind is int or issubclass(kind, float) for kind in kinds):
        return in_lanes(values)
    if kinds == {tuple} and len(set(map(len, values))) == 1:
        return tuple(map(_option, zip(*values, strict=True)))
    labels = [(type(each), each) if is_plain(each) else id(each) for each in values]
    if len(set(labels)) == 1:
        return values[0]
    if kinds in ({str}, {list}, {dict}):
        return Varied(labels)
    raise Disagreement(labels if len(kinds) == 1 else list(map(type, values)))


class Contents:
    """In `group` and `state`, None keeps the place of an entry that becomes a proxy."""

    is_check = False

    def __init__(self, cohort: Cohort, groups: Sequence[dict[str, Any]], states: Sequence[Any]) -> None:
        self.cohort, self.forms, self.device = cohort, cohort.forms, cohort.device
        self.measure, self.of_items = cohort.measure, cohort.of_items
        self.group_counts: dict[str, tuple[Any, torch.dtype]] = {}
        self.group_tensors: dict[str, Sequence[Tensor]] = {}  # for each lane
        self.state_counts: dict[Any, tuple[Any, torch.dtype]] = {}
        self.columns: dict[Any, Any] = {PARAM: cohort.params}
        self.is_only_group = len(groups) == 1
        self._read_groups(cohort.pick_groups(groups))
        self.states = cohort.pick(states) if cohort.family.has_state else ()
        self.state = dict(self.states[0]) if self.states else None
        if self.state:
            self._read_state(self.state)

    def _read_groups(self, groups: tuple[dict[str, Any], ...]) -> None:
        to_lanes = self.cohort.groups_to_lanes
        columns = _binding.load().columns_of(groups)
        if columns is None:
            raise Disagreement(to_lanes(list(map(frozenset, groups))))
        self.first_group, self.group = groups[0], dict(groups[0])
        del self.group["params"]
        for key, (column, number) in columns.items():
            if key == "params":
                continue
            if number is not None or all(map(is_count, column)):
                number = in_lanes(to_lanes(list(map(Tensor.item, column)))) if number is None else number
                self.group_counts[key] = number, agreed(to_lanes([each.dtype for each in column]))
                self.group[key] = None
            elif len(set(map(id, column))) > 1 and all(isinstance(each, Tensor) for each in column):
                self.group_tensors[key], self.group[key] = to_lanes(column), None
            else:
                self.group[key] = _option(to_lanes(column))

    def _read_state(self, state: dict[Any, Any]) -> None:
        for key, (column, number) in _binding.load().columns_of(self.states).items():
            first = column[0]
            if not isinstance(first, Tensor):
                if not PLAIN.issuperset(map(type, column)) and not all(map(is_plain, column)):
                    raise Refusal(f"its state keeps a {type(first).__name__} as {key!r}")
                state[key] = self.of_items(column)
                continue
            self.columns["state", key], state[key] = column, None
            if number is not None or is_count(first):
                number = self.of_items(list(map(Tensor.item, column))) if number is None else number
                self.state_counts[key] = number, first.dtype
        for key, value in () if _FIXED.issuperset(map(type, state.values())) else state.items():
            if type(value) is not Numbers and not is_plain(value):
                raise Refusal(f"its state keeps a {type(value).__name__} as {key!r}")

    def column(self, name: Any) -> Any:
        """The gradients may come in a form that only the binding reads quickly."""
        if name == GRAD and name not in self.columns:
            params = self.cohort.params
            self.columns[name] = _binding.load().gradients(list(params)) or tuple(map(_GRAD_OF, params))
        return self.columns[name]

    def tensors_of(self, owner: int, name: Any) -> Sequence[Tensor]:
        with _compat.unobserved():
            return tuple(self.column(name))
