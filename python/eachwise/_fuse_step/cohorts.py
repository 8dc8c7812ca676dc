"""Sorts an optimizer's parameters into cohorts, each of which goes one way through the step.

A cohort starts as all parameters with the same dtypes, device and keys of state, in whatever groups, and is split when
the step needs one answer where they give several. A number that differs within it has a value for each of its lanes:
one for each group, until the step asks for shapes or for state that differs.
"""

import functools
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .. import _compat
from .._distributed import is_dtensor
from .._trace.per_item import Disagreement, Numbers
from .refusal import Refusal
from .tape import Operation, Spec, Specs, Value, spec_of

PLAIN = frozenset({type(None), bool, int, float, complex, str, bytes, torch.dtype, torch.device, torch.Size})
"""Types whose values cannot change."""

PARAM, GRAD = ("param",), ("grad",)
"""Names of inputs. One in the state is ("state", key)."""

BY_GROUP, BY_FORM, BY_ITEM = range(3)


class Retry(BaseException):
    """A cohort has got finer lanes."""


class Item(NamedTuple):
    position: int  # among all parameters
    group: int
    param: Any  # None for a group without any
    form: Specs  # of its inputs


class Family(NamedTuple):
    """What the parameters of a cohort have in common from the start."""

    names: tuple[Any, ...] = ()  # of the inputs
    classes: tuple[type, ...] = ()
    has_state: bool = False
    traits: tuple[Any, ...] = ()


def picker(rows: Sequence[int]) -> Callable[[Sequence[Any]], tuple[Any, ...]]:
    return operator.itemgetter(*rows) if len(rows) > 1 else lambda column: tuple(column[row] for row in rows)


class Layout:
    """The tapes of all cohorts that have these forms."""

    def __init__(self, family: Family, forms: frozenset[Specs]) -> None:
        self.forms = sorted(forms, key=repr)
        self.specs: dict[Any, Specs] = dict(zip(family.names, zip(*self.forms, strict=True), strict=True))
        self.root = Operation()


class Cohort:
    def __init__(self, family: Family, items: Sequence[Item], layouts: dict[Any, Layout], fineness: int) -> None:
        self.family, self.items, self._layouts = family, items, layouts
        key = family, frozenset(item.form for item in items)
        self.layout = layouts.get(key) or layouts.setdefault(key, Layout(*key))
        numbered = {form: index for index, form in enumerate(self.layout.forms)}
        self.form_of = [numbered[item.form] for item in items]
        self.forms = len(numbered)
        self.device = items[0].form[0].device if family.names else torch.device("cpu")
        self.is_on_gpu = self.device.type == "cuda"
        self.params = tuple(item.param for item in items)
        self.pick = picker([item.position for item in items])
        self.groups = list(dict.fromkeys(item.group for item in items))
        self.pick_groups = picker(self.groups)
        self.bindings: dict[Any, Any] = {}  # what stages have prepared for it
        self._children: dict[tuple[int, ...], list[Cohort]] = {}
        self._set_lanes(fineness)

    def _set_lanes(self, fineness: int) -> None:
        self.fineness, firsts = fineness, dict[Any, int]()
        keys = [(item.group, self.form_of[row], row)[: fineness + 1] for row, item in enumerate(self.items)]
        for row, key in enumerate(keys):
            firsts.setdefault(key, row)
        numbered = {key: lane for lane, key in enumerate(firsts)}
        self.lane_rows = list(firsts.values())
        self.lane_groups = [self.items[row].group for row in self.lane_rows]
        self.groups_to_lanes = picker(list(map(self.groups.index, self.lane_groups)))
        self.lane_of = [numbered[key] for key in keys]
        self.lanes_to_items = picker(self.lane_of)
        self._measures: dict[tuple[Value, str], Any] = {}
        self.replays: list[Any] = []
        self.misses = 0  # the steps that no replay served, less those that one did

    def need_lanes(self, fineness: int) -> None:
        if fineness > self.fineness:
            self._set_lanes(fineness)
            raise Retry

    def measure(self, value: Value, name: str, of_shape: Callable[[torch.Size], Any]) -> Any:
        found = self._measures.get((value, name))
        if found is None:
            by_form = [of_shape(spec.shape) for spec in value.specs]
            found = by_form[0]
            if by_form.count(found) != len(by_form):
                self.need_lanes(BY_FORM)
                found = Numbers([by_form[self.form_of[row]] for row in self.lane_rows])
            self._measures[value, name] = found
        return found

    def of_items(self, values: Sequence[Any]) -> Any:
        """A value for each item, as the step is to see it."""
        kinds = set(map(type, values))
        if len(kinds) == 1 and values.count(values[0]) == len(values):
            return values[0]
        self.need_lanes(BY_ITEM)
        if all(issubclass(kind, float) or kind is int for kind in kinds):
            return Numbers(values)
        raise Disagreement([(type(each), each) for each in values])

    def split(self, labels: Iterable[Any]) -> list["Cohort"]:
        """By a label for each item."""
        numbered: dict[Any, int] = {}
        parts = tuple([numbered.setdefault(label, len(numbered)) for label in labels])
        if len(numbered) == 1:
            raise Refusal("it takes a way that cannot be told from its numbers")
        if parts not in self._children:
            if len(self._children) >= 8:
                self._children.clear()
            items: list[list[Item]] = [[] for _ in numbered]
            for item, part in zip(self.items, parts, strict=True):
                items[part].append(item)
            self._children[parts] = [Cohort(self.family, each, self._layouts, self.fineness) for each in items]
        return self._children[parts]


def is_plain(value: Any) -> bool:
    kind = type(value)
    if kind is tuple:
        return PLAIN.issuperset(map(type, value)) or all(map(is_plain, value))
    return kind in PLAIN or (kind.__module__ == "numpy" and isinstance(value, float))


def inputs_of(param: Tensor, state: dict[Any, Any] | None) -> dict[Any, Any]:
    found = {PARAM: param} if param.grad is None else {PARAM: param, GRAD: param.grad}
    return found | {("state", key): value for key, value in (state or {}).items() if isinstance(value, Tensor)}


@functools.cache
def _is_ordinary(kind: type) -> bool:
    return _compat.leaves_functions_alone(kind)


def _traits(tensor: Tensor) -> tuple[Any, ...]:
    if tensor.layout != torch.strided or tensor.is_nested:
        raise Refusal("a gradient or some state is sparse")
    if not (_is_ordinary(type(tensor)) or is_dtensor(tensor)) or tensor.is_conj() or tensor.is_neg():
        raise Refusal("a tensor is of a subclass, or a conjugate view")
    if not (tensor.is_cpu or tensor.is_cuda) or tensor.is_inference():
        raise Refusal("a tensor is for inference only, or on a device that the engine lacks")
    sharding = (tensor.device_mesh, tensor.placements) if is_dtensor(tensor) else None  # type: ignore[attr-defined]
    return tensor.dtype, tensor.device, tensor.requires_grad, tensor.dim() == 0, sharding


def sort(groups: Sequence[dict[str, Any]], states: Sequence[Any], layouts: dict[Any, Layout]) -> list[Cohort]:
    """`states` has each parameter's, or None."""
    families: dict[Any, list[Item]] = {}
    shared: dict[Spec, Spec] = {}
    position = 0
    for index, group in enumerate(groups):
        if not group["params"]:
            families.setdefault(Family(), []).append(Item(0, index, None, ()))
        for param in group["params"]:
            state = states[position]
            inputs = inputs_of(param, state)
            others = [(key, type(value)) for key, value in (state or {}).items() if ("state", key) not in inputs]
            traits = (*map(_traits, inputs.values()), *others)
            family = Family(tuple(inputs), tuple(map(type, inputs.values())), state is not None, traits)
            form = tuple([shared.setdefault(spec, spec) for spec in map(spec_of, inputs.values())])
            families.setdefault(family, []).append(Item(position, index, param, form))
            position += 1
    return [Cohort(family, items, layouts, BY_GROUP) for family, items in families.items()]
