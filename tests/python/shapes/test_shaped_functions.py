"""The functions that people fuse, on lists that reach every kernel, and every way through each."""

import functools
import math
import random

import pytest
import torch
import torch.nn.functional as F

import eachwise as ew
from eachwise import _binding
from harness import counting, make, name_of, needs_nvrtc
from shaping import assert_near, check, scattered

DTYPES = [torch.bfloat16, torch.float32]
MATRICES = [(3, 8), (130, 64), (5, 1), (1, 7), (0, 4), (9, 769), (2, 3, 4097), (3, 16384), (70, 33), (600,)]


def matrices(dtype, device, shapes=MATRICES):
    return [make(shape, dtype, device) for shape in shapes]


def last(tensors):
    return [make(each.shape[-1:], each.dtype, each.device) for each in tensors]


def rms_norm(x, weight):
    wide = x.to(torch.promote_types(x.dtype, torch.float32))
    return (wide * torch.rsqrt(wide.pow(2).mean(-1, keepdim=True) + 1e-6) * weight).to(x.dtype)


def with_residual(x, weight):
    x.mul_(2)
    return F.rms_norm(x, x.shape[-1:], weight, 1e-6)


ROWS = {
    "bias_gelu": lambda x, bias: F.gelu(x + bias),
    "rms_norm": rms_norm,
    "written_and_normalized": with_residual,
    "layer_norm": lambda x, weight: F.layer_norm(x, x.shape[-1:], weight, weight) * (1 + weight),
    "copied_and_normalized": lambda x, weight: (x.clone(), x / x.abs().sum(-1, keepdim=True) * weight),
    "softmax": lambda x, bias: torch.softmax(x, -1) + bias * 0,
    "log_softmax": lambda x, bias: (x.log_softmax(-1), x.logsumexp(-1), x.argmax(-1), x.min(-1).indices),
    "statistics": lambda x, weight: (x.amax(-1), (x * weight).norm(dim=-1), x.norm(3, -1, True), (x > 0).sum(-1)),
}


@pytest.mark.parametrize("dtype", DTYPES, ids=name_of)
@pytest.mark.parametrize("name", ROWS)
def test_a_row_is_read_once_and_a_ragged_list_is_one_launch(name, dtype, device):
    xs = matrices(dtype, device)
    assert check(ROWS[name], xs, last(xs)).launches == 1
    xs = [scattered(shape, dtype, device) for shape in MATRICES]
    check(ROWS[name], xs, [scattered(shape[-1:], dtype, device) for shape in MATRICES])


@pytest.mark.parametrize("name", ["rms_norm", "layer_norm", "written_and_normalized", "log_softmax"])
@pytest.mark.parametrize("shape", [(128, 40_001), (2, 100_003)], ids=str)
def test_rows_that_do_not_fit_in_registers(name, shape, device):
    xs = matrices(torch.bfloat16, device, [shape, (3, 5)])
    check(ROWS[name], xs, last(xs))


@pytest.mark.parametrize("name", ["rms_norm", "layer_norm", "written_and_normalized", "log_softmax"])
@pytest.mark.parametrize("dtype", DTYPES, ids=name_of)
def test_rows_that_wait_in_shared_memory(name, dtype, gpu):
    xs = matrices(dtype, gpu, [(128, 40_000), (129, 140_008)])
    check(ROWS[name], xs, last(xs))


def modulated(x, scale, shift):
    return F.layer_norm(x, x.shape[-1:]) * (1 + scale) + shift


@pytest.mark.parametrize("dtype", DTYPES, ids=name_of)
def test_rows_that_take_two_rounds(dtype, device):
    for shapes in ([(37, 768)], [(9, 264), (5, 4096), (3, 1000), (2, 16_392)], [(9, 264), (70, 64), (5, 1001)]):
        xs = matrices(dtype, device, shapes)
        assert check(modulated, xs, last(xs), last(xs)).launches == 1
    xs = matrices(dtype, device, [(3, 16_384), (2, 8200)])
    assert check(ROWS["softmax"], xs, last(xs)).launches == 1


@pytest.mark.parametrize("dtype", [torch.uint8, torch.int16, torch.int32, torch.int64], ids=name_of)
def test_every_misalignment_of_an_input(dtype, device):
    """Each row of odd length starts elsewhere in a vector, and the other input at each of 16 places."""
    xs = matrices(dtype, device, [(16, 67)] * 16)
    others = [make((67 + offset,), dtype, device)[offset:] for offset in range(16)]
    assert check(lambda x, other: (x ^ other, (x & other).amax(-1)), xs, others).launches == 1


COLUMNS = {
    "sums": lambda x: (x.sum(0), x.mean(0, keepdim=True), x.amin(0), x.norm(dim=0)),
    "centred": lambda x: (x - x.mean(0)) / (x.std(0, correction=0) + 1),
    "both_ends": lambda x: x.unsqueeze(-1).unsqueeze(-1).flatten(2).mean((0, 2)),
    "all": lambda x: (x / x.abs().amax(), x.transpose(0, -1).sum(), x.argmin()),
    "factored": lambda x: x * (x * x).mean(-1).unsqueeze(-1).rsqrt() * (x * x).mean(0).rsqrt(),
}


@pytest.mark.parametrize("dtype", DTYPES, ids=name_of)
@pytest.mark.parametrize("name", COLUMNS)
def test_columns_and_both_ends(name, dtype, device):
    shapes = [(3, 8), (1300, 64), (5, 1), (1, 7), (700, 3), (40, 769), (33, 5, 49), (9, 3, 1000), (2, 70_000), (9000,)]
    check(COLUMNS[name], matrices(dtype, device, shapes))
    check(COLUMNS[name], [scattered(shape, dtype, device) for shape in shapes])


def of_every_kind(x):
    wide = x.double()
    return x.sum(0), x.amax(0), x.amin(0), x.norm(dim=0), x.norm(3, dim=0), (x > 0).sum(0), wide.sum(0), wide.amax(0)


def test_as_many_kinds_of_reduction_as_a_launch_takes(device):
    for shape in [(2000, 100), (9000, 40)]:
        check(of_every_kind, matrices(torch.bfloat16, device, [shape]))


@needs_nvrtc
@pytest.mark.parametrize("transposed", [False, True], ids=["columns", "rows"])
def test_that_many_fit_in_shared_memory(transposed):
    x = make((2000, 100), torch.bfloat16, "cpu")
    ((*_, ((_, _, (kernel, *_), source),)),), _ = _binding.load().explain(
        lambda: ew.fuse(of_every_kind)(x.t() if transposed else x)
    )
    assert ("row_team" if transposed else "split_team") in kernel
    assert _binding.load().compile(source, kernel, 90, False).startswith(b"\x7fELF")


def running_statistics(x, mean):
    mean.lerp_(x.mean(0), 0.25)
    return x.amax(0) * 2


@pytest.mark.parametrize("dtype", DTYPES, ids=name_of)
@pytest.mark.parametrize(
    ("shapes", "launches"),
    [([(3, 8)], 1), ([(2000, 100)], 1), ([(500, 4097), (64, 9), (9, 2, 300)], 1), ([(9000, 40), (30, 700)], 2)],
    ids=str,
)
def test_only_long_columns_take_a_second_launch(shapes, launches, dtype, gpu):
    means = matrices(dtype, gpu, [shape[1:] for shape in shapes])
    assert check(running_statistics, matrices(dtype, gpu, shapes), means).launches == launches


def test_longer_columns_compile_nothing(gpu):
    fused = ew.fuse(COLUMNS["sums"])
    fused(make((4, 8), device=gpu))
    with counting() as counted:
        fused(make((50_000, 24), device=gpu))
    assert (counted.launches, counted.compiles + counted.cache_loads) == (2, 0)


@pytest.mark.parametrize("warps", [2, 3, 5, 8, 17, 32])
def test_several_reductions_across_the_warps_of_a_row(warps, device):
    xs = matrices(torch.float32, device, [(5, 16 * 32 * warps), (7, 16 * 32 * 2 - 3), (9, 40)])
    check(ROWS["statistics"], xs, last(xs))


def standardized(x):
    return F.layer_norm(x, x.shape[-1:], eps=0.1)


ROWS_AND_COLUMNS = {
    "both_means": lambda x, _: (x.square().mean(-1), x.square().mean(-2)),
    "weight_and_bias": lambda x, g: (standardized(x) * g, (standardized(x) * g).sum(-2), g.sum(-2), g.norm(dim=-2)),
    "overwritten": lambda x, g: (
        (x * g.mean(-1, keepdim=True)).sum(-2),
        x.neg_(),
        g.sub_(g.mean(-2, keepdim=True)),
    ),
    "all_rows": lambda x, g: (x.softmax(-1) * g).flatten(0, -2).sum(0),
}


@pytest.mark.parametrize("dtype", DTYPES, ids=name_of)
@pytest.mark.parametrize("name", ROWS_AND_COLUMNS)
def test_sums_down_the_columns_of_reduced_rows(name, dtype, device):
    ragged = [(3, 8), (1300, 64), (1, 7), (700, 3), (41, 769), (3, 37, 264), (5, 4097), (2, 16_384)]
    for shapes in (ragged, [(20_011, 72)], [(2, 1100, 1001)], [(3, 20_000), (2000, 2)], [(0, 4), (5, 1), (9, 2, 3)]):
        check(ROWS_AND_COLUMNS[name], matrices(dtype, device, shapes), matrices(dtype, device, shapes))
    check(ROWS_AND_COLUMNS[name], *([scattered(shape, dtype, device) for shape in ragged] for _ in range(2)))


def test_sums_down_the_columns_at_every_misalignment(device):
    for shape, offset in [((3, 35), 0), ((5000, 35), 3), ((2100, 513), 1), ((4, 300, 130), 7), ((700, 256), 5)]:
        x = make((math.prod(shape) + offset,), torch.bfloat16, device)[offset:].view(shape)
        check(ROWS_AND_COLUMNS["both_means"], [x], [x.clone()])
        check(ROWS_AND_COLUMNS["weight_and_bias"], [x], [make(shape, torch.bfloat16, device)])


@pytest.mark.parametrize("name", ["weight_and_bias", "overwritten"])
def test_sums_down_the_columns_of_random_shapes(name, device):
    """Random programs are in float64, whose columns take a pass of their own."""
    draw = random.Random(0)
    for _ in range(25):
        sizes = [[1, 1, 2, 5], [1, 3, 16, 17, 130, 400], [2, 7, 8, 24, 96, 257, 520]]
        shapes = [tuple(map(draw.choice, sizes))[draw.randint(0, 1) :] for _ in range(draw.randint(1, 2))]
        layout = draw.choice([make, functools.partial(scattered, draw=draw)])
        check(ROWS_AND_COLUMNS[name], *([layout(shape, torch.float32, device) for shape in shapes] for _ in range(2)))


def test_a_norm_s_backward_pass_reads_its_inputs_once(gpu):
    x, weight = (make(shape, torch.bfloat16, gpu).requires_grad_() for shape in [(16_384, 1024), (1024,)])
    y = ew.fuse(lambda x, weight: F.layer_norm(x, (1024,), weight, weight))(x, weight)
    with torch.autograd.set_multithreading_enabled(False):
        groups, _ = _binding.load().explain(lambda: torch.autograd.grad(y, (x, weight), x, allow_unused=True))
    assert 3 * x.nbytes < sum(moved for *_, passes in groups for _, moved, *_ in passes) < 3.2 * x.nbytes


def test_reducing_nothing_gives_the_identity(device):
    xs = matrices(torch.float32, device, [(0, 5), (3, 0), (0, 0), (4, 0, 2), (300, 7)])
    check(lambda x: (x.sum(0), x.mean(1), x.all(1), x.logsumexp(0), x.softmax(0), x.norm(dim=1)), xs)


def rotate_half(x):
    first, second = x.chunk(2, dim=-1)
    return torch.cat((-second, first), dim=-1)


def rope_in_place(x, cos, sin):
    a, b = x.chunk(2, -1)
    c, s = cos[..., : a.shape[-1]], sin[..., : a.shape[-1]]
    first, second = a * c - b * s, b * c + a * s
    a.copy_(first)
    x[..., a.shape[-1] :] = second


def rope_in_parts(x, cos, sin):
    half, result = x.size(-1) // 2, torch.empty_like(x)
    result[..., :half] = x[..., :half] * cos[..., :half] - x[..., half:] * sin[..., :half]
    result[..., half:] = x[..., half:] * cos[..., half:] + x[..., :half] * sin[..., half:]
    return result


HALVES = {
    "swiglu": lambda x, cos, sin: F.silu(x.chunk(2, -1)[0]) * x.chunk(2, -1)[1],
    "rope": lambda x, cos, sin: x * cos + rotate_half(x) * sin,
    "rope_in_place": rope_in_place,
    "rope_in_parts": rope_in_parts,
    "interleaved": lambda x, cos, sin: x * cos + torch.stack((-x[..., 1::2], x[..., ::2]), -1).flatten(-2) * sin,
}


@pytest.mark.parametrize("dtype", DTYPES, ids=name_of)
@pytest.mark.parametrize("name", HALVES)
def test_parts_of_a_row_take_one_launch(name, dtype, device):
    shapes = [(2, 3, 5, 128), (1, 2, 9, 6), (7, 1030)]
    angles = [matrices(dtype, device, [shape[-2:] for shape in shapes]) for _ in range(2)]
    assert check(HALVES[name], matrices(dtype, device, shapes), *angles).launches == 1


@pytest.mark.parametrize("dtype", [torch.uint8, torch.float16, torch.float64], ids=name_of)
def test_transposed_operands_and_scales_for_each_channel(dtype, device):
    shapes = [(70, 300), (16, 16), (257, 3), (2, 129)]
    turned = [make(shape[::-1], dtype, device).t() for shape in shapes]
    assert check(lambda a, b: (a + b, b * a), matrices(dtype, device, shapes), turned).launches == 1
    images = matrices(dtype, device, [(2, 5, 7, 7), (3, 16, 8, 8), (1, 3, 33, 2)])
    images += [each.contiguous(memory_format=torch.channels_last) for each in images]
    scales = [make(each.shape[1:2], dtype, device) for each in images]
    assert check(lambda x, scale: x * scale.view(1, -1, 1, 1), images, scales).launches == 1


PARAMETERS = [(8, 3, 7, 7), (8,), (16, 8, 1, 1), (10, 256), (128,), (4, 4, 8)]


def clipped_by_row(p, g):
    dims = tuple(range(1, p.ndim)) or 0
    limit = 0.5 * p.norm(2, dims, True)
    g.mul_((limit / g.norm(2, dims, True)).clamp_max(1))


def centred_blocks(x, _):
    blocks = x.view(-1, 8)
    return (blocks - blocks.amax(1, keepdim=True)).view(x.shape), blocks.amax(1)


@pytest.mark.parametrize("function", [clipped_by_row, centred_blocks], ids=lambda each: each.__name__)
def test_asking_for_shapes_keeps_one_launch(function, device):
    lists = [matrices(torch.float32, device, PARAMETERS) for _ in range(2)]
    assert check(function, *lists).launches == 1


def test_new_shapes_compile_nothing(gpu):
    fused = [ew.fuse(ROWS[name]) for name in ("bias_gelu", "rms_norm", "statistics")]
    for turn, shape in enumerate([(4, 8), (1000, 768), (3, 5, 16385), (1, 1), (9, 1), (2, 3, 4, 5, 6)]):
        with counting() as counted:
            for function in fused:
                function(make(shape, device=gpu), make(shape[-1:], device=gpu))
        assert turn == 0 or counted.compiles + counted.cache_loads == 0


def test_every_run_gives_the_same_bits_and_a_row_its_own(device):
    x = torch.randn(3000, 1000, device=device)
    sums = ew.fuse(lambda x: (x.sum(0), x.sum(1), x.t().sum()))
    first = sums(x)
    for _ in range(3):
        torch.testing.assert_close(sums(x.clone()), first, rtol=0, atol=0)
    assert torch.equal(sums(x[7:9])[1], first[1][7:9])


def test_a_kept_call_follows_its_tensors(device):
    fused = ew.fuse(ROWS["rms_norm"])
    memory, weight = make((200,), device=device), make((6,), device=device)
    for x in (memory[:24].view(4, 6), memory[1:25].view(4, 6), memory[:24].view(6, 4).t(), memory[96:120].view(4, 6)):
        assert_near(fused(x, weight), rms_norm(x.double(), weight.double()))


def test_offsets_past_31_bits(device):
    """Only the memory at the far-apart rows is touched."""
    rows = torch.empty(2**32 + 2**10, dtype=torch.uint8, device=device).as_strided((3, 100), (2**31 + 3, 1), 5)
    values = make((3, 100), torch.uint8, device)
    ew.foreach.copy_([rows], [values])
    assert torch.equal(rows, values)

    @ew.fuse
    def turn(x):
        x[2] += x[1]
        return x.sum(0), x.t() + x.amax(1)

    with counting() as counted:
        results = turn(rows)
    torch.testing.assert_close((results, rows), (turn.__wrapped__(values), values))
    assert counted.fallbacks == {}


def test_more_than_2_to_the_31_rows_and_columns(gpu):
    x = torch.ones(2**31 + 77, 2, dtype=torch.uint8, device=gpu)
    x[-1, 1] = 9
    ew.foreach.add_([x], [torch.tensor([1, 2], dtype=torch.uint8, device=gpu)])
    sums, largest, column = ew.fuse(lambda x: (x.sum(0), x.amax(1), x[:, 1] + 1))(x)
    assert sums.tolist() == [2 * len(x), 3 * len(x) + 8]
    assert [(each[-1].item(), each[:-1].aminmax()) for each in (largest, column)] == [(11, (3, 3)), (12, (4, 4))]
