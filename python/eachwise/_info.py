"""`python -m eachwise info`: the versions, card, compiler and cache in use. It builds nothing."""

import platform
import shlex
import subprocess
from collections.abc import Callable

import torch

from . import __version__, _binding, _build, _paths


def _gpus() -> str:
    cards = map(torch.cuda.get_device_properties, range(torch.cuda.device_count()))
    return ", ".join(f"{card.name} (sm_{card.major}{card.minor})" for card in cards) or "none; CPU tensors only"


def _compiler() -> str:
    command = _build.find_compiler()
    version = subprocess.run([*command, "--version"], capture_output=True, text=True, check=False).stdout
    return f"{shlex.join(command)}: {version.partition(chr(10))[0]}"


def _nvrtc() -> str:
    if _build.find_built() is None:
        return f"to be looked for at {_paths.nvrtc_paths()[0]}"
    version = _binding.load().nvrtc_version()
    return f"{version // 1000}.{version % 1000 // 10}"


def _cache() -> str:
    kernels = _paths.cache_folder("kernels")
    state = (
        f"{len(list(kernels.glob('*.kernel')))} kernels" if kernels else "not usable: it must be private to this user"
    )
    return f"{_paths.cache_root()} ({state})"


def describe() -> str:
    rows: dict[str, Callable[[], object]] = {
        "eachwise": lambda: __version__,
        "python": platform.python_version,
        "torch": lambda: (
            f"{torch.__version__} (CUDA {torch.version.cuda})" if torch.version.cuda else torch.__version__
        ),
        "GPU": _gpus,
        "NVRTC": _nvrtc,
        "compiler": _compiler,
        "cache": _cache,
        "binding": lambda: _build.find_built() or "not built yet; `python -m eachwise build` builds it",
        "headers": _paths.get_include,
    }
    lines = []
    for name, find in rows.items():
        try:
            value = find()
        except RuntimeError as problem:
            value = str(problem).removeprefix("eachwise: ")
        lines.append(f"{name:10}{value}")
    return "\n".join(lines)
