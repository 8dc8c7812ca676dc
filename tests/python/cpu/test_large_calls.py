"""What only large calls on the CPU do: threads, compiled loops and tables. None of them changes a bit."""

import contextlib
import subprocess
import sys

import pytest
import torch
import torch.nn.functional as F

import eachwise as ew
from eachwise import _host_loops
from harness import HALVES, make, name_of, python_environment

LARGE = 2**21 + 77


@contextlib.contextmanager
def threads(count):
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)


def assert_identical(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=0, atol=0, equal_nan=True)


def test_sums_are_the_same_for_any_number_of_threads():
    xs = [torch.randn(shape) for shape in [(700, 1100), (3, 5), (40_000, 20), (1, 300_001)]]
    whole, along = ew.fuse(lambda x: (x.sum(), x.norm())), ew.fuse(lambda x: (x.sum(0), x.sum(1), x.norm(dim=1)))
    found = []
    for count in (1, 2, 7):
        with threads(count):
            found.append((whole(xs), along(xs)))
    assert_identical(found[1:], found[:1] * 2)


def test_sums_are_the_same_at_any_address():
    x, memory = torch.randn(100_003), torch.empty(100_100)
    sums = [ew.fuse(lambda x: x.sum())(memory[at : at + len(x)].copy_(x)) for at in (0, 1, 16, 32)]
    assert_identical(sums, sums[:1] * 4)


def test_long_columns_are_added_accurately():
    x = torch.full((300_000, 16), 0.1)
    torch.testing.assert_close(ew.fuse(lambda x: x.sum(0))(x).double(), x.double().sum(0), rtol=2e-6, atol=0)


def test_a_tile_is_added_accurately():
    x = torch.full((2**20 + 256,), 0.1)
    found, wanted = ew.fuse(lambda x: (x.sum(), x.norm()))(x), (x.double().sum(), x.double().norm())
    torch.testing.assert_close(found, wanted, rtol=1e-6, atol=0, check_dtype=False)


def test_results_that_exceed_the_caches():
    """With items that are written in place, or are not aligned."""
    xs = [torch.arange(size, dtype=torch.int32) for size in (2**26 + 77, 1000, 64, 3)]
    assert all(map(torch.equal, ew.foreach.mul(xs, 3), (x * 3 for x in xs)))
    memory = torch.zeros(2**26 + 1200, dtype=torch.int32)
    targets = [memory[:-1123], xs[1], memory[-65:-1], memory[-70:-67]]
    ew.foreach.copy_(targets, xs)
    assert all(map(torch.equal, targets, xs))
    assert memory.sum() == sum(x.sum() for x in xs) - xs[1].sum()


def mixed(x, y, rate):
    x.mul_(rate).add_(torch.where(y > 0, y.sqrt(), y * y - 1))
    codes = (y.float().view(torch.int32) >> 20 & 0x7F).to(torch.int8)
    return x / y + F.gelu(x * 0.5) * y, codes, (x < y) & (y != 1), (y * 9).to(torch.float8_e4m3fn).float()


def swapped(x, y, rate):
    old = x.clone()
    x.copy_(y * rate + 1)
    y.copy_(old - y * 2)
    return ()


@pytest.mark.parametrize(
    ("function", "dtype"), [(mixed, torch.bfloat16), (mixed, torch.float32), (swapped, torch.float64)]
)
def test_compiled_loops_give_the_steps_bits(function, dtype):
    x, y = make((LARGE,), dtype), make((LARGE,), dtype)
    twins, fused, loads = (x.clone(), y.clone()), ew.fuse(function), _host_loops.load.cache_info()
    pieces = [fused(*each, 0.3) for each in zip(*(twin.chunk(3) for twin in twins), strict=True)]
    assert _host_loops.load.cache_info() == loads
    whole = fused(x, y, 0.3)
    assert _host_loops.load.cache_info() != loads
    assert_identical((*whole, x, y), (*map(torch.cat, zip(*pieces, strict=True)), *twins))


def test_without_a_compiler_a_large_call_warns_and_is_right(monkeypatch, tmp_path):
    x = make((LARGE,))
    ew.foreach.neg([x[:1]])
    monkeypatch.setenv("CXX", "no-such-compiler")
    monkeypatch.setenv("EACHWISE_CACHE_DIR", str(tmp_path))
    with pytest.warns(UserWarning, match="no-such-compiler"):
        assert_identical(ew.fuse(lambda x: (x * x - x).abs() / x)(x), (x * x - x).abs() / x)


@pytest.mark.parametrize("dtype", HALVES, ids=name_of)
def test_a_table_gives_the_function_s_bits(dtype):
    every, fused = torch.arange(2**16).to(torch.int16).view(dtype), ew.fuse(lambda x, shift: torch.tanh(x + shift))
    for shift in (0.25, -1.5):
        assert_identical(
            fused([every.repeat(9)[1:], every[:5]], shift), [fused(every, shift).repeat(9)[1:], fused(every[:5], shift)]
        )


def test_an_unknown_instruction_set_is_refused():
    command = [sys.executable, "-c", "import torch, eachwise; eachwise.foreach.neg([torch.ones(1)])"]
    done = subprocess.run(
        command, env=python_environment(EACHWISE_CPU="mmx"), capture_output=True, text=True, check=False
    )
    assert "EACHWISE_CPU is 'mmx', and on this processor must be one of" in done.stderr
