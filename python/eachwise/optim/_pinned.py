"""Offloaded state: tensors in pinned host memory, each with an alias through which its GPU reads and writes it."""

import contextlib
import ctypes
import functools
import mmap
import os
import re
import sys
import weakref
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from .. import _compat
from .._distributed import shards_of

DEVICES = ("cuda",)
"""The kinds of device whose parameters' state can be offloaded."""

_PORTABLE_AND_MAPPED = 3

# By the id of an offloaded tensor: its alias, and the address that the tensor had.
_aliases: dict[int, tuple[Tensor, int]] = {}
_unreleased: list["_Pages"] = []


@functools.cache
def _driver() -> Any:
    """PyTorch's pinned allocator rounds up to a power of two, and a failure in its runtime lingers until a launch."""
    return ctypes.CDLL("libcuda.so.1")


def _pin(address: int, size: int, device: torch.device) -> int | None:
    """Gives the device's address for that memory, or None if the driver refuses."""
    host, mapped = ctypes.c_void_p(address), ctypes.c_uint64()
    with torch.cuda.device(device):
        torch.cuda.current_stream().query()  # which gives this thread the device's context
        if _driver().cuMemHostRegister_v2(host, ctypes.c_size_t(size), _PORTABLE_AND_MAPPED):
            return None
        if _driver().cuMemHostGetDevicePointer_v2(ctypes.byref(mapped), host, 0):
            _driver().cuMemHostUnregister(host)
            return None
    return mapped.value


def _unpin(address: int, device: torch.device) -> bool:
    """Waits for the kernels that may use the memory, and so gives False during a capture."""
    with torch.cuda.device(device):
        if torch.cuda.is_current_stream_capturing():
            return False
        torch.cuda.synchronize()
        _driver().cuMemHostUnregister(ctypes.c_void_p(address))
    return True


class _Pages(mmap.mmap):
    """The memory of one tensor."""

    pinned: tuple[int, torch.device, int] | None = None  # its address, its device, and the process that pinned it

    def __del__(self) -> None:
        if self.pinned and self.pinned[2] == os.getpid() and not sys.is_finalizing() and not _unpin(*self.pinned[:2]):
            _unreleased.append(self)


def _available_bytes() -> float:
    """Linux promises more than it has, and then ends the process that pins it."""
    with contextlib.suppress(OSError):
        if found := re.search(r"MemAvailable:\s*(\d+) kB", Path("/proc/meminfo").read_text()):
            return int(found[1]) * 1024
    return float("inf")


def empty(like: Tensor, device: torch.device) -> tuple[Tensor, Tensor]:
    """A pinned tensor with the dense layout and the dtype of `like`, and its alias on that device."""
    if not (size := like.nbytes):
        return torch.empty_like(like, device="cpu"), torch.empty_like(like, device=device)
    for _ in range(len(_unreleased)):
        _unreleased.pop(0).__del__()
    mapped = None
    with contextlib.suppress(OSError):
        if size <= _available_bytes():
            pages = _Pages(-1, size)
            flat = torch.frombuffer(pages, dtype=like.dtype)
            mapped = _pin(flat.data_ptr(), size, device)
    if mapped is None:
        raise torch.OutOfMemoryError(
            f"offload=True: {size:,} more bytes of host memory could not be pinned: "
            "free some, use state_dtype=torch.int8, or offload fewer groups"
        )
    pages.pinned = flat.data_ptr(), device, os.getpid()
    host = flat.new_empty(0).set_(flat.untyped_storage(), 0, like.shape, like.stride())
    return host, _compat.tensor_at(mapped, like, device)


def register(tensor: Tensor, alias: Tensor) -> Tensor:
    """For what `empty` gave, or DTensors around that."""
    _aliases[id(tensor)] = alias, shards_of(tensor).data_ptr()
    weakref.finalize(tensor, _aliases.pop, id(tensor)).atexit = False
    return tensor


def alias_of(tensor: Any) -> Tensor | None:
    found = _aliases.get(id(tensor))
    return found[0] if found and found[1] == shards_of(tensor).data_ptr() else None


def on_device(tensor: Tensor) -> Tensor:
    """Work on what this gives is ordered on the stream."""
    alias = alias_of(tensor)
    return tensor if alias is None else alias


def wait_for(states: Iterable[Any]) -> None:
    """Until the host may read and write these parameters' state."""
    values = (value for state in states if isinstance(state, dict) for value in state.values()) if _aliases else ()
    for device in {alias.device for alias in map(alias_of, values) if alias is not None and alias.is_cuda}:
        torch.cuda.synchronize(device)
