"""A fused call under autograd: one node, which saves the call's tensors and runs a fused backward pass."""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Size, Tensor

from .. import _binding, _compat
from .._trace.backward import Backward, NeedsAutograd, backward_of
from .._trace.per_item import of_item, of_items, tensors_in
from .._trace.procedure import ANY_REASON, Procedure, procedure_for
from .._trace.record import MOST_LISTS, Input
from .._trace.table import trait


class _Group(NamedTuple):
    """Items whose backward passes have one record."""

    rows: Sequence[int]
    procedure: Procedure
    extras: list[Any]  # as a `Backward`'s, with integers for each row
    slots: tuple[int, ...]


class _Plan:
    """For calls of a procedure on tensors of these shapes and dtypes, of which the same ones require gradients."""

    def __init__(self, procedure: Procedure, inputs: list[Any], items: int) -> None:
        self.procedure, self.items = procedure, items
        self.tensor_slots = [slot for slot, each in enumerate(inputs) if tensors_in(each)]
        self.needs = [[getattr(each, "requires_grad", False) for each in of_item(inputs, row)] for row in range(items)]
        self._known: dict[Any, Backward] = {}
        self._groups: dict[tuple[bool, ...], list[_Group]] = {}
        if len(self.tensor_slots) + len(procedure.record.results) > MOST_LISTS:
            raise NeedsAutograd
        everything = (True,) * len(procedure.record.results)
        by_item = [self._backward(inputs, row, everything).is_differentiable for row in range(items)]
        self.is_differentiable = list(zip(*by_item, strict=True))  # by result and item
        self.has_constants = not all(map(all, by_item))

    def _backward(self, inputs: list[Any], row: int, has_cotangent: tuple[bool, ...]) -> Backward:
        """Without views or dimensions, only the sizes of 1 matter, so most items of a ragged list share one."""
        given, has_shapes = of_item(inputs, row), self.procedure.needs_shapes
        forms = [
            (each.dtype, each.is_cuda, each.shape if has_shapes else tuple(size == 1 for size in each.shape))
            if isinstance(each, Tensor)
            else each
            if slot in _shaping_slots(self.procedure)
            else type(each)
            for slot, each in enumerate(given)
        ]
        if (key := (has_cotangent, *forms, *self.needs[row])) not in self._known:
            self._known[key] = backward_of(self.procedure.record, given, self.needs[row], has_cotangent)
        return self._known[key]

    def groups(self, inputs: list[Any], cotangents: list[Sequence[Tensor | None]]) -> list[_Group]:
        key = tuple([each is not None for column in cotangents for each in column])
        if key not in self._groups:
            alike: dict[Any, list[tuple[int, Backward]]] = {}
            for row in range(self.items):
                found = self._backward(inputs, row, key[row :: self.items])
                wanted = [each for each in found.extras if type(each) is int]
                alike.setdefault((found.record, found.slots, *wanted), []).append((row, found))
            self._groups[key] = [self._group(*zip(*each, strict=True)) for each in alike.values() if each[0][1].slots]
        return self._groups[key]

    def _group(self, rows: Sequence[int], found: Sequence[Backward]) -> _Group:
        forward, columns = self.procedure, zip(*(each.extras for each in found), strict=True)
        extras = [each if type(each[0]) is Size else each[0] for each in columns]
        names = forward.names + tuple("cotangent" if type(each) is int else "dimensions" for each in extras)
        backward = procedure_for(f"{forward.name}.backward", found[0].record, names, forward.detached.form)
        return _Group(rows, backward, extras, found[0].slots)


@functools.lru_cache(maxsize=256)
def _shaping_slots(procedure: Procedure) -> frozenset[int]:
    """Of the inputs that are dimensions or sizes."""
    parameters = [step.parameter for step in procedure.record.steps if isinstance(step, Input)]
    return frozenset(slot for slot, each in enumerate(parameters) if each and each.traits & trait.takes_integers)


@functools.lru_cache(maxsize=1024)
def _known(*signature: Any) -> list[_Plan | None]:
    return []


def _plan_for(procedure: Procedure, inputs: list[Any], items: int) -> _Plan | None:
    """None if the call is PyTorch's."""
    shaping = _shaping_slots(procedure)
    numbers = [slot not in shaping and not tensors_in(each) for slot, each in enumerate(inputs)]
    values = tuple(
        (tuple(map(type, each)) if type(each) is tuple else type(each)) if is_number else each
        for each, is_number in zip(inputs, numbers, strict=True)
    )
    if (signature := _binding.load().signature_of(values, True)) is None:
        return None
    if not (known := _known(procedure, items, signature)):
        try:
            known.append(_Plan(procedure, inputs, items))
        except (NeedsAutograd, RuntimeError, IndexError, TypeError, ValueError):  # PyTorch names a bad input's item
            known.append(None)
    return known[0]


def _by_pytorch(plan: _Plan, inputs: list[Any], cotangents: list[Any], found: dict[int, list[Any]]) -> None:
    """For a backward pass that autograd must record, or that the engine declines."""
    is_recorded, inputs = torch.is_grad_enabled(), list(inputs)
    wanted = [(slot, row) for slot in plan.tensor_slots for row in range(plan.items) if plan.needs[row][slot]]
    with torch.enable_grad():
        for slot in plan.tensor_slots:  # with aliases, a tensor that is given twice gets each gradient once
            column = tensors_in(inputs[slot])
            inputs[slot] = tuple(
                column[row % len(column)].view_as(column[row % len(column)]) for row in range(plan.items)
            )
        results = plan.procedure.call(inputs, plan.items, 0, False)
        pairs = [pair for both in zip(results, cotangents, strict=True) for pair in zip(*both, strict=True)]
    if pairs := [(result, cotangent) for result, cotangent in pairs if cotangent is not None and result.requires_grad]:
        outputs, given = zip(*pairs, strict=True)
        leaves = [inputs[slot][row] for slot, row in wanted]
        gradients = torch.autograd.grad(outputs, leaves, given, create_graph=is_recorded, allow_unused=True)
        for (slot, row), gradient in zip(wanted, gradients, strict=True):
            found[slot][row] = gradient


def _by_engine(plan: _Plan, inputs: list[Any], cotangents: list[Any], found: dict[int, list[Any]]) -> bool:
    for rows, procedure, extras, slots in plan.groups(inputs, cotangents):
        own = inputs if len(rows) == plan.items else of_items(inputs, rows)
        more = [tuple([cotangents[each][row] for row in rows]) if type(each) is int else each for each in extras]
        if type(results := procedure.call(own + more, len(rows), ANY_REASON, False)) is str:
            return False
        for slot, column in zip(slots, results, strict=False):  # `explain` gets none
            for row, gradient in zip(rows, column, strict=True):
                found[slot][row] = gradient
    return True


class _Fused(torch.autograd.Function):
    """Takes the results that the engine has made, and each item's tensors, also those that all items share."""

    @staticmethod
    def forward(ctx: Any, call: tuple[_Plan, list[Any], Any], *_: Tensor) -> tuple[Tensor, ...]:
        plan, inputs, results = call
        saved: list[Tensor] = []
        others = list(inputs)
        for slot in plan.tensor_slots:
            others[slot] = is_list = type(inputs[slot]) is tuple
            saved += inputs[slot] if is_list else [inputs[slot]]
        ctx.call = plan, others, [type(each) is not tuple for each in results]
        ctx.save_for_backward(*saved)
        ctx.set_materialize_grads(False)
        columns = [each if type(each) is tuple else (each,) for each in results]
        if plan.has_constants:
            flags = (
                each if len(column) > 1 else [any(each)]
                for column, each in zip(columns, plan.is_differentiable, strict=True)
            )
            pairs = zip(itertools.chain(*columns), itertools.chain(*flags), strict=True)
            ctx.mark_non_differentiable(*(tensor for tensor, flows in pairs if not flows))
        return tuple(itertools.chain(*columns))

    @staticmethod
    def backward(ctx: Any, *given: Tensor | None) -> tuple[Tensor | None, ...]:
        plan, others, are_stacked = ctx.call
        inputs, saved, remaining = list(others), iter(ctx.saved_tensors), iter(given)
        for slot in plan.tensor_slots:
            inputs[slot] = tuple(itertools.islice(saved, plan.items)) if inputs[slot] else next(saved)
        cotangents: list[Any] = []
        for is_stacked in are_stacked:
            column = list(itertools.islice(remaining, 1 if is_stacked else plan.items))
            cotangents.append(
                column if not is_stacked else column * plan.items if column[0] is None else column[0].unbind()
            )
        found: dict[int, list[Any]] = {slot: [None] * plan.items for slot in plan.tensor_slots}
        if torch.is_grad_enabled() or not _by_engine(plan, inputs, cotangents, found):
            _by_pytorch(plan, inputs, cotangents, found)
        return None, *itertools.chain.from_iterable(found.values())


_apply = _compat.apply_without_transforms(_Fused)


def _call(plan: _Plan, inputs: list[Any], items: int, *_: Any) -> Any:
    if type(results := plan.procedure.detached.call(inputs, items, ANY_REASON, False)) is str:
        return plan.procedure.call(inputs, items, 0, False)
    if not results:  # `explain` gets none
        return results
    tensors: list[Tensor] = []
    for slot in plan.tensor_slots:
        tensors += inputs[slot] if type(inputs[slot]) is tuple else [inputs[slot]] * items
    outputs = iter(_apply((plan, inputs, results), *tensors))
    return tuple(
        [tuple(itertools.islice(outputs, items)) if type(each) is tuple else next(outputs) for each in results]
    )


def tracked_call(procedure: Procedure, inputs: list[Any], items: int) -> Callable[..., Any]:
    """What stands in for `procedure.call`, for inputs like these, some of which require gradients."""
    plan = _plan_for(procedure, inputs, items) if torch.is_grad_enabled() and not procedure.written else None
    return procedure.call if plan is None else functools.partial(_call, plan)
