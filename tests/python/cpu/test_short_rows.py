"""The CPU takes several short rows in one block. No row may feel its neighbours, or where a block or a task ends."""

import random

import pytest
import torch
import torch.nn.functional as F

import eachwise as ew
from eachwise import _host_loops
from shaping import check, scattered

LENGTHS = [2, 3, 7, 8, 15, 16, 17, 63, 64, 65, 72, 128, 129, 170, 171, 255, 256, 257]


def statistics(x, weight, scale):
    scaled = x * weight * scale
    return (
        scaled.softmax(-1),
        F.rms_norm(x + weight, weight.shape, weight, eps=1e-5),
        (scaled - scaled.amin(-1, keepdim=True)).sum(-1),
        x.norm(dim=-1),
        x.norm(3, dim=-1),
        x.argmax(-1),
        (x > 0).sum(-1),
    )


@pytest.mark.parametrize("length", LENGTHS)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
def test_rows_in_any_layout(length, dtype):
    draw = random.Random(length)
    shapes = [(1, length), (17, length), (20_000 // length, length), (5, 3_000 // length, length)]
    xs = [scattered(shape, dtype, draw=draw) for shape in shapes] + [torch.randn(s, dtype=dtype) for s in shapes]
    weights = [scattered((length,), dtype, draw=draw) for _ in xs]
    check(statistics, xs, weights, [scattered((*x.shape[:-1], 1), dtype, draw=draw) for x in xs])


def test_rows_of_several_axes_that_are_written_in_place():
    def centred(x, running):
        running.lerp_(x.amax((0, 2), keepdim=True), 0.25)
        x.sub_(x.mean((0, 2), keepdim=True) * running)

    draw = random.Random(0)
    shapes = [(3, 700, 5), (2, 40, 64), (4, 300, 64), (7, 1, 9), (2, 1200, 2)] * 3
    check(centred, [scattered(s, draw=draw) for s in shapes], [scattered((1, s[1], 1), draw=draw) for s in shapes])


@pytest.mark.parametrize("length", LENGTHS)
def test_special_values_stay_in_their_rows(length):
    x = torch.randint(-9, -1, (6 * length, length)).float()
    for which, value in enumerate([torch.nan, torch.inf, -torch.inf]):
        x.view(length, 6, length)[:, 2 * which].fill_diagonal_(value)
    found = ew.fuse(lambda x: (x.sum(-1), x.amax(-1), (-x).amin(-1)))(x)
    torch.testing.assert_close(found, (x.sum(-1), x.amax(-1), (-x).amin(-1)), rtol=0, atol=0, equal_nan=True)


def test_a_row_has_the_same_bits_alone_and_in_compiled_loops():
    xs = [torch.randn(2**21 // length + 3, length) for length in (5, 64, 200)]
    fused = ew.fuse(lambda x: (x * 3 - x.mean(-1, keepdim=True)) / (x * x).sum(-1, keepdim=True))
    loads = _host_loops.load.cache_info()
    pieces = [torch.cat([fused(piece) for piece in x.tensor_split([1, 5, 40, len(x) // 2])]) for x in xs]
    assert _host_loops.load.cache_info() == loads
    wholes = fused(xs)
    assert _host_loops.load.cache_info() != loads
    assert all(map(torch.equal, wholes, pieces))
