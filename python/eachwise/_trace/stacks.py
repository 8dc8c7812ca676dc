"""What PyTorch does between two passes, on stacks: tensors whose first dimension counts items of one shape."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Size, Tensor

from .. import _compat
from .outside import Call
from .record import Operation

_PRODUCTS = ("matmul", "__matmul__", "mm", "bmm")
_SUMS_WITH_PRODUCTS = ("addmm", "baddbmm")
_KEEP_THE_ORDER = ("view", "reshape", "flatten", "unflatten", "squeeze", "unsqueeze", "contiguous")


def stack(tensors: Sequence[Tensor]) -> Tensor:
    return tensors[0].unsqueeze(0) if len(tensors) == 1 else torch.stack(tuple(tensors))


def view_of(step: Operation, integers: dict[int, Any], shape: Size, source: Tensor) -> Tensor:
    """For a view that nothing writes to, so a copy does as well."""
    count = source.shape[0]
    if step.entry.row.name in _KEEP_THE_ORDER or not source.numel():
        return source.reshape(count, *shape) if source.numel() else source.new_empty(count, *shape)
    first = step.run({**integers, step.args[0]: source[0]}, lambda _: False)
    return source.as_strided((count, *shape), (source.stride(0), *first.stride()), first.storage_offset())


def _add_products(input: Tensor, first: Tensor, second: Tensor, **factors: Any) -> Tensor:
    return torch.baddbmm(input.flatten(0, -3), first.flatten(0, -3), second.flatten(0, -3), **factors).view_as(input)


def _batched(call: Call) -> Callable[..., Tensor] | None:
    """What takes a product of matrices for all items at once, if the call is one."""
    name, marks = getattr(call.function, "__name__", ""), [object() for _ in call.operands]
    args, kwargs = call.run(marks, lambda *args, **kwargs: (args, kwargs))  # type: ignore[arg-type]
    if call.function not in (getattr(torch, name, None), getattr(Tensor, name, None)) or list(args) != marks:
        return None
    if name in _SUMS_WITH_PRODUCTS and kwargs.keys() <= {"alpha", "beta"}:
        return functools.partial(_add_products, **kwargs)
    return torch.matmul if name in _PRODUCTS and not kwargs else None


def on_stacks(call: Call, like: Sequence[Tensor]) -> Callable[..., list[Tensor]]:
    """Gives the stacks of the call's results from those of its operands. `like` has the results' placeholders."""
    batched = _batched(call)

    def results_of(*stacks: Tensor) -> list[Tensor]:
        if not stacks[0].shape[0]:
            return [stacks[0].new_empty(0, *each.shape, dtype=each.dtype) for each in like]
        if (
            batched is not None
            and all(each.dim() == like[0].dim() + 1 > 2 for each in stacks)
            and (batched is torch.matmul or stacks[0].shape[1:] == like[0].shape)
        ):
            return [batched(*stacks)]
        rows = [_compat.tree_flatten(call.run(each))[0] for each in zip(*stacks, strict=True)]
        return list(map(stack, zip(*rows, strict=True)))

    return results_of
