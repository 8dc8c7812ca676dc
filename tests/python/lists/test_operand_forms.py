"""Each operation with each form of operand and each dtype, in place and out."""

import itertools
import math

import pytest
import torch

import eachwise as ew
from harness import COMPLEX, DTYPES, FLOATS, HALVES, RAGGED, counting, make, make_list, name_of
from reference import assert_same, check_call, loop

BINARY = ["add", "sub", "mul", "div", "maximum", "minimum", "clamp_min", "clamp_max", "pow"]
UNARY = """abs acos asin atan ceil cos cosh erf erfc exp expm1 floor frac lgamma log log10 log1p log2 neg reciprocal
    round rsqrt sigmoid sign sin sinh sqrt tan tanh trunc""".split()
SPECIAL = [0.0, -0.0, 1.0, -1.0, 0.5, -0.5, 1.5, 2.5, -2.5, 1e-40, 6e-8, 100.0, 6e4, math.inf, -math.inf, math.nan]


def number(dtype, i=0):
    """Of the dtype's own kind. No float holds the fractions exactly."""
    if dtype == torch.bool:
        return i % 2 == 0
    return complex(0.3 + i, -0.7) if dtype.is_complex else 0.3 + 0.1 * i if dtype.is_floating_point else 2 + i


def operand(form, dtype, device):
    numbers = [number(dtype, i) for i in range(len(RAGGED))]
    return {
        "list": lambda: make_list(dtype, device),
        "scalar": lambda: numbers[0],
        "scalar_list": lambda: numbers,
        "tensor": lambda: make((), dtype, device),
        "cpu_tensor": lambda: make((), dtype),
        "list_of_0d": lambda: [make((), dtype, device) for _ in RAGGED],
        "tensor_of_scalars": lambda: torch.tensor(numbers, dtype=torch.float64 if dtype in FLOATS else dtype),
    }[form]()


def check_both(foreach, name, *args, **options):
    with counting() as counted:
        for form in (name, name + "_"):
            check_call(getattr(foreach, form), form, *args, **options)
    return counted


@pytest.mark.parametrize("dtype", DTYPES, ids=name_of)
@pytest.mark.parametrize("name", BINARY)
def test_binary(name, dtype, device, foreach):
    forms = ["list", "scalar", "scalar_list", "list_of_0d"]
    forms += ["tensor", "cpu_tensor"] if name in ("add", "mul", "div") else []
    ulps = 16 if name == "pow" else 4 if dtype in COMPLEX else 1 if name == "div" else 0
    for form in forms:
        other = operand(form, dtype, device)
        counted = check_both(foreach, name, make_list(dtype, device), other, ulps=ulps)
        assert not counted.fallbacks or (name == "pow" and dtype in COMPLEX), form


@pytest.mark.parametrize("dtype", DTYPES, ids=name_of)
@pytest.mark.parametrize("name", ["add", "sub"])
def test_alpha(name, dtype, device, foreach):
    for form in ["list", "tensor"] if name == "add" else ["list"]:
        for alpha in (1, -2, number(dtype)):
            xs, other = make_list(dtype, device), operand(form, dtype, device)
            assert not check_both(foreach, name, xs, other, alpha=alpha, ulps=2, scale=8).fallbacks


@pytest.mark.parametrize("dtype", DTYPES, ids=name_of)
@pytest.mark.parametrize("name", ["addcmul", "addcdiv"])
def test_pointwise(name, dtype, device, foreach):
    for form in [None, "scalar", "scalar_list", "tensor_of_scalars"]:
        args = [make_list(dtype, device) for _ in range(3)] + ([operand(form, dtype, device)] if form else [])
        assert not check_both(foreach, name, *args, ulps=4, scale=16).fallbacks


@pytest.mark.parametrize("form", ["tensor", "list_of_0d"])
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32], ids=name_of)
def test_a_tensor_stands_for_a_number(form, dtype, device):
    args = [make_list(dtype, device) for _ in range(3)]
    assert not check_both(ew.foreach, "addcmul", *args, operand(form, dtype, device), ulps=4, scale=64).fallbacks


@pytest.mark.parametrize("dtype", DTYPES, ids=name_of)
def test_lerp(dtype, device, foreach):
    for form in ["list", "scalar", "scalar_list", "list_of_0d"]:
        xs, ys = make_list(dtype, device), make_list(dtype, device)
        assert not check_both(foreach, "lerp", xs, ys, operand(form, dtype, device), ulps=4, scale=32).fallbacks


@pytest.mark.parametrize("dtype", FLOATS, ids=name_of)
def test_lerp_is_exact_at_both_ends(dtype, device):
    xs, ys = make_list(dtype, device), make_list(dtype, device)
    assert_same(ew.foreach.lerp(xs, ys, 0.0), xs)
    assert_same(ew.foreach.lerp(xs, ys, 1.0), ys)


@pytest.mark.parametrize("dtype", DTYPES, ids=name_of)
def test_sqrt_zero_and_clone(dtype, device):
    xs = make_list(dtype, device)
    with counting() as counted:
        check_both(ew.foreach, "sqrt", xs, ulps=2)
        check_call(ew.foreach.zero_, "zero_", xs)
        copies = check_call(ew.foreach.clone, "clone", xs)
    assert not counted.fallbacks
    assert copies[0].data_ptr() != xs[0].data_ptr()


@pytest.mark.filterwarnings("ignore:Casting complex")
@pytest.mark.parametrize("source", DTYPES, ids=name_of)
@pytest.mark.parametrize("target", DTYPES, ids=name_of)
def test_copy_converts(target, source, device):
    sources = make_list(source, device)
    if target == torch.uint8 and source != torch.bool:  # a negative float has no defined conversion
        sources = [x.abs().to(source) for x in sources]
    with counting() as counted:
        check_call(ew.foreach.copy_, "copy_", make_list(target, device), sources)
    assert not counted.fallbacks


@pytest.mark.parametrize("dtype", HALVES, ids=name_of)
def test_copy_keeps_every_bit_pattern(dtype, device):
    bits = torch.arange(-(2**15), 2**15, device=device).short()
    target = torch.empty_like(bits)
    ew.foreach.copy_([target.view(dtype)], [bits.view(dtype)])
    assert torch.equal(target, bits)


PROMOTED = [torch.bool, torch.uint8, torch.int32, torch.float16, torch.bfloat16, torch.float64, torch.complex64]


@pytest.mark.parametrize(("left", "right"), list(itertools.permutations(PROMOTED, 2)), ids=name_of)
@pytest.mark.filterwarnings("ignore:ComplexHalf")
def test_promotion(left, right, device):
    xs = make_list(left, device)
    for form in ["list", "tensor", "scalar"]:
        check_both(ew.foreach, "add", xs, operand(form, right, device), ulps=1, scale=4)


def test_0d_items_promote_as_0d_tensors(device):
    xs = [make((), torch.bfloat16, device), make((3,), torch.bfloat16, device), make((), torch.float64, device)]
    ys = [make((), torch.float32, device), make((), torch.float32, device), make((3,), torch.float32, device)]
    results = check_call(ew.foreach.mul, "mul", xs, ys, ulps=1)
    assert [result.dtype for result in results] == [torch.float32, torch.bfloat16, torch.float32]


def test_the_default_dtype_is_read_at_each_call(device):
    xs = make_list(torch.int32, device)
    try:
        for default in (torch.float32, torch.float64, torch.float32):
            torch.set_default_dtype(default)
            assert check_call(ew.foreach.add, "add", xs, 0.1)[0].dtype == default
    finally:
        torch.set_default_dtype(torch.float32)


@pytest.mark.parametrize("dtype", [torch.uint8, torch.int8, torch.int64, torch.float32], ids=name_of)
@pytest.mark.parametrize("name", ["add", "mul", "clamp_min"])
def test_numbers_beyond_the_dtype(name, dtype, device):
    for value in (-1, 300, 2**31, 2**53 + 1, -(2**63), 1e39, math.inf):
        check_both(ew.foreach, name, make_list(dtype, device), value)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32, torch.float64], ids=name_of)
@pytest.mark.parametrize("name", UNARY)
def test_unary_on_special_values(name, dtype, device):
    xs = [torch.tensor(SPECIAL, dtype=dtype, device=device), make((100,), dtype, device)]
    with counting() as counted:
        results = getattr(ew.foreach, name)(xs)
    wanted = [getattr(torch, name)(x.double()).to(dtype) for x in xs]
    # lgamma has zeros among the negative numbers, near which only its absolute error is small.
    assert_same(results, wanted, ulps=6, scale=4 if name == "lgamma" else 0)
    assert not counted.fallbacks


@pytest.mark.parametrize("dtype", [torch.float16, torch.float32], ids=name_of)
@pytest.mark.parametrize("name", BINARY)
def test_binary_on_special_values(name, dtype, device):
    x, y = torch.cartesian_prod(*[torch.tensor(SPECIAL, dtype=dtype, device=device)] * 2).t().contiguous()
    wanted = [result.to(dtype) for result in loop(name, [x.double(), y.double()], [y.double(), x.double()])]
    assert_same(getattr(ew.foreach, name)([x, y], [y, x]), wanted, ulps=4 if name == "pow" else 0)


@pytest.mark.parametrize("exponent", [0, 1, 2, 3, 0.5, -0.5, -1, -2, -3, 2.5])
def test_pow_of_special_values(exponent, device):
    check_both(ew.foreach, "pow", [torch.tensor(SPECIAL, device=device)] * 2, exponent, ulps=4)


@pytest.mark.parametrize("dtype", [torch.int32, torch.bfloat16, torch.float32], ids=name_of)
def test_a_number_to_the_power_of_a_list(dtype, device, foreach):
    for base in (1, 2, 0.3):
        check_call(foreach.pow, "pow", base, make_list(dtype, device), ulps=16)


@pytest.mark.parametrize("dtype", HALVES, ids=name_of)
@pytest.mark.parametrize("name", ["add", "sub", "mul", "maximum", "minimum"])
def test_packed_ops_round_once_for_every_value(name, dtype, device):
    every = torch.arange(-(2**15), 2**15, device=device).short().view(dtype)
    others = [torch.full_like(every, value) for value in [*SPECIAL, 0.3, -1e-3]] + [every.flip(0)]
    check_call(getattr(ew.foreach, name), name, [every] * len(others), others)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32], ids=name_of)
@pytest.mark.parametrize("name", ["add", "mul", "div"])
def test_numbers_give_the_bits_of_pytorchs_gpu_ops(name, dtype, gpu):
    xs = make_list(dtype, gpu)
    for other in (0.3, 7, make((), torch.float32, gpu), make((), torch.float32)):
        assert_same(getattr(ew.foreach, name)(xs, other), loop(name, xs, other))


@pytest.mark.parametrize("name", ["mul", "addcmul", "lerp"])
def test_an_expanded_tensor_beside_itself(foreach, device, name):
    g = make((6,), device=device).expand(5, 6)
    others = [[g]] * (1 if name == "mul" else 2)
    assert_same(getattr(foreach, name)([g], *others), loop(name, [g], *others))
