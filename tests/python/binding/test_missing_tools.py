"""Whatever is missing gets one sentence that says what to install. Importing the package needs none of it."""

import ctypes
import os
import re

import pytest
import torch

from eachwise import _binding, _build, _paths
from harness import ROOT, needs_nvrtc, run, run_python


def assert_advice(message, words):
    assert re.fullmatch(rf"eachwise: [^\n]*: install [^\n]*{words}[^\n]*", message.strip()), message
    assert ". " not in message


@pytest.mark.parametrize(("variable", "value"), [("CXX", "no-such-compiler"), ("PATH", "")])
def test_no_compiler(variable, value, tmp_path, monkeypatch):
    monkeypatch.delenv("CXX", raising=False)
    monkeypatch.setenv(variable, value)
    monkeypatch.setenv("EACHWISE_CACHE_DIR", str(tmp_path))
    with pytest.raises(RuntimeError) as raised, _build.binding_file():
        pass
    assert_advice(str(raised.value), r"g\+\+")


def test_an_old_torch(monkeypatch):
    monkeypatch.setattr(torch, "__version__", "2.9.1+cu128")
    with pytest.raises(RuntimeError) as raised, _build.binding_file():
        pass
    assert_advice(str(raised.value), "2.11")


def test_an_old_cpp_library(monkeypatch):
    def refuse(path):
        raise OSError(f"libstdc++.so.6: version `GLIBCXX_3.4.32' not found (required by {path})")

    monkeypatch.setattr(ctypes, "CDLL", refuse)
    with pytest.raises(RuntimeError) as raised:
        _binding._import_binding()
    assert_advice(str(raised.value), "libstdcxx")


def test_no_nvrtc_stops_only_the_gpu(tmp_path):
    code = """
import torch, eachwise as ew
assert ew.foreach.add([torch.ones(1)], 1)[0].item() == 2
try:
    ew._binding.load().compile("", "kernel", 90, False)
except RuntimeError as error:
    print(error)
"""
    assert_advice(run_python(code, EACHWISE_NVRTC=tmp_path / "libnvrtc.so"), "nvidia-cuda-nvrtc")


ASKS_THE_DRIVER = """
#include <cstdio>
#include <exception>
#include "backend.hpp"
#include "settings.hpp"

int main(int count, char** nvrtc_paths) try {
  eachwise::detail::engine::current_settings().nvrtc_paths.assign(nvrtc_paths + 1, nvrtc_paths + count);
  eachwise::detail::engine::supports_gpu(0);
} catch (const std::exception& error) {
  std::puts(error.what());
}
"""


@needs_nvrtc
def test_an_old_driver(tmp_path):
    """PyTorch would stop first, so a small program asks libeachwise itself."""
    native, compiler = _paths.native_folder(), _build.find_compiler()
    flags = ["-std=c++20", f"-I{native}/src", f"-I{native}/include", f"-L{native}"]
    run([*compiler, *flags, "-x", "c++", "-", "-leachwise", "-o", tmp_path / "ask"], input=ASKS_THE_DRIVER)
    environment = {**os.environ, "LD_LIBRARY_PATH": f"{tmp_path}:{native}"}
    others = set(re.findall(r'"(cu[A-Z]\w+)"', (ROOT / "src/gpu/driver.cpp").read_text())) - {"cuDriverGetVersion"}

    def message(version, functions):
        source = f'extern "C" int cuDriverGetVersion(int* version) {{ *version = {version}; return 0; }}\n'
        source += "".join(f'extern "C" int {name}() {{ return 1; }}\n' for name in functions)
        run([*compiler, "-shared", "-fPIC", "-x", "c++", "-", "-o", tmp_path / "libcuda.so.1"], input=source)
        return run([tmp_path / "ask", *_paths.nvrtc_paths()], env=environment)

    assert_advice(message(11080, ()), "530")
    assert_advice(message(12000, others), "530")
    if int(torch.version.cuda.partition(".")[0]) > 12:
        assert_advice(message(12080, others), "supports CUDA")


def test_importing_needs_no_compiler_and_touches_no_cuda(tmp_path):
    code = """
import pathlib, torch
def libraries():
    return {line.split()[-1] for line in pathlib.Path("/proc/self/maps").read_text().splitlines() if ".so" in line}
before = libraries()
import eachwise as ew
assert ew.stats()["launches"] == 0
assert not torch.cuda.is_initialized()
print([path for path in libraries() - before if any(word in path for word in ("cuda", "nvrtc", "libeachwise"))])
"""
    assert run_python(code, CXX="no-such-compiler", EACHWISE_CACHE_DIR=tmp_path / "cache").strip() == "[]"
    assert not (tmp_path / "cache").exists()


def test_a_worker_forked_after_enable_can_use_the_device(device):
    code = f"""
import os, torch, eachwise as ew
ew.enable()
if os.fork() == 0:
    xs = [torch.ones(3, device="{device}")]
    torch._foreach_add_(xs, 1)
    print(xs[0].tolist(), flush=True)
    os._exit(0)
os.wait()
"""
    assert run_python(code).strip() == "[2.0, 2.0, 2.0]"
