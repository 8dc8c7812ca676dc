"""Switching eachwise on and off."""

import warnings

import pytest
import torch
from torch.nn import utils

import eachwise as ew
from eachwise import _binding, _enable, _lists
from harness import counting, serving, with_gradients

CLIPPING = ["clip_grad_norm_", "clip_grad_value_", "get_total_norm", "clip_grads_with_norm_"]

BINARY = {
    "Scalar List ScalarList": "sub clamp_min clamp_max maximum minimum lerp pow",
    "Scalar List ScalarList Tensor": "add mul div",
    "Scalar ScalarList Tensor": "addcmul addcdiv",
}
UNARY = """abs acos asin atan ceil cos cosh erf erfc exp expm1 floor frac lgamma log log10 log1p log2 neg reciprocal
    round rsqrt sigmoid sign sin sinh sqrt tan tanh trunc"""
OVERLOADS = {
    *(f"_foreach_{name}{form}" for name in UNARY.split() for form in ("", "_")),
    *(
        f"_foreach_{name}{form}.{overload}"
        for overloads, names in BINARY.items()
        for name in names.split()
        for form in ("", "_")
        for overload in overloads.split()
    ),
    *(f"_foreach_{name}" for name in "copy_ zero_ max norm.Scalar powsum.Scalar pow.ScalarAndTensor".split()),
    *(f"_fused_{name}_{overload}" for name in "adam adamw sgd adagrad".split() for overload in ("", ".tensor_lr")),
    "_amp_foreach_non_finite_check_and_unscale_",
}


@pytest.fixture
def on_cpu_too(monkeypatch):
    monkeypatch.setattr(_enable, "serve_cpu", True)
    yield
    ew.disable()


def is_on(device):
    x = torch.zeros(2, device=device)
    with counting() as counted:
        torch._foreach_add_([x], 1)
    assert x.tolist() == [1, 1]
    return counted.calls == 1


def test_all_153_overloads_are_served():
    try:
        served = set(_binding.load().enable(_lists.overloads(), False))
    finally:
        _binding.load().disable()
    assert len(OVERLOADS) == 153
    assert served == OVERLOADS | ({"_foreach_clone"} if hasattr(torch, "_foreach_clone") else set())


def test_the_public_list_functions_are_served(device, enabled):
    public = pytest.importorskip("torch.foreach", reason="needs a newer torch")
    assert set(public.__all__) - set(ew.foreach.__all__) == {"mm"}
    xs = [torch.full((3,), 4.0, device=device)]
    with counting() as counted:
        copies = public.clone(xs)
        public.add_(copies, public.sqrt(xs), alpha=2)
    assert (counted.calls, counted.fallbacks) == (3, {})
    assert copies[0].tolist() == [8, 8, 8]


def test_each_function_has_its_own_name_and_a_stub():
    stubs = ew.foreach.__file__ + "i"
    with open(stubs) as lines:
        declared = {line[4 : line.index("(")] for line in lines if line.startswith("def ")}
    names = {
        overload.removeprefix("_foreach_").partition(".")[0] for overload in OVERLOADS if "_foreach_" in overload[:9]
    }
    assert declared == set(ew.foreach.__all__) == names | {"clone"}


def test_repeated_and_nested(device, on_cpu_too):
    assert not is_on(device)
    for _ in range(2):
        ew.enable()
        ew.enable()
        with ew.enabled():
            assert is_on(device)
        assert is_on(device)
        ew.disable()
        assert not is_on(device)
        ew.disable()
    with ew.enabled():
        with ew.enabled():
            ew.disable()
        assert is_on(device)
    assert not is_on(device)


def test_an_exception_ends_the_block(device, on_cpu_too):
    with pytest.raises(KeyError), ew.enabled():
        raise KeyError
    assert not is_on(device)


def test_no_trace_is_left():
    def state():
        kernels = [torch._C._dispatch_dump_table(f"aten::{name}") for name in sorted(OVERLOADS)]
        return kernels, dict(vars(utils)), dict(vars(utils.clip_grad))

    before = state()
    with warnings.catch_warnings(action="error"), serving():
        assert all(now != earlier for now, earlier in zip(state(), before, strict=True))
    assert state() == before


def test_names_imported_before_and_after(device, on_cpu_too):
    def launches(clip):
        gradient = torch.tensor([3.0, 4.0], device=device)
        with counting() as counted:
            assert clip(with_gradients([gradient]), 1.0).item() == 5
        assert gradient.tolist() == pytest.approx([0.6, 0.8])
        return counted.launches

    before = utils.clip_grad_norm_
    ew.enable()
    after = utils.clip_grad_norm_
    assert (launches(before) > 0, launches(after)) == (True, 3)
    ew.disable()
    assert launches(before) == launches(after) == 0


@pytest.mark.parametrize("name", CLIPPING)
def test_the_clipping_functions_keep_their_names(name, enabled):
    assert getattr(utils, name).__name__.lstrip("_") == name


def test_cpu_tensors_stay_with_pytorch():
    with ew.enabled():
        assert not is_on("cpu")
        assert utils.clip_grad_norm_(with_gradients([torch.tensor([3.0, 4.0])]), 1.0).item() == 5


def test_a_gpu_needs_no_switch_for_tests(gpu):
    with ew.enabled():
        assert is_on(gpu)


def test_transcendentals_of_complex_numbers_are_counted(device, enabled):
    xs = [torch.tensor([1j], device=device)] * 3
    with counting() as counted:
        results = torch._foreach_exp(xs)
    torch.testing.assert_close(results[2], xs[2].exp())
    assert counted.fallbacks == {"dtype": 3}
    assert ew.stats()["operations"]["exp"]["fallbacks"]["dtype"] >= 3
