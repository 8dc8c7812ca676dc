"""`AveragedModel.update_parameters` under `enable()`: the same arithmetic, without several ops for each tensor."""

import itertools
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module
from torch.optim import swa_utils

from . import _binding, _compat, foreach
from ._fuse import fuse

_KIND = operator.attrgetter("device", "dtype")
_PLAIN = {Tensor, torch.nn.Parameter}


def _by_kind(averages: Sequence[Tensor], values: Sequence[Tensor]) -> Iterator[tuple[list[Tensor], list[Tensor]]]:
    kinds = list(map(_KIND, averages))
    for kind in dict.fromkeys(kinds):
        taken = list(map(operator.eq, kinds, itertools.repeat(kind)))
        yield list(itertools.compress(averages, taken)), list(itertools.compress(values, taken))


def _is_pytorch_s(function: Callable[..., Any] | None) -> bool:
    """Those have no effects of their own, and so may be called once for all tensors."""
    return function is None or getattr(function, "__module__", None) == swa_utils.__name__


@fuse(packed=True)
def averaged(average: Tensor, value: Tensor, count: Tensor, function: Callable[..., Tensor]) -> None:
    average.copy_(function(average, value, count))


def _average(self: Any, averages: list[Tensor], values: list[Tensor], count: Tensor) -> None:
    if self.avg_fn is not None:
        averaged(averages, values, count.to(averages[0].device), self.avg_fn)
    elif self.multi_avg_fn is None and averages[0].is_cpu:
        averaged(averages, values, count.to("cpu"), swa_utils.get_swa_avg_fn())
    else:
        if not _is_pytorch_s(self.multi_avg_fn):
            averages, values = list(map(Tensor.detach, averages)), list(map(Tensor.detach, values))
        (self.multi_avg_fn or swa_utils.get_swa_multi_avg_fn())(averages, values, count.to(averages[0].device))


def update_parameters(self: Any, model: Module, on_cpu: bool) -> bool:
    """Says whether it has done the update. If not, nothing has changed."""
    own, other = _compat.members_of(self.module), _compat.members_of(model)
    if own is None or other is None or not _is_pytorch_s(self.avg_fn) or _binding.load().is_watched():
        return False
    tensors, sources = [*own[0], *own[1]], [*other[0], *other[1]]
    is_usual = (
        list(map(len, own)) == list(map(len, other))
        and _compat.has_only_module(self)
        and _PLAIN.issuperset(map(type, tensors + sources))
        and list(map(_KIND, tensors)) == list(map(_KIND, sources))
    )
    if not tensors or not is_usual or not (on_cpu or tensors[0].is_cuda):
        return False
    with torch.no_grad():
        split = 0 if self.n_averaged.item() == 0 else len(tensors) if self.use_buffers else len(own[0])
        for averages, values in _by_kind(tensors[:split], sources[:split]):
            _average(self, averages, values, self.n_averaged)
        if tensors[split:]:
            foreach.copy_(tensors[split:], sources[split:])
    self.n_averaged += 1
    return True
