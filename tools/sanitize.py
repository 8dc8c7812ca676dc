"""Runs Python tests with libeachwise and the binding built under sanitizers.

Usage: sanitize.py [address | thread] [ARGUMENTS FOR PYTEST]. `address` includes UndefinedBehaviorSanitizer.
"""

import os
import shutil
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parents[1]


class Sanitizer(NamedTuple):
    flags: str
    runtime: str
    variables: dict[str, str]
    tests: str


SANITIZERS = {
    "address": Sanitizer(
        "-fsanitize=address,undefined,float-cast-overflow -fno-sanitize-recover=all",
        "libasan.so",
        # Python frees little at exit, so test_memory.py looks for leaks. CUDA maps memory in the shadow's gap.
        {"ASAN_OPTIONS": "detect_leaks=0:protect_shadow_gap=0", "UBSAN_OPTIONS": "print_stacktrace=1"},
        "bad_input clipping concurrency fuse fuse_bad_input fuse_random kernel_cache lists operand_forms "
        "optim_checkpoints optim_features optim_protocol other_cards random_lists reductions stock_optimizers "
        "table_boundaries tails_and_alignment shaped_functions random_shapes strided_lists shape_errors derivatives "
        "large_calls short_rows vector_math 8_bit_state master_weights wider_rules pure prepared_calls",
    ),
    "thread": Sanitizer(
        "-fsanitize=thread",
        "libtsan.so",
        # It cannot see how GCC's OpenMP orders its threads. test_other_cards.py splits work among threads of its own.
        {"TSAN_OPTIONS": f"halt_on_error=1:suppressions='{ROOT}/tools/thread_sanitizer.supp'", "OMP_THREAD_LIMIT": "1"},
        "concurrency other_cards",
    ),
}


def passes(name: str, arguments: list[str]) -> bool:
    sanitizer, folder = SANITIZERS[name], ROOT / "build" / f"sanitize-{name}"
    flags = f"{sanitizer.flags} -g1 -fno-omit-frame-pointer"
    options = ["-DEACHWISE_BUILD_LIBRARY=ON", f"-DCMAKE_CXX_FLAGS=-O1 {flags}", "-DCMAKE_INSTALL_MESSAGE=NEVER"]
    jobs = os.environ.get("JOBS") or str(len(os.sched_getaffinity(0)))
    subprocess.check_call(["cmake", "-S", ROOT, "-B", folder, *options, "-DCMAKE_CXX_COMPILER=g++"])
    subprocess.check_call(["cmake", "--build", folder, "--parallel", jobs])
    shutil.rmtree(folder / "python", ignore_errors=True)
    shutil.copytree(ROOT / "python", folder / "python", ignore=shutil.ignore_patterns("_native"))
    subprocess.check_call(["cmake", "--install", folder, "--prefix", folder / "python", "--component", "python"])

    environment = {
        **os.environ,
        **sanitizer.variables,
        "CXX": f"g++ {flags}",
        "EACHWISE_CACHE_DIR": str(folder / "cache"),
        "PYTHONPATH": str(folder / "python"),
    }
    # Python is not built with the runtime, which must come first and needs the C++ library to see exceptions.
    libraries = [
        subprocess.check_output(["g++", f"-print-file-name={library}"], text=True).strip()
        for library in (sanitizer.runtime, "libstdc++.so")
    ]
    # Only Python gets them, and not the compilers that it starts.
    code = "import os, sys, pytest; del os.environ['LD_PRELOAD']; sys.exit(pytest.main())"
    tests = [str(next(ROOT.glob(f"tests/python/*/test_{test}.py"))) for test in sanitizer.tests.split()]
    # A few tests start another Python, which would lack the runtime.
    chosen = ["-k", "not instruction_set and not processes_that_evict", *tests]
    # A report ends the process, so pytest must not hold it back.
    command = [sys.executable, "-c", code, "--capture=sys", *(arguments or chosen)]
    return subprocess.call(command, cwd=ROOT, env={**environment, "LD_PRELOAD": " ".join(libraries)}) == 0


def main(arguments: list[str]) -> int:
    names = [arguments.pop(0)] if arguments and arguments[0] in SANITIZERS else list(SANITIZERS)
    failed = [name for name in names if not passes(name, arguments)]
    if failed:
        print(f"Failed under: {', '.join(failed)}", file=sys.stderr)
    return len(failed)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
