"""`pip install .` with no CUDA toolkit, and then use from outside the checkout."""

import importlib.metadata
import os
import sys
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


def test_pip_install(tmp_path):
    pytest.importorskip("scikit_build_core", reason="building the wheel needs scikit-build-core")
    path = [folder for folder in os.environ["PATH"].split(os.pathsep) if not (Path(folder) / "nvcc").exists()]
    environment = {name: value for name, value in os.environ.items() if not name.startswith("CUDA")}
    environment |= {"PATH": os.pathsep.join(path), "PYTHONPATH": str(tmp_path / "site")}
    offline = ["--no-build-isolation", "--no-deps", "--no-index"]
    run([sys.executable, "-m", "pip", "install", *offline, "--target", tmp_path / "site", ROOT], env=environment)

    version, package, include = run([sys.executable, "-c", PYTHON_USER], env=environment, cwd=tmp_path).splitlines()
    assert (version, Path(package).parent) == (ew.__version__, tmp_path / "site/eachwise")
    assert all((Path(package).parent / name).exists() for name in ("py.typed", "foreach.pyi"))
    (installed,) = importlib.metadata.distributions(path=[str(tmp_path / "site")])
    assert {file.parts[0] for file in installed.files} == {"eachwise", f"eachwise-{version}.dist-info"}

    command = [*_build.find_compiler(), "-std=c++20", f"-I{include}", "-x", "c++", "-", "-o", tmp_path / "user"]
    run(command, input=CPP_USER, env=environment)
    assert run([tmp_path / "user"]) == "1 4 9"
