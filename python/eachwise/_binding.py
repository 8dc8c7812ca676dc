"""Loads the native binding on first use. Importing the package touches neither a compiler nor CUDA."""

import contextlib
import ctypes
import importlib.util
import os
import threading
from pathlib import Path
from types import ModuleType

import torch

from . import _host_loops
from ._build import binding_file, find_built
from ._paths import cache_folder, cache_limit, native_folder, nvrtc_paths

MOST_ITEMS = 1_000_000
"""In a list, as in plan/job.hpp."""


loaded: ModuleType | None = None
_loading = threading.Lock()


def _renew_lock() -> None:
    """A forked child lacks the thread that may have held it."""
    global _loading
    _loading = threading.Lock()


os.register_at_fork(after_in_child=_renew_lock)


def load() -> ModuleType:
    global loaded
    if loaded is not None:
        return loaded
    with _loading:
        if loaded is None:
            loaded = _import_binding()
        return loaded


def _open_binding() -> ModuleType:
    # A cache that is shared among machines may hold one that was built against newer system libraries.
    if cached := find_built():
        with contextlib.suppress(ImportError):
            return _module_in(cached)
        with contextlib.suppress(OSError):
            cached.unlink()
    with binding_file() as path:
        return _module_in(path)


def _module_in(path: Path) -> ModuleType:
    spec = importlib.util.spec_from_file_location("_eachwise_binding", path)
    assert spec is not None
    assert spec.loader is not None
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _import_binding() -> ModuleType:
    try:
        # The binding finds the library among those already loaded, so it need not record a path.
        ctypes.CDLL(str(native_folder() / "libeachwise.so"))
        module = _open_binding()
    except (ImportError, OSError) as problem:
        if "GLIBCXX" not in str(problem) and "CXXABI" not in str(problem):
            raise
        raise RuntimeError(
            "eachwise: this Python's C++ library is older than the compiler's: install a newer one "
            "(`conda install -c conda-forge libstdcxx-ng`), or build with an older g++"
        ) from problem
    start(module, cache_folder("kernels"))
    return module


def start(module: ModuleType, kernel_cache: Path | None) -> None:
    # PyTorch's library exports the SLEEF that it uses itself.
    on_cpu = "libtorch_cpu.so", os.environ.get("EACHWISE_CPU", ""), _host_loops.load
    module.start(str(kernel_cache or ""), cache_limit(), nvrtc_paths(), torch.version.hip is None, *on_cpu)
