"""Where the package's native parts, its cache and NVRTC are."""

import os
import stat
import sys
from pathlib import Path

import torch


def native_folder() -> Path:
    """The folder with libeachwise and its headers. An editable install keeps it apart from the Python files."""
    for folder in sys.modules[__name__.rpartition(".")[0]].__path__:
        if (Path(folder) / "_native" / "libeachwise.so").exists():
            return Path(folder) / "_native"
    raise RuntimeError("eachwise: libeachwise is not built: run `pip install .` or `make library` in the checkout")


def get_include() -> str:
    """The folder to put on nvcc's include path, for `#include <eachwise/eachwise.cuh>`."""
    return str(native_folder() / "include")


def cache_root() -> Path:
    if chosen := os.environ.get("EACHWISE_CACHE_DIR"):
        return Path(chosen).expanduser().absolute()
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")).absolute() / "eachwise"


def cache_limit() -> int:
    """In bytes, for the compiled kernels and loops."""
    given = os.environ.get("EACHWISE_CACHE_MB") or "512"
    if not (given.isdecimal() and int(given) < 2**40):
        raise ValueError(f"eachwise: EACHWISE_CACHE_MB must be a whole number of megabytes, not {given!r}")
    return int(given) * 10**6


def cache_folder(name: str) -> Path | None:
    """A folder of the cache; None if there is none that only this user, or root, can write to.

    What is cached is code that will run, so a folder that others control is not used.
    """
    folder = cache_root() / name
    try:
        folder.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        folder.mkdir(mode=0o700, exist_ok=True)
        status = folder.stat()
    except OSError:
        return None
    is_private = status.st_uid in (0, os.geteuid()) and not status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)
    return folder if is_private else None


def nvrtc_paths() -> list[str]:
    """Libraries to try in order: first those that PyTorch's wheels bring, then the system's."""
    if chosen := os.environ.get("EACHWISE_NVRTC"):
        return [chosen]
    majors = [torch.version.cuda.partition(".")[0]] if torch.version.cuda else ["13", "12"]
    sites = dict.fromkeys([Path(torch.__file__).parent.parent, *map(Path, filter(None, sys.path))])
    in_wheels = [
        site / "nvidia" / package / "lib" / f"libnvrtc.so.{major}"
        for major in majors
        for site in sites
        for package in (f"cu{major}", "cuda_nvrtc")
    ]
    return [str(path) for path in in_wheels if path.exists()] + [f"libnvrtc.so.{major}" for major in majors]
