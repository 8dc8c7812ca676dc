"""NVRTC compiles the generated kernels for each generation of GPU. None of this needs one."""

import re

import pytest
import torch

import eachwise as ew
from eachwise import _binding, _lists
from eachwise._bench import shape_cases
from harness import HALVES, make_list, name_of, needs_nvrtc, with_gradients

pytestmark = needs_nvrtc

SUFFIXES = {torch.float16: "f16x2", torch.bfloat16: "bf16x2"}


def compiled(function, *args, arch=90, as_ptx=True, **kwargs):
    """The PTX or the cubin of each kernel of a call."""
    if arch >= 100 and _binding.load().nvrtc_version() < 12080:
        pytest.skip("needs NVRTC 12.8")
    groups, _ = _binding.load().explain(lambda: function(*args, **kwargs))
    kernels = [(source, kernel) for *_, passes in groups for _, _, kernels, source in passes for kernel in kernels]
    assert kernels
    results = [_binding.load().compile(source, kernel, arch, as_ptx) for source, kernel in kernels]
    return [result.decode() for result in results] if as_ptx else results


def lists(count, dtype):
    return [make_list(dtype) for _ in range(count)]


def fused_adam(dtype):
    steps = [torch.ones(()) for _ in make_list()]
    options = (1e-3, 0.9, 0.99, 0.1, 1e-8, True, False, torch.ones(()), torch.zeros(()))
    return _lists.operations["_fused_adam_"].attempt, *lists(5, dtype), steps, *options


CALLS = {
    "add": lambda dtype: (ew.foreach.add_, *lists(2, dtype)),
    "scalars": lambda dtype: (ew.foreach.mul, make_list(dtype), [True] * len(make_list())),
    "one_tensor": lambda dtype: (ew.foreach.div, make_list(dtype)[:1], make_list(dtype)[:1]),
    "misaligned": lambda dtype: (ew.foreach.add_, [torch.ones(99, dtype=dtype)], [torch.ones(100, dtype=dtype)[1:]]),
    "lerp": lambda dtype: (ew.foreach.lerp_, *lists(2, dtype), 0.1),
    "addcdiv": lambda dtype: (ew.foreach.addcdiv_, *lists(3, dtype), 0.1),
    "pow": lambda dtype: (ew.foreach.pow, *lists(2, dtype)),
    "lgamma": lambda dtype: (ew.foreach.lgamma, make_list(dtype)),
    "copy": lambda dtype: (ew.foreach.copy_, make_list(dtype), make_list(torch.float64)),
    "norm": lambda dtype: (ew.foreach.norm, make_list(dtype)),
    "norm3": lambda dtype: (ew.foreach.norm, make_list(dtype), 3),
    "max": lambda dtype: (ew.foreach.max, [torch.ones(5, dtype=dtype)] * 2),
    "total_norm": lambda dtype: (_lists.operations["_total_norm"].attempt, make_list(dtype), 2, 1.0),
    "step_norm": lambda dtype: (
        _lists.operations["_total_norm"].attempt,
        make_list(dtype),
        2,
        None,
        torch.ones(()),
        torch.ones(()),
    ),
    "unscale": lambda dtype: (_lists.operations["_unscale_"].attempt, make_list(dtype), torch.zeros(1), torch.ones(1)),
    "adam": fused_adam,
}
SPREAD = [
    ("step_norm", torch.float16, 86),
    *(("add", torch.bfloat16, arch) for arch in (75, 80, 86, 89, 90, 100, 120)),
    ("add", torch.bool, 90),
    ("add", torch.float32, 100),
    ("scalars", torch.int8, 80),
    ("scalars", torch.complex128, 120),
    ("one_tensor", torch.complex64, 75),
    ("misaligned", torch.uint8, 90),
    ("misaligned", torch.float16, 100),
    ("lerp", torch.float16, 75),
    ("addcdiv", torch.float64, 86),
    ("pow", torch.int64, 89),
    ("lgamma", torch.float16, 120),
    ("copy", torch.bfloat16, 75),
    ("norm", torch.bfloat16, 75),
    ("norm", torch.complex64, 100),
    ("norm3", torch.float64, 90),
    ("max", torch.float16, 80),
    ("max", torch.int16, 120),
    ("total_norm", torch.float32, 90),
    ("unscale", torch.bfloat16, 90),
    ("adam", torch.bfloat16, 80),
    ("adam", torch.float32, 100),
]


@pytest.mark.parametrize(("call", "dtype", "arch"), SPREAD, ids=name_of)
@pytest.mark.long(every=2)
def test_compiles(call, dtype, arch):
    for cubin in compiled(*CALLS[call](dtype), arch=arch, as_ptx=False):
        assert cubin.startswith(b"\x7fELF")
        assert b"eachwise" in cubin


@pytest.mark.parametrize("dtype", HALVES, ids=name_of)
@pytest.mark.parametrize(
    ("name", "count", "instruction"),
    [("add", 2, "add"), ("sub", 2, "sub"), ("mul", 2, "mul"), ("maximum", 2, "max"), ("abs", 1, "abs")],
)
def test_packed_where_the_bits_stay_the_same(name, count, instruction, dtype):
    (ptx,) = compiled(getattr(ew.foreach, name), *lists(count, dtype))
    assert re.search(rf"\b{instruction}(\.\w+)*\.{SUFFIXES[dtype]}\b", ptx)
    assert ".local" not in ptx


@pytest.mark.parametrize("dtype", HALVES, ids=name_of)
def test_not_packed_where_the_rounding_would_differ(dtype):
    for (ptx,) in (compiled(ew.foreach.addcmul, *lists(3, dtype)), compiled(ew.foreach.mul, make_list(dtype), 0.3)):
        assert not re.search(rf"\b(add|mul|fma)(\.\w+)*\.{SUFFIXES[dtype]}\b", ptx)
        assert re.search(rf"\bcvt\.rn\.{SUFFIXES[dtype]}\.f32\b", ptx)


def test_no_approximation_and_no_flush_to_zero():
    (ptx,) = compiled(ew.foreach.addcdiv, *lists(3, torch.float32))
    assert "div.rn.f32" in ptx
    assert not re.search(r"\.(ftz|approx)\b", ptx)


def test_reductions_use_no_floating_point_atomics():
    for ptx in compiled(ew.foreach.norm, make_list()):
        assert not re.search(r"\b(atom|red)(\.\w+)*\.b?f\d\d", ptx)


@pytest.mark.parametrize(("name", "arch"), [("AdamW", 90), ("AdamW", 75), ("Lamb", 120), ("SGD", 100)])
def test_an_optimizer_s_step_compiles_and_needs_no_float64(name, arch):
    params = with_gradients(make_list(torch.bfloat16))
    options = {"max_grad_norm": 1.0, "skip_nonfinite": True, "ema_decay": 0.9, "stochastic_rounding": True}
    for ptx in compiled(getattr(ew.optim, name)(params, **options).step, arch=arch):
        assert not re.search(r"\.local|(mul|div|add|fma)\.\w*\.?f64", ptx)


@pytest.mark.parametrize(
    ("name", "lists", "arch"),
    [("swiglu", 1, 75), ("rms_norm", 2, 90), ("softmax", 1, 100), ("fp8_blocks", 1, 89), ("int8_rows", 1, 80),
     ("fp8_blocks", 1, 86), ("column_means", 1, 120), ("adaptive_clipping", 2, 90), ("bias_gelu", 2, 90)],
)  # fmt: skip
def test_shapes_compile_with_vectors_and_without_atomics(name, lists, arch):
    tensors = [torch.ones(shape, dtype=torch.bfloat16) for shape in [(2000, 128), (2000, 128)]]
    tensors[1] = tensors[1] if name == "adaptive_clipping" else tensors[1][0]
    kernels = compiled(ew.fuse(getattr(shape_cases, name)), *tensors[:lists], arch=arch)
    assert re.search(r"ld\.global\.(v4\.[ub]32|v2\.[ub]64)", kernels[0])
    assert not any(re.search(r"\.local|\b(atom|red)\.", ptx) for ptx in kernels)


@pytest.mark.parametrize(
    ("function", "arch"),
    [(shape_cases.rms_norm, 90), (lambda x, y: (x * y + x).amax(0), 80), (lambda x, y: x.lgamma() * y.softmax(0), 120)],
    ids=["norm", "extreme", "lgamma"],
)
def test_a_backward_pass_compiles_and_an_extreme_s_without_contraction(function, arch):
    leaves = [torch.ones(shape, requires_grad=True) for shape in [(2000, 128), (128,)]]
    result = ew.fuse(function)(*leaves)
    kernels = compiled(torch.autograd.grad, result, leaves, torch.ones_like(result), allow_unused=True, arch=arch)
    assert any(re.search(r"\b(fma\.rn|add|mul)\.f32", ptx) for ptx in kernels) == (arch != 80)


@pytest.mark.parametrize("dtype", HALVES, ids=name_of)
def test_comparisons_of_temporaries_with_numbers_compile(dtype):
    function = ew.fuse(lambda x, bound: (x * x).clamp(max=bound) * (x.clamp_min(bound) != bound) + (x * 3 > bound))
    x = torch.ones(64, dtype=dtype, requires_grad=True)
    backward = compiled(torch.autograd.grad, function(x, 0.1), x, x.detach(), allow_unused=True)
    assert all(re.search(r"setp\.\w+\.f32", ptx) for ptx in compiled(function, x.detach(), 0.1) + backward)
