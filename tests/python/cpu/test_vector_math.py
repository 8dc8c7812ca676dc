"""The vector loops' errors, which are those of docs/numerics.md, with each instruction set that this processor has."""

import math
import platform
import sys
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F

import eachwise as ew
from harness import HALVES, ROOT, name_of, python_environment, run

ULPS = {
    0: "abs ceil floor frac neg reciprocal round sign sqrt trunc",
    1: "expm1 log log1p log2",
    2: "acos asin atan cos cosh erf exp exp2 log10 rsqrt sin tanh",
    3: "sinh",
    4: "erfc sigmoid tan",
    6: "lgamma",
    8: "gelu",
}
FUNCTIONS = {name: ulps for ulps, names in ULPS.items() for name in names.split()}


def computed(name, x):
    return ew.fuse(lambda x: F.gelu(x) if name == "gelu" else getattr(torch, name)(x))(x)


def exact(name, x):
    x = x.double()
    if name == "gelu":
        return torch.where(x < -40, 0, x * torch.erfc(-x / math.sqrt(2)) / 2)
    return getattr(torch, name)(x)


def ulps_between(actual, wanted):
    def ordered(x):
        bits = x.view({2: torch.int16, 4: torch.int32}[x.itemsize]).long()
        return torch.where(bits < 0, -(2 ** (8 * x.itemsize - 1)) - bits, bits)

    distance = (ordered(actual) - ordered(wanted)).abs()
    return torch.where(actual.isnan() | wanted.isnan(), (actual.isnan() != wanted.isnan()) * 2**32, distance)


@pytest.mark.parametrize("dtype", HALVES, ids=name_of)
def test_every_16_bit_input(dtype):
    x = torch.arange(2**16).to(torch.int16).view(dtype)
    for name, ulps in FUNCTIONS.items():
        assert ulps_between(computed(name, x), exact(name, x).to(dtype)).max() <= min(ulps, 1), name


def test_floats():
    bits = torch.randint(-(2**31), 2**31, (200_000,)).to(torch.int32).view(torch.float32)
    edges = torch.tensor([0, math.inf, 1, 2, 88.6, 89.4, 103.9, 3e38, 1e-45])
    x = torch.cat([bits, edges, -edges, *(torch.empty(100_000).uniform_(-size, size) for size in (1, 16, 110))])
    for name, ulps in FUNCTIONS.items():
        actual, wanted = computed(name, x), exact(name, x).float()
        allowed = ulps + 2 * x.clamp(-15, 0).nan_to_num() ** 2 * (name == "gelu")
        is_excused = (name == "lgamma") & (x > -10.001) & (x < -2.264) & ((actual - wanted).abs() <= 2**-18)
        assert x[(ulps_between(actual, wanted) > allowed) & ~is_excused][:5].tolist() == [], name


def test_doubles():
    sizes = torch.tensor([0, 1e-320, 1e-300, 26.5, 709.5, 710.4, 1e308, math.inf, math.nan], dtype=torch.float64)
    x = torch.cat([torch.linspace(-30, 30, 3001, dtype=torch.float64) + 0.001, sizes, -sizes])
    for name in FUNCTIONS.keys() - {"gelu", "cosh", "sinh"}:
        torch.testing.assert_close(computed(name, x), exact(name, x), rtol=1e-11, atol=1e-305, equal_nan=True, msg=name)
    for name in ("cosh", "sinh"):  # PyTorch's own overflow early
        wanted = [getattr(math, name)(each) for each in (0.5, -709.5, 710.4)]
        assert computed(name, x.new_tensor([0.5, -709.5, 710.4])).tolist() == pytest.approx(wanted, rel=1e-14)


def test_functions_of_two_floats():
    a, b = (torch.randint(-(2**31), 2**31, (100_000,)).to(torch.int32).view(torch.float32) for _ in range(2))
    a, b = torch.cat([a, torch.rand(100_000) * 4 - 1]), torch.cat([b, (torch.randn(100_000) * 40).round() / 2])
    for function, ulps in ((torch.pow, 4), (torch.atan2, 3), (torch.hypot, 3)):
        actual = ew.fuse(lambda a, b: function(a, b))(a, b)  # noqa: B023
        assert ulps_between(actual, function(a.double(), b.double()).float()).max() <= ulps, function


@pytest.mark.parametrize("name", ["avx2", "portable"])
def test_the_other_instruction_sets(name):
    if platform.machine() != "x86_64" or (name == "avx2" and " avx2" not in Path("/proc/cpuinfo").read_text()):
        pytest.skip("this processor lacks it")
    files = [__file__, ROOT / "tests/python/fuse/test_bits_and_remainders.py"]
    command = [
        sys.executable,
        "-m",
        "pytest",
        "-q",
        "-p",
        "no:cacheprovider",
        "-k",
        "not cuda and not other_instruction",
    ]
    assert " passed" in run([*command, *files], env=python_environment(EACHWISE_CPU=name), cwd=ROOT)
