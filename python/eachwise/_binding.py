"""Loads the native binding on first use. Importing the package touches neither a compiler nor CUDA."""

import ctypes
import importlib.util
import threading
from collections.abc import Callable
from types import ModuleType
from typing import Any

import torch

from ._build import binding_file
from ._paths import cache_folder, native_folder, nvrtc_paths


class _Operations(dict[str, Callable[..., Any]]):
    def __missing__(self, name: str) -> Callable[..., Any]:
        load()
        if name not in self:
            raise KeyError(name)
        return self[name]


operations = _Operations()
"""The binding's list operations by name. Looking one up loads the binding."""

loaded: ModuleType | None = None
_loading = threading.Lock()


def load() -> ModuleType:
    global loaded
    if loaded is not None:
        return loaded
    with _loading:
        if loaded is None:
            loaded = _import_binding()
        return loaded


def _import_binding() -> ModuleType:
    # The binding finds the library among those already loaded, so it need not record a path.
    ctypes.CDLL(str(native_folder() / "libeachwise.so"))
    with binding_file() as path:
        spec = importlib.util.spec_from_file_location("_eachwise_binding", path)
        assert spec is not None
        module = importlib.util.module_from_spec(spec)
    operations.update(module.start(str(cache_folder("kernels") or ""), nvrtc_paths(), torch.version.hip is None))
    return module
