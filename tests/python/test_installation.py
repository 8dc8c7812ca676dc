"""Installing from the sdist, by way of a wheel, with no CUDA toolkit; and then use from outside the checkout."""

import importlib.metadata
import os
import re
import runpy
import sys
import tomllib
from pathlib import Path

import pytest

import eachwise as ew
from eachwise import _build
from harness import ROOT, run

PYTHON_USER = """
import importlib.metadata, torch, eachwise as ew
assert ew.foreach.norm(ew.foreach.add([torch.tensor([2.0, 3.0])], 1))[0].item() == 5
print(importlib.metadata.version("eachwise"), ew.__file__, ew.get_include(), sep="\\n")
"""

CPP_USER = """
#include <cstdio>
#include <eachwise/eachwise.cuh>
namespace ew = eachwise;

int main() {
  float x[] = {1, 2, 3};
  ew::transform(ew::cpu, 3, ew::in(&x[0], &x[0]), ew::out(&x[0]), ew::mul);
  std::printf("%g %g %g", x[0], x[1], x[2]);
}
"""


@pytest.mark.long
def test_pip_install(tmp_path):
    pytest.importorskip("scikit_build_core", reason="building the wheel needs scikit-build-core")
    path = [folder for folder in os.environ["PATH"].split(os.pathsep) if not (Path(folder) / "nvcc").exists()]
    environment = {name: value for name, value in os.environ.items() if not name.startswith("CUDA")}
    environment |= {"PATH": os.pathsep.join(path), "PYTHONPATH": str(tmp_path / "site")}
    run([sys.executable, "-c", f"import scikit_build_core.build as b; b.build_sdist({str(tmp_path)!r})"], cwd=ROOT)
    (sdist,) = tmp_path.glob("*.tar.gz")
    assert sdist.stat().st_size < 4 * 2**20
    # Unoptimized, which takes a third of the time. `make test-installs` builds as a user does.
    offline = ["--no-build-isolation", "--no-deps", "--no-index", "--config-settings=cmake.build-type=None"]
    run([sys.executable, "-m", "pip", "install", *offline, "--target", tmp_path / "site", sdist], env=environment)

    version, package, include = run([sys.executable, "-c", PYTHON_USER], env=environment, cwd=tmp_path).splitlines()
    assert (version, Path(package).parent) == (ew.__version__, tmp_path / "site/eachwise")
    assert all((Path(package).parent / name).exists() for name in ("py.typed", "foreach.pyi"))
    (installed,) = importlib.metadata.distributions(path=[str(tmp_path / "site")])
    assert {file.parts[0] for file in installed.files} == {"eachwise", f"eachwise-{version}.dist-info"}

    command = [*_build.find_compiler(), "-std=c++20", f"-I{include}", "-x", "c++", "-", "-o", tmp_path / "user"]
    run(command, input=CPP_USER, env=environment)
    assert run([tmp_path / "user"]) == "1 4 9"


def test_the_oldest_versions_are_the_same_everywhere():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    torch = ".".join(map(str, _build.OLDEST_TORCH))
    assert project["dependencies"] == [f"torch>={torch}"]
    assert runpy.run_path(str(ROOT / "tools/environment.py"))["OLDEST_TORCH"] == torch
    for page in ("README.md", "docs/getting-started.md", "docs/limits.md"):
        stated = re.findall(r"(Python|torch)[\s|]+([\d.]+)\s+or\s+later", (ROOT / page).read_text())
        assert set(stated) == {("Python", project["requires-python"].removeprefix(">=")), ("torch", torch)}
