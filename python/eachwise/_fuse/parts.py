"""Splits a call whose items take different ways through the function."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .arguments import Arguments, of_items
from .per_item import Disagreement
from .plan import Plan


class Part(NamedTuple):
    """Items that share a trace."""

    items: Sequence[int]  # their positions in the call's lists
    plan: Plan
    inputs: list[Any]
    returned: Any  # by the function, with stand-ins for tensors
    runner: Callable[[Plan, list[Any], int], list[Any]]


def trace_in_parts(trace: Callable[[Arguments, Sequence[int]], Part], arguments: Arguments, items: int) -> list[Part]:
    """The parts in an order that gives the loop's result. None has run, so a refusal changes no item."""
    parts = []
    pending: list[tuple[Arguments, Sequence[int]]] = [(arguments, range(items))]
    while pending:
        given, positions = pending.pop()
        try:
            parts.append(trace(given, positions))
        except Disagreement as split:
            alike: dict[Any, list[int]] = {}
            for row, label in enumerate(split.values):
                alike.setdefault(label, []).append(row)
            for rows in reversed(alike.values()):
                pending.append(
                    (dict(zip(given, of_items(given.values(), rows), strict=True)), [positions[row] for row in rows])
                )
    if len(parts) > 1 and _order_matters(parts):
        return sorted((run for part in parts for run in _runs(part)), key=lambda run: run.items[0])
    return parts


def _runs(part: Part) -> Iterator[Part]:
    """Its stretches of neighbouring items."""
    for _, stretch in itertools.groupby(range(len(part.items)), key=lambda row: part.items[row] - row):
        rows = list(stretch)
        yield part._replace(items=[part.items[row] for row in rows], inputs=of_items(part.inputs, rows))


def _extent(tensor: Any) -> tuple[int, int]:
    """Addresses that enclose its memory."""
    if type(tensor) not in (Tensor, torch.nn.Parameter):
        tensor = getattr(tensor, "_local_tensor", None)  # of a DTensor
    if type(tensor) not in (Tensor, torch.nn.Parameter) or not torch._C._has_storage(tensor) or tensor.is_nested:
        return 0, 2**64
    begin = tensor.data_ptr()
    if tensor.is_contiguous():
        return begin, begin + tensor.nbytes
    last = sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True))
    return begin, begin + (last + 1) * tensor.element_size()


def _order_matters(parts: Sequence[Part]) -> bool:
    """Whether memory that is written is used twice."""
    if not any(part.plan.written for part in parts):
        return False
    extents = [
        (*_extent(tensor), slot in part.plan.written)
        for part in parts
        for slot, given in enumerate(part.inputs)
        for tensor in (given if type(given) is list else [given])
        if isinstance(tensor, Tensor)
    ]
    used_until = written_until = 0
    for begin, end, is_written in sorted(extents):
        if begin < (used_until if is_written else written_until):
            return True
        if end > used_until:
            used_until = end
        if is_written:
            written_until = end
    return False
