"""Puts eachwise in place of PyTorch's list kernels and clipping functions."""

import contextlib
import functools
import threading
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.nn.utils import clip_grad

from . import _binding, _clip, _compat, _lists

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


def enable() -> None:
    """Runs `torch._foreach_*`, the fused optimizers and gradient clipping on eachwise, for tensors on a GPU.

    It applies to the whole process; call it while no other thread is running PyTorch ops.
    """
    global _undo
    with _lock, contextlib.ExitStack() as undo:
        if _undo is not None:
            return
        has_work = serve_cpu or _compat.may_have_gpu()
        if has_work:
            _binding.load().enable(_lists.overloads(), serve_cpu)
            undo.callback(_binding.load().disable)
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
def enabled() -> Iterator[None]:
    """`enable()` for a block, after which things are as they were before it."""
    was_on = _undo is not None
    enable()
    try:
        yield
    finally:
        if was_on:
            enable()
        else:
            disable()
