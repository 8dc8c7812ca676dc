"""Runs clang-tidy over libeachwise and the PyTorch binding. cmake/lint.sh does the headers, tests and examples."""

import os
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from eachwise import _build

ROOT = Path(__file__).resolve().parents[1]

OPTIONS = [
    "--quiet",
    f"--config-file={ROOT / '.clang-tidy'}",
    r"--header-filter=/src/[a-z_/]+\.[ch]pp$",
    # Rows of tables name only some of their fields, and a check that throws is not seen to guard an optional.
    "--checks=-readability-redundant-member-init,-bugprone-unchecked-optional-access,"
    "-readability-avoid-return-with-void-value,-bugprone-casting-through-void",
]
WARNINGS = ["-Wall", "-Wextra", "-Wno-missing-field-initializers"]


def is_clean(files: list[Path], flags: list[str]) -> bool:
    """The files are checked as one, since parsing their headers takes most of the time."""
    with tempfile.NamedTemporaryFile("w", suffix=".cpp") as unit:
        unit.writelines(f'#include "{file}"  // NOLINT\n' for file in files)
        unit.flush()
        return subprocess.call(["clang-tidy", *OPTIONS, unit.name, "--", *WARNINGS, *flags]) == 0


def main() -> int:
    own_headers = [f"-I{ROOT / 'include'}", f"-I{ROOT / 'src'}"]
    binding_flags = [*own_headers, *_build.compile_flags()]
    jobs = [([ROOT / f"src/torch/{name}.cpp" for name in unit], binding_flags) for _, unit in _build.UNITS.values()]
    vector_set = [
        "-DEACHWISE_VECTOR_BYTES=16",
        '-DEACHWISE_VECTOR_NAME="portable"',
        "-DEACHWISE_VECTOR_SET=vectors_of_16",
    ]
    jobs += [
        ([file], ["-std=c++20", *own_headers, *vector_set])
        for file in ROOT.glob("src/**/*.cpp")
        if file.parent.name != "torch"
    ]
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        return 0 if all(list(pool.map(lambda job: is_clean(*job), jobs))) else 1


if __name__ == "__main__":
    sys.exit(main())
