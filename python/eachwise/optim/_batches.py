"""Sorts the parameters that have a gradient into batches, each of which is one call of the engine.

Nothing here runs Python code for each tensor: the binding, `map` and `itertools` do the loops.
"""

import functools
import itertools
import operator
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .. import _binding, _compat
from .._distributed import dtensor_class
from ._kinds import Kind, as_operands, kinds_of, names_of
from ._options import Group, Reads, check_storage, checked_operand, feature_operands, is_compact
from ._pure import traceable
from ._settling import settle
from ._slots import AVERAGE, STEP, Moments

_IS_COMPLEX = operator.attrgetter("dtype.is_complex")
_NUMBERS = frozenset([float, int])
_COMPACT_FEATURES = ("skip_nonfinite", "stochastic_rounding", "state_dtype", "master_bits", "offload")

MOMENT = "state."
"""The start of an operand's name for a tensor of the rule's state."""


def _is_elementwise(operand: str) -> bool:
    return operand in ("param", "grad", AVERAGE) or operand.startswith(MOMENT)


@functools.lru_cache(maxsize=256)
def _operand_names(state_names: tuple[str, ...]) -> tuple[str, ...]:
    return "param", "grad", *(name if name in (STEP, AVERAGE) else MOMENT + name for name in state_names)


class Run:
    """Groups that differ only in numbers, and so share their launches."""

    __slots__ = ("_numbers", "compact", "firsts", "group", "measures", "parameters", "state_names", "switches")

    def __init__(self, optimizer: Any, reads: Reads | None, index: int, group: Group, first: int) -> None:
        numbers = feature_operands(index, group)
        self.switches: tuple[Any, ...] = ()
        if reads is not None:
            reads.add_operands(index, group, numbers)
            self.switches = reads.switches_of(index, group)
        elif group.get("lr") is not None:
            checked_operand(index, "lr", group["lr"])
        self.group = group  # the first
        initial = optimizer.initial_state(group)
        self.state_names = (STEP, *initial, *((AVERAGE,) if "ema_decay" in numbers else ()))
        self.compact: Moments | None = None  # if its parameters go by kind
        if is_compact(group) or any(map(callable, initial.values())):
            check_storage(f"param_groups[{index}]: ", group)
            self.compact = optimizer._moments(group)
        self.measures = group["max_grad_norm"] is not None or bool(group["skip_nonfinite"])
        self.parameters = [group["params"]]
        self.firsts = [first] if "seed" in numbers else None  # each group's position among all parameters
        self._numbers = [numbers]

    def kind(self) -> tuple[Any, ...]:
        numbers, tensors = self._numbers[0], []
        if not _NUMBERS.issuperset(map(type, numbers.values())):
            tensors = [type(each) in _NUMBERS or id(each) for each in numbers.values()]
        features = map(self.group.get, ("skip_nonfinite",) if self.compact is None else _COMPACT_FEATURES)
        return self.state_names, self.switches, self.measures, *features, *numbers, *tensors

    def join(self, other: "Run") -> None:
        self.parameters += other.parameters
        self._numbers += other._numbers
        if self.firsts and other.firsts:
            self.firsts += other.firsts

    def operands(
        self, names: tuple[str, ...], columns: Iterable[Any], counts: list[int], positions: Any
    ) -> dict[str, Any]:
        """From what the binding gathered. A number is a tuple with one for each parameter where the groups differ."""
        operands = dict(zip(_operand_names(names), columns, strict=False))
        operands.update(self._numbers[0])
        by_name = zip(self._numbers[0], *map(dict.values, self._numbers), strict=True) if len(counts) > 1 else ()
        for name, *values in by_name:
            if type(values[0]) in _NUMBERS and values.count(values[0]) < len(values):
                operands[name] = tuple(itertools.chain.from_iterable(map(itertools.repeat, values, counts)))
        if self.firsts:
            operands["position"], operands["offset"] = positions, 0
        return operands


def runs_of(optimizer: Any, reads: Reads | None) -> list[Run]:
    runs, first = [], 0
    for index, group in enumerate(optimizer.param_groups):
        runs.append(Run(optimizer, reads, index, group, first))
        first += len(group["params"])
    if reads is None or len(runs) == 1:  # a user's rule may read anything in its group
        return runs
    joined: dict[Any, Run] = {}
    for run in runs:
        if (leader := joined.setdefault(run.kind(), run)) is not run:
            leader.join(run)
    return list(joined.values())


class Batch(NamedTuple):
    """A run's parameters on one device, with one sharding."""

    run: Run
    operands: dict[str, Any]  # each a tuple with an entry for each parameter, or one value for all
    device: torch.device
    layout: Any = None  # the mesh and placements of DTensors
    kind: Kind = Kind()


def _each(values: Sequence[Any], name: str) -> list[Any]:
    return list(map(getattr, values, itertools.repeat(name), itertools.repeat(None)))


def _layouts(tensors: Sequence[Tensor]) -> list[tuple[Any, Any]]:
    specs = _compat.specs_of(tensors) if dtensor_class() else [None] * len(tensors)
    return list(zip(_each(specs, "mesh"), _each(specs, "placements"), strict=True))


def _align_shards(operands: dict[str, Any], layout: Any, kind: Kind) -> None:
    from .._distributed import dtensor

    params = operands["param"]
    for name in [name for name in operands if name != "param" and _is_elementwise(name)]:
        if _layouts(operands[name]).count(layout) == len(params) or name.removeprefix(MOMENT) in kind.own_shapes:
            continue
        if name != "grad":
            raise RuntimeError(f"the state {name.removeprefix(MOMENT)!r} of a DTensor is not sharded as that is")
        operands[name] = tuple(map(dtensor.placed_like, operands[name], params))  # completes a pending sum
    if "offset" in operands:
        operands["offset"] = tuple(map(dtensor.first_element, _compat.specs_of(params)))


def _alike(run: Run, operands: dict[str, Any], kind: Kind) -> Iterator[Batch]:
    """Splits by device and sharding, and makes complex tensors real ones, as torch.optim does."""
    params, operands["grad"] = operands["param"], tuple(operands["grad"])
    labels = list(zip(_each(params, "device"), map(_IS_COMPLEX, params), _layouts(params), strict=True))
    while labels:
        device, is_complex, layout = label = labels[0]
        taken = list(map(operator.eq, labels, itertools.repeat(label)))
        left = list(map(operator.not_, taken))
        part, operands = (
            {
                name: tuple(itertools.compress(each, rows)) if type(each) is tuple else each
                for name, each in operands.items()
            }
            for rows in (taken, left)
        )
        labels = list(itertools.compress(labels, left))
        with torch.no_grad():
            if layout[0] is not None:
                _align_shards(part, layout, kind)
            for name in part if is_complex else ():
                if _is_elementwise(name):
                    part[name] = tuple(map(torch.view_as_real, map(Tensor.resolve_conj, part[name])))
        yield Batch(run, part, device, None if layout[0] is None else layout, kind)


def _batches(run: Run, operands: dict[str, Any], is_uniform: bool, kind: Kind = Kind()) -> Iterable[Batch]:  # noqa: B008
    return (
        [Batch(run, operands, operands["param"][0].device, None, kind)] if is_uniform else _alike(run, operands, kind)
    )


def _gather_by_kind(run: Run, moments: Moments, optimizer: Any) -> list[Batch] | None:
    states, asker = optimizer.state, None
    if any(callable(each.first) for each in moments.values()):
        # What a pure rule's functions say of a shape is kept. Another rule's may say something else in each step.
        asker = (optimizer._status.token, run.switches, *moments) if traceable(optimizer).traces else object()
    if (kinds := kinds_of(run.parameters, run.group, moments, asker)) is None:
        return None
    batches: list[Batch] = []
    for kind, taken in kinds:
        names, dtypes = names_of(kind, AVERAGE in run.state_names)
        found = _binding.load().gather_step(run.parameters, states, names, run.firsts, True, dtypes, taken)
        if found is None:
            return None
        columns, counts, positions, is_uniform = found
        if not columns[0]:
            continue
        checked = 2 + len(dtypes)
        by_name = dict(zip(names[len(dtypes) :], columns[checked:], strict=True))
        if (state := as_operands(kind, columns[0], by_name, moments, asker)) is None:
            return None
        batches += _batches(run, run.operands(names, columns[:checked] + state, counts, positions), is_uniform, kind)
    return batches


def _gather(runs: list[Run], optimizer: Any, checks_state: bool) -> list[Batch] | None:
    """None if some state must first be created, or something is wrong."""
    batches: list[Batch] = []
    for run in runs:
        if run.compact is not None:
            if (by_kind := _gather_by_kind(run, run.compact, optimizer)) is None:
                return None
            batches += by_kind
            continue
        names, states, dtypes = run.state_names, optimizer.state, (None,) * len(run.state_names)
        found = _binding.load().gather_step(run.parameters, states, names, run.firsts, checks_state, dtypes, None)
        if found is None:
            return None
        columns, counts, positions, is_uniform = found
        if columns[0]:
            batches += _batches(run, run.operands(names, columns, counts, positions), is_uniform)
    return batches


def batches_of(optimizer: Any, runs: list[Run], checks_state: bool) -> list[Batch]:
    batches = _gather(runs, optimizer, checks_state)
    if batches is None:
        settle(optimizer.param_groups, list(map(optimizer._moments, optimizer.param_groups)), optimizer.state)
        batches = _gather(runs, optimizer, True)
    if batches is None:
        raise RuntimeError("the optimizer's parameters or state changed while it took a step")
    return batches
