"""What PyTorch does between two passes, on stacks: tensors whose first dimension counts items of one shape."""

from collections.abc import Sequence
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
    if step.entry.row.name in _KEEP_THE_ORDER or not source.numel():
        return source.reshape(len(source), *shape) if source.numel() else source.new_empty(len(source), *shape)
    first = step.run({**integers, step.args[0]: source[0]}, lambda _: False)
    return source.as_strided((len(source), *shape), (source.stride(0), *first.stride()), first.storage_offset())


def _add_products(input: Tensor, first: Tensor, second: Tensor, **factors: Any) -> Tensor:
    return torch.baddbmm(*(each.flatten(0, -3) for each in (input, first, second)), **factors).view(input.shape)


def results_of(call: Call, like: Sequence[Tensor], *stacks: Tensor) -> list[Tensor]:
    """Products of matrices are one call for all items. `like` has the placeholders of the results."""
    name, count = getattr(call.function, "__name__", ""), len(stacks[0])
    if not count:
        return [stacks[0].new_empty(0, *each.shape, dtype=each.dtype) for each in like]
    is_torch_s = call.function in (getattr(torch, name, None), getattr(Tensor, name, None))
    if is_torch_s and all(each.dim() == like[0].dim() + 1 > 2 for each in stacks):
        args, kwargs = call.run(stacks, lambda *args, **kwargs: (args, kwargs))
        if name in _PRODUCTS and len(args) == len(stacks) and not kwargs:
            return [torch.matmul(*args)]
        is_plain = len(args) == len(stacks) and kwargs.keys() <= {"alpha", "beta"}
        if name in _SUMS_WITH_PRODUCTS and is_plain and stacks[0].shape[1:] == like[0].shape:
            return [_add_products(*args, **kwargs)]
    rows = [_compat.tree_flatten(call.run(each))[0] for each in zip(*stacks, strict=True)]
    return list(map(stack, zip(*rows, strict=True)))
