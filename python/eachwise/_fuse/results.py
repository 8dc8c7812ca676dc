"""Gives a call's results the structure that the function returned."""

from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from .._trace.parts import Part
from .._trace.per_item import holds_tensors


def leaves(returned: Any) -> list[Any]:
    if isinstance(returned, Tensor):
        return [returned]
    if isinstance(returned, dict):
        returned = list(returned.values())
    if isinstance(returned, (tuple, list)):
        return [leaf for part in returned for leaf in leaves(part)]
    return [] if returned is None else [returned]


def rebuilt(returned: Any, results: Iterator[Any]) -> Any:
    """`returned`, with `results` in place of its leaves."""
    if isinstance(returned, Tensor):
        return next(results)
    if isinstance(returned, dict):
        return {key: rebuilt(part, results) for key, part in returned.items()}
    if isinstance(returned, (tuple, list)):
        return getattr(type(returned), "_make", type(returned))([rebuilt(part, results) for part in returned])
    return None


def structure_of(part: Part) -> str:
    return repr(rebuilt(part.returned, iter(range(len(part.procedure.reduced)))))


def _is_reduction(part: Part, index: int, result: Any) -> bool:
    if isinstance(result, Tensor):
        return True
    if not part.procedure.reduced[index]:
        return False
    # To a trace, a list of 0-d tensors is like any other list, so only the shapes tell.
    return not part.procedure.spread[index] or (
        not any(map(Tensor.dim, result))
        and any(any(map(Tensor.dim, given)) for given in part.inputs if holds_tensors(given))
    )


def joined(parts: Sequence[Part], index: int, results: Sequence[Any]) -> Tensor | list[Tensor]:
    """One of the function's results for all items, from each part's: a 1-D tensor if it is a reduction, else a list."""
    if len(parts) == 1:
        if isinstance(results[0], Tensor):
            return results[0]
        each = list(results[0])
    else:
        by_item: dict[int, Tensor] = {}
        for part, result in zip(parts, results, strict=True):
            by_item.update(zip(part.items, result, strict=True))
        each = [by_item[item] for item in range(len(by_item))]
    reduced = [_is_reduction(part, index, result) for part, result in zip(parts, results, strict=True)]
    if all(reduced) or (any(reduced) and not any(map(Tensor.dim, each))):
        return torch.stack([value.to(each[0].device) for value in each])
    return each
