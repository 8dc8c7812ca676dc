"""norm, max and powsum, against float64."""

import math

import pytest
import torch

import eachwise as ew
from harness import COMPLEX, DTYPES, FLOATS, counting, make, make_list, name_of
from reference import assert_same, check_call

SHAPES = [(1,), (), (5, 3), (1031,), (70_001,)]
ORDERS = [0, 1, 2, 3, 0.5, -1, -2, math.inf, -math.inf]


def precise(x):
    return x.to(torch.complex128 if x.is_complex() else torch.float64)


def exact_sum(x):
    return torch.tensor(math.fsum(x.flatten().tolist()), dtype=torch.float64, device=x.device)


def exact_norm(x, order):
    if order in (0, math.inf, -math.inf):
        return torch.linalg.vector_norm(precise(x), order)
    return exact_sum(precise(x).abs() ** order) ** (1 / order)


@pytest.mark.parametrize("dtype", [*FLOATS, *COMPLEX], ids=name_of)
@pytest.mark.parametrize("order", ORDERS)
def test_norm(order, dtype, device, foreach):
    xs = make_list(dtype, device, SHAPES)
    with counting() as counted:
        norms = foreach.norm(xs, order)
    assert_same(norms, [exact_norm(x, order).to(dtype.to_real()) for x in xs], ulps=16)
    assert (counted.launches <= 2, counted.fallbacks) == (True, {})


@pytest.mark.parametrize("dtype", [*FLOATS, torch.complex64], ids=name_of)
@pytest.mark.parametrize("order", [0, 1, 2, 3, -1])
def test_powsum(order, dtype, device, foreach):
    xs = make_list(dtype, device, [*SHAPES, (0,)])
    xs[2][0] = 0
    assert_same(foreach.powsum(xs, order), [exact_sum(precise(x).abs() ** order).to(dtype.to_real()) for x in xs], 8)


@pytest.mark.parametrize("dtype", DTYPES, ids=name_of)
def test_max(dtype, device, foreach):
    with counting() as counted:
        check_call(foreach.max, "max", make_list(dtype, device, SHAPES))
    assert not counted.fallbacks


@pytest.mark.parametrize("result", [torch.float16, torch.float32, torch.float64, torch.complex64], ids=name_of)
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32, torch.complex64], ids=name_of)
def test_norm_in_another_dtype(dtype, result, device, foreach):
    check_call(foreach.norm, "norm", make_list(dtype, device), 2, dtype=result, ulps=8)


@pytest.mark.parametrize("dtype", [torch.float16, torch.float32, torch.float64], ids=name_of)
def test_max_has_no_false_identity(dtype, device, foreach):
    xs = [torch.full((n,), value, dtype=dtype, device=device) for n, value in [(1, -5), (65_537, -1), (3, -math.inf)]]
    assert torch.stack(foreach.max(xs)).tolist() == [-5, -1, -math.inf]


def test_max_of_extreme_integers(device):
    values = [[-(2**63)], [2**63 - 2, 2**63 - 1, 0], [2**53, 2**53 + 1]]
    assert [m.item() for m in ew.foreach.max([torch.tensor(v, device=device) for v in values])] == [*map(max, values)]


@pytest.mark.parametrize(
    ("dtype", "unit"),
    [
        *((torch.float32, unit) for unit in (1e30, 1e-30, 6e37, 2.0**-149)),
        *((torch.bfloat16, unit) for unit in (2.0**100, 2.0**-100)),
        *((torch.float64, unit) for unit in (1e300, 1e-300)),
        (torch.float16, 2.0**13),
        (torch.complex64, 1e30),
        (torch.complex64, 1e-30),
    ],
    ids=name_of,
)
@pytest.mark.parametrize("order", [2, 3, -2])
def test_norm_neither_overflows_nor_underflows(dtype, unit, order, device, foreach):
    pair = torch.tensor([3 * unit, 4 * unit], dtype=dtype, device=device)
    far_apart = torch.zeros(200_000, dtype=dtype, device=device)
    far_apart[[5, -5]] = pair
    wanted = torch.tensor((3**order + 4**order) ** (1 / order) * unit, dtype=dtype.to_real(), device=device)
    assert_same(foreach.norm([pair, far_apart], order), [wanted, wanted * (order > 0)], ulps=4)


def test_norm_of_many_values_whose_squares_only_overflow_together(device):
    for value in (1e18, 1e-22):
        (norm,) = ew.foreach.norm([torch.full((1_000_000,), value, device=device)])
        assert norm.item() == pytest.approx(1000 * value, rel=1e-6, abs=0)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32], ids=name_of)
@pytest.mark.parametrize("order", [1, 2, 3, -1, math.inf, -math.inf])
def test_nan_and_infinity_reach_the_norm(order, dtype, device, foreach):
    xs = [torch.tensor(values, dtype=dtype, device=device) for values in ([1, math.nan, 3], [math.inf, math.nan])]
    for special in (math.nan, math.inf, -math.inf, 0):
        for position in (0, 40_000, -1):
            xs.append(torch.ones(70_001, dtype=dtype, device=device))
            xs[-1][position] = special
    assert_same(foreach.norm(xs, order), [torch.linalg.vector_norm(x.double(), order).to(dtype) for x in xs], ulps=16)
    check_call(foreach.max, "max", xs)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32], ids=name_of)
def test_clamp_with_nan_and_crossed_bounds(dtype, device, foreach):
    def clamp(values, low, high):
        return foreach.clamp_max(foreach.clamp_min([torch.tensor(values, dtype=dtype, device=device)], low), high)[0]

    assert clamp([math.nan], 0, 1).isnan().all()
    assert clamp([0.5, 2], math.nan, 1).isnan().all()
    assert clamp([0.5, 2], 0, math.nan).isnan().all()
    assert clamp([-5, 0.5, 5], 2, 1).tolist() == [1, 1, 1]


def test_long_sums_stay_accurate(device):
    x = torch.full((2**24 + 1000,), 0.1, device=device)
    assert ew.foreach.norm([x], 1)[0].item() == pytest.approx(x[0].item() * x.numel(), rel=2e-6)
    assert ew.foreach.norm([x], 0, torch.float64)[0].item() == x.numel()


def test_every_run_gives_the_same_bits(device):
    xs = make_list(device=device, shapes=[(1_000_003,), (17,), (300_000,)])
    first = ew.foreach.norm(xs)
    for _ in range(10):
        assert_same(ew.foreach.norm(xs), first)


def test_results_can_be_written_one_by_one(device):
    norms = ew.foreach.norm([torch.ones(4, device=device)] * 3)
    norms[1].zero_()
    assert [(norm.item(), norm._version) for norm in norms] == [(2, 0), (0, 1), (2, 0)]


def test_strided_items(device, foreach):
    x = make((6, 8), device=device)
    check_call(foreach.norm, "norm", [x[:, ::2], x, x.t(), x[0].expand(3, 8)], ulps=4)
    check_call(foreach.max, "max", [x[:, ::2], x, x.t(), x[0].expand(3, 8)])


def test_powsum_rounds_to_a_narrower_dtype_first(device, foreach):
    x = torch.tensor([1.003], device=device)  # 1 in bfloat16, though its square rounds to more
    assert foreach.powsum([x], 2, dtype=torch.bfloat16)[0].item() == x.bfloat16().double().square().item() == 1
