"""float8 and the ops on bits and remainders, over all inputs where those are few."""

import itertools
import math
import operator

import pytest
import torch

import eachwise as ew
from harness import FLOATS, INTEGERS, counting, name_of

FLOAT8 = [torch.float8_e4m3fn, torch.float8_e5m2]


def in_engine(function, *args):
    with counting() as counted:
        result = ew.fuse(function)(*args)
    assert counted.fallbacks == {}
    return result


def assert_same_values(actual, expected):
    """With the signs of zeros."""
    assert actual.dtype == expected.dtype
    actual, expected = actual.cpu().double(), expected.cpu().double()
    torch.testing.assert_close(actual, expected, rtol=0, atol=0, equal_nan=True)
    assert torch.equal(actual.signbit() | actual.isnan(), expected.signbit() | expected.isnan())


def all_of(dtype, device):
    bits = {1: torch.uint8, 2: torch.int16}[dtype.itemsize]
    return torch.arange(2 ** (8 * dtype.itemsize), device=device).to(bits).view(dtype)


@pytest.mark.parametrize("dtype", FLOAT8, ids=name_of)
def test_every_float8_widens(dtype, device):
    x = all_of(dtype, device)
    for actual, wide in zip(in_engine(lambda x: [x.to(each) for each in FLOATS], x), FLOATS, strict=True):
        assert_same_values(actual, x.to(wide))
    assert torch.equal(ew.foreach.clone([x])[0].view(torch.uint8), x.view(torch.uint8))


@pytest.mark.parametrize("dtype", FLOAT8, ids=name_of)
@pytest.mark.parametrize("source", [torch.float16, torch.bfloat16, *FLOAT8], ids=name_of)
def test_every_short_float_narrows(source, dtype, device):
    x = all_of(source, device)
    assert_same_values(in_engine(lambda x: x.to(dtype).float(), x), x.to(dtype).float())
    target = torch.empty_like(x, dtype=dtype)
    ew.foreach.copy_([target], [x])
    assert_same_values(target, x.to(dtype))


@pytest.mark.parametrize("dtype", FLOAT8, ids=name_of)
def test_every_float32_narrows(dtype, device):
    """On the CPU, with only those low halves that decide a tie."""
    highs = torch.arange(-(2**15), 2**15, dtype=torch.int32, device=device)[:, None] << 16
    lows = torch.tensor([0, 1, 2**15, 2**16 - 1]) if device == "cpu" else torch.arange(2**16)
    for some in lows.to(device, torch.int32).split(2**12):
        x = (highs + some).view(torch.float32)
        actual, expected = in_engine(lambda x: x.to(dtype), x), x.to(dtype)
        assert ((actual.view(torch.uint8) == expected.view(torch.uint8)) | (actual.isnan() & expected.isnan())).all()


@pytest.mark.parametrize("dtype", FLOAT8, ids=name_of)
def test_other_sources_narrow_as_in_pytorch(dtype, device):
    ties = all_of(torch.bfloat16, device).double()
    for x in (ties * (1 + 2**-40), torch.arange(-600, 600, device=device), torch.tensor([True, False], device=device)):
        assert_same_values(in_engine(lambda x: x.to(dtype), x), x.to(dtype))


def on_integers(a, b):
    divisor = torch.where(b == 0, 1, b)
    quotients = a // divisor, torch.div(a, divisor, rounding_mode="trunc"), a % divisor, a.fmod(divisor)
    return *quotients, a << b, a >> b, a & b, a | b, a ^ b, ~a, a.sgn(), a % 7, 100 // divisor, a >> 3, 1 << b


@pytest.mark.parametrize("dtype", INTEGERS, ids=name_of)
def test_integer_pairs(dtype, device):
    least, most = torch.iinfo(dtype).min, torch.iinfo(dtype).max
    x = torch.cat([torch.arange(-128, 128), torch.tensor([least + 1, most, most // 3, least // 2])]).to(dtype)
    results = in_engine(on_integers, x.to(device)[:, None], x.to(device))
    torch.testing.assert_close(results, on_integers(x[:, None], x), check_device=False)


def test_the_least_integer_over_minus_one_wraps(device):
    x = torch.tensor([-(2**63)], device=device)
    assert [each.item() for each in in_engine(lambda x: (x // -1, x % -1), x)] == [-(2**63), 0]


@pytest.mark.parametrize("function", [operator.floordiv, operator.mod])
def test_an_integer_over_zero_raises_on_the_cpu(function):
    with pytest.raises(RuntimeError, match="ZeroDivisionError"):
        ew.fuse(lambda a, b: function(a, b))(torch.tensor([1, 2]), torch.tensor([1, 0]))


@pytest.mark.parametrize("dtype", FLOATS, ids=name_of)
def test_special_floats(dtype, device):
    sizes = [0, 0.1, 1, 2.5, 7, 1000, torch.finfo(dtype).tiny, math.inf]
    pairs = itertools.product([*sizes, *(-float(size) for size in sizes), math.nan], repeat=2)
    a, b = torch.tensor(list(pairs), dtype=dtype, device=device).unbind(1)

    def exact(a, b):
        return a.copysign(b), a.nan_to_num(), a.nan_to_num(1, 2, 3), a.sgn() + 0

    def rounded(a, b):
        return a.atan2(b), a.hypot(b), a.exp2(), a % b, a.fmod(b), a // b

    for each in zip(in_engine(exact, a, b), exact(a, b), strict=True):
        assert_same_values(*each)
    wanted = [each.to(dtype) for each in rounded(a.double(), b.double())]
    torch.testing.assert_close(list(in_engine(rounded, a, b)), wanted, equal_nan=True)


def test_a_view_as_another_dtype_reads_and_writes_the_bits(device):
    def function(x):
        x.view(torch.int16).bitwise_and_(~3)
        return (x * 2).view(torch.int16) >> 7, (x.float().view(torch.int32) & 0x7F800000).view(torch.float32)

    x = torch.randn(1000, device=device).bfloat16()
    plain = x.clone()
    torch.testing.assert_close((in_engine(function, x), x), (function(plain), plain), rtol=0, atol=0)
