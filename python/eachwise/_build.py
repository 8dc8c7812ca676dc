"""Builds the PyTorch binding against the installed torch, since torch has no C++ ABI across versions."""

import contextlib
import fcntl
import hashlib
import os
import secrets
import shlex
import shutil
import subprocess
import sys
import sysconfig
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import torch

from ._paths import cache_folder, native_folder

TORCH = Path(torch.__file__).parent
OLDEST_TORCH = (2, 11)

# Parsing torch's headers takes most of the time, so files that need the same ones are compiled as one.
UNITS = {
    "python": (
        "-O1",
        ["gather_step", "known_calls", "module", "python_arguments", "python_procedure", "survey", "tracing"],
    ),
    "calls": ("-O2", ["call", "device_context", "item_reader", "refusals"]),
    "dispatcher": ("-O1", ["dispatcher"]),
}


def sources() -> Path:
    """The library's headers, with the binding's source in torch/."""
    return native_folder() / "src"


def find_compiler() -> list[str]:
    chosen = shlex.split(os.environ.get("CXX", ""))
    for command in [chosen] if chosen else [["c++"], ["g++"], ["clang++"]]:
        if shutil.which(command[0]):
            return command
    missing = f"CXX names {chosen[0]!r}, which was not found" if chosen else "no C++ compiler was found"
    raise RuntimeError(f"eachwise: {missing}: install g++ 11 or later (`apt install g++`), or set CXX to a compiler")


def compile_flags() -> list[str]:
    python_headers = Path(sysconfig.get_paths()["include"])
    if not (python_headers / "Python.h").exists():
        raise RuntimeError("eachwise: Python's headers were not found: install them (`apt install python3-dev`)")
    # conda's torch has links to its libraries, which are in the environment's own folders with the headers.
    roots = dict.fromkeys([TORCH, (TORCH / "lib/libc10.so").resolve().parents[1]])
    return [
        "-std=c++20",
        "-fPIC",
        "-fvisibility=hidden",
        "-DNDEBUG",
        f"-D_GLIBCXX_USE_CXX11_ABI={int(torch.compiled_with_cxx11_abi())}",
        *(f"-I{folder}" for folder in (sources(), native_folder() / "include")),
        *(f"-isystem{root / folder}" for root in roots for folder in ("include", "include/torch/csrc/api/include")),
        f"-isystem{python_headers}",
    ]


def run(command: list[str], source: str | None = None) -> str:
    done = subprocess.run(command, input=source, capture_output=True, text=True, errors="replace", check=False)
    if done.returncode != 0:
        raise RuntimeError(
            f"eachwise: could not build the binding for torch {torch.__version__}; it needs a C++20 compiler, such as "
            f"g++ 11 or later.\n{shlex.join(command)}\n{done.stderr[-4000:]}"
        )
    return done.stdout


def _compile(folder: Path) -> Path:
    compiler = find_compiler()
    # torch's thread pool is GCC's OpenMP. Without it, work on CPU tensors stays on the calling thread.
    openmp = [] if "clang" in run([*compiler, "--version"]) else ["-fopenmp"]
    flags = [*compile_flags(), *openmp]

    def compile_unit(unit: str) -> str:
        level, names = UNITS[unit]
        source = "".join(f'#include "torch/{name}.cpp"\n' for name in names)
        run([*compiler, *flags, level, "-pipe", "-x", "c++", "-c", "-", "-o", str(folder / f"{unit}.o")], source)
        return str(folder / f"{unit}.o")

    print(f"eachwise: building the binding for torch {torch.__version__}, once ...", file=sys.stderr, flush=True)
    started = time.monotonic()
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        objects = list(pool.map(compile_unit, UNITS))
    libraries = [f"-L{native_folder()}", f"-L{TORCH / 'lib'}", "-leachwise", "-lc10", "-ltorch_cpu", "-ltorch_python"]
    strip = [] if any(flag.startswith("-g") for flag in compiler) else ["-s"]
    run([*compiler, "-shared", *strip, *openmp, *objects, *libraries, "-o", str(folder / "binding.so")])
    print(f"eachwise: built in {time.monotonic() - started:.0f} s", file=sys.stderr, flush=True)
    return folder / "binding.so"


def cache_key() -> str:
    """Of all that the binding's code depends on, and of no path, so that a cache can be copied into an image."""
    digest = hashlib.sha256(f"{torch.version.git_version} {UNITS}".encode())
    for path in [*sorted(sources().rglob("*.?pp")), *sorted((native_folder() / "include").rglob("*.hpp"))]:
        digest.update(path.read_bytes())
    return f"torch-{torch.__version__}-{sysconfig.get_config_var('SOABI')}-{digest.hexdigest()[:16]}"


def _checksum(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()[:32]


def find_stored(folder: Path | None, key: str) -> Path | None:
    """A library in the cache. Its name ends in its checksum, since loading a damaged one would crash."""
    for path in folder.glob(f"{key}.*.so") if folder else ():
        with contextlib.suppress(OSError):
            if path.name.endswith(f".{_checksum(path)}.so"):
                return path
    return None


def find_built() -> Path | None:
    """The cached binding."""
    return find_stored(cache_folder("bindings"), cache_key())


@contextlib.contextmanager
def _one_builder(folder: Path | None) -> Iterator[None]:
    """Ranks that start together build once. The lock ends with its process, and a forked child does not inherit it."""
    with contextlib.ExitStack() as held:
        if folder is not None:
            with contextlib.suppress(OSError):
                fcntl.lockf(held.enter_context((folder / "lock").open("a")), fcntl.LOCK_EX)
        yield


def store(built: Path, folder: Path, key: str) -> None:
    arriving = folder / f"arriving-{secrets.token_hex(8)}"  # process ids repeat across containers
    try:
        for abandoned in folder.glob("arriving-*"):
            abandoned.unlink()
        shutil.copyfile(built, arriving)
        arriving.replace(folder / f"{key}.{_checksum(built)}.so")
    except OSError:
        with contextlib.suppress(OSError):
            arriving.unlink()


@contextlib.contextmanager
def binding_file() -> Iterator[Path]:
    """The binding, from the cache or newly built. Without a usable cache, the file lasts only for the block."""
    if tuple(map(int, torch.__version__.split(".")[:2])) < OLDEST_TORCH:  # which lets 2.11.0a0 in
        oldest = ".".join(map(str, OLDEST_TORCH))
        raise RuntimeError(f"eachwise: torch {torch.__version__} is too old: install {oldest} or later")
    if found := find_built():
        yield found
        return
    folder = cache_folder("bindings")
    with tempfile.TemporaryDirectory(prefix="eachwise-") as temporary:
        with _one_builder(folder):
            built = find_built()
            if built is None:
                built = _compile(Path(temporary))
                if folder is not None:
                    store(built, folder, cache_key())
        yield find_built() or built
