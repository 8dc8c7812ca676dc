"""Prints the path of a Python that has what a Makefile target needs, and fetches that only if none has.

Usage: environment.py run | test | lint | oldest-torch | newest-torch
"""

import importlib.metadata
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
HOME = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "eachwise-dev"

OLDEST_TORCH = "2.11"
NEWEST_TORCH = "2.16"

RUN = [f"torch>={OLDEST_TORCH}", "numpy"]
TEST = [*RUN, "hypothesis", "pytest"]
NEEDED = {
    "run": RUN,
    "test": TEST,
    # Pinned, since what they accept changes with each release.
    "lint": [
        f"torch=={OLDEST_TORCH}.*",
        "numpy",
        "clang-format==23.*",
        "clang-tidy==23.*",
        "mypy==2.5.*",
        "ruff==0.17.*",
    ],
    "oldest-torch": [f"torch=={OLDEST_TORCH}.*", *TEST[1:]],
    "newest-torch": [f"torch=={NEWEST_TORCH}.*", *TEST[1:]],
}
# Without these, some tests are skipped or run more slowly. They come along whenever pytest is fetched.
WITH_PYTEST = ["expecttest", "pytest-xdist", "scikit-build-core"]
# For the examples, and the recipes for other frameworks.
WITH_ALL_TESTS = ["accelerate", "lightning", "matplotlib", "peft", "schedulefree", "timm", "transformers"]


def numbers(version: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", version)]


def is_installed(requirement: str) -> bool:
    name, _, version = re.sub("[>=]=", " ", requirement).partition(" ")
    try:
        found, wanted = numbers(importlib.metadata.version(name)), numbers(version)
    except importlib.metadata.PackageNotFoundError:
        return False
    return found[: len(wanted)] == wanted if "==" in requirement else found >= wanted


def has_all(python: str | Path, requirements: list[str]) -> bool:
    return bool(shutil.which(python)) and subprocess.call([python, __file__, "--has", *requirements]) == 0


def fetch(folder: Path, requirements: list[str]) -> None:
    if sys.version_info < (3, 11):  # noqa: UP036
        sys.exit("eachwise needs Python 3.11 or later: install it, and run `make PYTHON=python3.11 ...`")
    wanted = [requirement.replace(RUN[0], f"torch=={OLDEST_TORCH}.*") for requirement in requirements]
    wanted += WITH_PYTEST if "pytest" in wanted else []
    wanted += WITH_ALL_TESTS if "pytest" in wanted and folder.name == "venv" else []
    print(f"Fetching {', '.join(wanted)} into {folder} ...", file=sys.stderr, flush=True)
    if not (folder / "bin/pip").exists() and subprocess.call([sys.executable, "-m", "venv", folder], stdout=2) != 0:
        sys.exit("could not create a virtual environment: install Python's venv module (`apt install python3-venv`)")
    install = [str(folder / "bin/python"), "-m", "pip", "install", "--disable-pip-version-check", "--no-compile"]
    if subprocess.call([*install, *wanted], stdout=2) != 0:
        sys.exit(f"could not fetch them; with no network, install {', '.join(requirements)} into {sys.executable}")


def main(purpose: str, *rest: str) -> int:
    if purpose == "--has":
        return 0 if sys.version_info >= (3, 11) and all(map(is_installed, rest)) else 1
    requirements = NEEDED[purpose] + ([] if shutil.which("cmake") else ["cmake>=3.25"])
    folder = HOME / ("newest" if purpose == "newest-torch" else "venv")
    if has_all(sys.executable, requirements):
        print(sys.executable)
        return 0
    if not has_all(folder / "bin/python", requirements):
        fetch(folder, requirements)
    print(folder / "bin/python")
    return 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
