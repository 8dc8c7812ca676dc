"""Compiles and loads the loops that the CPU back end generates for large calls."""

import contextlib
import ctypes
import functools
import hashlib
import os
import tempfile
import warnings
from pathlib import Path

from . import _build
from ._paths import cache_folder, native_folder

_FLAGS = "-std=c++20 -O3 -fPIC -shared -fvisibility=hidden -fno-math-errno -fno-trapping-math -ffp-contract=off"
_SCHEDULING = "-fschedule-insns"  # interleaves a loop's chains, which gains 5 to 10% on 16-bit steps; clang ignores it
_headers_key = functools.cache(_build.cache_key)


@functools.cache
def load(source: str, instructions: str) -> int:
    """The library's handle. Without one, which is 0, the call gives the same bits more slowly."""
    flags = [*_FLAGS.split(), _SCHEDULING, *instructions.split()]
    key = "loops-" + hashlib.sha256(f"{_headers_key()} {flags} {source}".encode()).hexdigest()[:32]
    folder = cache_folder("kernels")
    try:
        if found := _build.find_stored(folder, key):
            with contextlib.suppress(OSError):  # the cache may be read-only
                os.utime(found)
            with contextlib.suppress(OSError):  # another process may have evicted it
                return ctypes.CDLL(str(found))._handle
        with tempfile.TemporaryDirectory(prefix="eachwise-") as temporary:
            built, includes = Path(temporary) / f"{key}.so", [f"-I{_build.sources()}", f"-I{native_folder()}/include"]
            _build.run([*_build.find_compiler(), *flags, *includes, "-x", "c++", "-", "-o", str(built)], source)
            if folder is not None:
                _build.store(built, folder, key)
            with contextlib.suppress(OSError):  # the temporary folder may forbid running code
                return ctypes.CDLL(str(_build.find_stored(folder, key) or built))._handle
            return ctypes.CDLL(str(built))._handle
    except (OSError, RuntimeError) as problem:
        first_line = str(problem).partition("\n")[0]
        warnings.warn(
            f"eachwise: long functions are slower on the CPU without compiled loops ({first_line})", stacklevel=1
        )
        return 0
