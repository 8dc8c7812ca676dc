"""Several cards of different generations in one process, on a mock of the driver."""

import os
import re
from pathlib import Path

import pytest

from eachwise import _binding, _build, _paths
from harness import ROOT, needs_nvrtc, run

NATIVE = Path(__file__).parent / "native"


@pytest.fixture(scope="module")
def on_cards(tmp_path_factory):
    folder, native = tmp_path_factory.mktemp("mock"), _paths.native_folder()
    compiler = [*_build.find_compiler(), "-std=c++20", "-pthread"]
    mock = (NATIVE / "mock_cuda.cpp").read_text()
    used = "".join((ROOT / "src/gpu" / name).read_text() for name in ("driver.cpp", "nvrtc.cpp"))
    for name in set(re.findall(r'"((?:cu|nvrtc)[A-Z]\w+)"', used)):
        mock += "" if f" {name}(" in mock else f'extern "C" int {name}() {{ return 0; }}\n'
    run([*compiler, "-shared", "-fPIC", "-x", "c++", "-", "-o", folder / "libcuda.so.1"], input=mock)
    flags = [f"-I{native}/src", f"-I{native}/include", f"-L{native}", f"-L{folder}", "-leachwise", "-l:libcuda.so.1"]
    run([*compiler, NATIVE / "many_cards.cpp", *flags, "-o", folder / "many_cards"])

    def on_cards(*archs, threads=8, nvrtc=("libcuda.so.1",)):
        """What each card gave, which must be the same in all threads."""
        environment = {**os.environ, "LD_LIBRARY_PATH": f"{folder}:{native}", "MOCK_CARDS": " ".join(map(str, archs))}
        command = [folder / "many_cards", tmp_path_factory.mktemp("cache"), len(archs), threads, *nvrtc]
        lines = run(command, env=environment).split("|\n")[:-1]
        assert lines == lines[:1] * threads
        host, *cards = lines[0].split("|")
        assert host == "0"
        return dict(zip(archs, cards, strict=True))

    return on_cards


def test_each_card_gets_launches_that_it_accepts(on_cards):
    """NVRTC 12.8 knows neither sm_103 nor sm_121. The mock refuses the code of its sm_101, a Jetson, on other cards."""
    results = on_cards(90, 70, 75, 80, 86, 89, 100, 103, 120, 121)
    assert {arch: result for arch, result in results.items() if not result.isdigit() or int(result) < 10} == {}


@needs_nvrtc
@pytest.mark.parametrize("arch", [75, 100, 120])
def test_the_kernels_that_a_card_picks_compile_for_it(on_cards, arch):
    """Wide vectors, persistent blocks and lookup tables among them, which the CPU back end never picks."""
    if arch >= 100 and _binding.load().nvrtc_version() < 12080:
        pytest.skip("needs NVRTC 12.8")
    result = on_cards(arch, threads=1, nvrtc=_paths.nvrtc_paths())[arch]
    assert result.isdigit(), result


def test_a_card_of_an_unknown_generation_spoils_no_other(on_cards):
    results = on_cards(90, 130)
    assert results[90].isdigit()
    assert "NVRTC 12.8 cannot compile for sm_130: install" in results[130]


FINDS_BUILT_INS = """
#include <cstdio>
#include <fstream>
#include "gpu/nvrtc.hpp"
#include "settings.hpp"

int main(int, char** arguments) {
  eachwise::detail::engine::current_settings().nvrtc_paths = {arguments[1]};
  eachwise::detail::engine::compile("__global__ void nothing() {}", "nothing", 80);
  std::ifstream maps("/proc/self/maps");
  for (std::string word; maps >> word;) std::puts(word.c_str());
}
"""


@needs_nvrtc
def test_nvrtc_from_a_wheel_needs_no_toolkit(tmp_path):
    """A CUDA build of PyTorch loads NVRTC's built-ins itself, so a small program asks libeachwise."""
    library, native = Path(_paths.nvrtc_paths()[0]), _paths.native_folder()
    if not library.is_absolute():
        pytest.skip("needs NVRTC from a wheel")
    flags = ["-std=c++20", f"-I{native}/src", f"-L{native}", f"-Wl,-rpath,{native}"]
    run(
        [*_build.find_compiler(), *flags, "-x", "c++", "-", "-leachwise", "-o", tmp_path / "ask"], input=FINDS_BUILT_INS
    )
    mapped = run([tmp_path / "ask", library]).split()
    assert {Path(path).parent for path in mapped if "libnvrtc-builtins" in path} == {library.resolve().parent}
