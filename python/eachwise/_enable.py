"""Puts eachwise in place of PyTorch's list kernels and clipping functions."""

import contextlib
import functools
import threading
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.nn.utils import clip_grad
from torch.optim.swa_utils import AveragedModel

from . import _averaging, _binding, _clip, _compat, _lists
from ._fuse_step import switch

_CLIPPING = (_clip.clip_grad_norm_, _clip.clip_grad_value_, _clip.get_total_norm, _clip.clip_grads_with_norm_)

_lock = threading.RLock()
_undo: contextlib.ExitStack | None = None

serve_cpu = False
"""Tests set this, to take the same path on CPU tensors."""


def _switch(ours: Callable[..., Any], stock: Callable[..., Any]) -> Callable[..., Any]:
    """A function that is stock again after disable(), wherever it has been imported to by then."""

    @functools.wraps(stock)
    def either(*args: Any, **kwargs: Any) -> Any:
        return (stock if torch.compiler.is_compiling() or not _lists.serves_dispatcher else ours)(*args, **kwargs)

    return either


def _update_parameters(stock: Callable[..., None]) -> Callable[..., None]:
    def ours(self: AveragedModel, model: torch.nn.Module) -> None:
        if not _averaging.update_parameters(self, model, serve_cpu):
            stock(self, model)

    return _switch(ours, stock)


def enable(*, all_optimizers: bool = False) -> None:
    """For tensors on a GPU, runs these on eachwise: the steps of `torch.optim`'s own classes, as `fuse_step` would,
    `torch._foreach_*`, gradient clipping, and `AveragedModel`. With `all_optimizers`, any optimizer's step.

    It applies to the whole process; call it while no other thread is running PyTorch ops.
    """
    global _undo
    if not isinstance(all_optimizers, bool):
        raise TypeError(f"enable: all_optimizers must be a bool, not {type(all_optimizers).__name__}")
    with _lock, contextlib.ExitStack() as undo:
        if _lists.serves_dispatcher and all_optimizers:
            switch.widen(all_optimizers=True)
        if _undo is not None:
            return
        has_work = serve_cpu or _compat.may_have_gpu()
        if has_work:
            _binding.load().enable(_lists.overloads(), serve_cpu)
            undo.callback(_binding.load().disable)
            undo.callback(switch.switch_on(all_optimizers, serve_cpu))
            undo.callback(setattr, AveragedModel, "update_parameters", AveragedModel.update_parameters)
            AveragedModel.update_parameters = _update_parameters(AveragedModel.update_parameters)  # type: ignore[method-assign]
        for ours in _CLIPPING:
            public_name, inner_name = ours.__name__, _compat.CLIPPING_NAMES.get(ours.__name__, ours.__name__)
            either = _switch(ours, getattr(clip_grad, inner_name))
            for module, name in ((torch.nn.utils, public_name), (clip_grad, inner_name)):
                undo.callback(setattr, module, name, getattr(module, name))
                setattr(module, name, either)
        _undo, _lists.serves_dispatcher = undo.pop_all(), has_work


def disable() -> None:
    """Undoes `enable()`, however often that was called."""
    global _undo
    with _lock:
        if _undo is not None:
            undo, _undo, _lists.serves_dispatcher = _undo, None, False
            undo.close()


@contextlib.contextmanager
def enabled(*, all_optimizers: bool = False) -> Iterator[None]:
    """`enable()` for a block, after which things are as they were before it."""
    was_on, had_all = _undo is not None, switch.Enabled.for_all
    enable(all_optimizers=all_optimizers)
    try:
        yield
    finally:
        if was_on:
            enable()
            switch.widen(had_all)
        else:
            disable()
