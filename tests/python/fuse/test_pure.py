"""`pure=True`: one trace serves many calls, and never one that it does not fit."""

import math
import sys

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import eachwise as ew
from harness import cloned, make, make_list

SCALE, WEIGHT, SETTINGS = 2.0, torch.ones(3), {"scale": 2.0}


def counted(function):
    """The pure form, and a list with an entry for each trace."""
    traces = []
    return ew.fuse(lambda *args, note=traces.append, **kwargs: note(1) or function(*args, **kwargs), pure=True), traces


def assert_same(function, calls, traces):
    fused, noted = counted(function)
    for args in calls * 2:
        torch.testing.assert_close(fused(*args), function(*args), equal_nan=True)
    assert len(noted) == traces


def test_floats_and_sizes_need_no_new_trace(device):
    calls = [(make(shape, device=device), rate) for shape in [(3,), (4, 5)] for rate in (0.5, 2.0, -1.0)]
    assert_same(lambda x, rate: (x * rate, torch.add(x, x, alpha=rate), F.leaky_relu(x, rate)), calls, 1)
    assert_same(lambda x, rate: {"y": x.lerp(-x, 1 - rate**2 / 3), "z": [abs(-rate) * x]}, calls, 1)


def test_a_branch_on_a_float_is_right(device):
    calls = [(make((3,), device=device), rate) for rate in (0.5, 2.0, -1.0, 3.0, 0.0, -0.0, math.nan)]
    assert_same(lambda x, rate: x * rate if rate > 1 else x - rate, calls, 2)
    assert_same(lambda x, rate: x * max(rate, 1) if rate else x.neg(), calls, 3)
    for use in (
        math.atan,
        np.arctan,
        lambda r: math.copysign(1, r),
        lambda r: len(f"{r}"),
        lambda r: torch.tensor(r),
        lambda r: torch.tensor([r, r, r]).sum(),
        lambda r: np.float32(2) * r,
        lambda r: float(r.is_integer()),
    ):
        fused, noted = counted(lambda x, rate, use=use: x + use(rate))
        for x, rate in calls * 2:
            torch.testing.assert_close(fused(x, rate), x + use(rate), equal_nan=True)
        assert len(noted) in (len(calls), 2 * len(calls))  # a trace that needs a real float starts again

    def catches(x, rate):
        try:
            return x * (1 / rate)
        except ZeroDivisionError:
            return x + 7

    assert_same(catches, calls, 3)


def test_each_signature_has_its_trace(device):
    x, y = make((4, 6), device=device), make((4, 6), device=device)
    assert_same(lambda x, y: x + 1 if x is y else x - y, [(x, y), (x, x), (y, x)], 2)
    assert_same(lambda x: x.chunk(2, -1)[0] / x.size(0), [(x,), (y,), (x.T,), (x[:2],)], 3)
    assert_same(lambda x: x * 2 if x.is_contiguous() else x * 3, [(x,), (x.T.contiguous().T,)], 2)
    assert_same(lambda x: x.float().neg().to(x.dtype), [(x,), (x.double(),), (x[0, 0],)], 3)
    calls = [(x, 0, torch.sin), (x, 1, torch.sin), (x, 1, torch.cos), (x, None, torch.cos)]
    assert_same(lambda x, dim, then: then(x.sum(dim)), calls, 4)
    assert_same(lambda x, k: (x > 0) * k, [(x, True), (x, 1), (x, 1.0)], 3)
    assert_same(lambda x, how: F.gelu(x, approximate=how), [(x, "tanh"), (x, "none")], 2)

    fused, _ = counted(lambda x, a=1.0, b=1.0: x * a - b)
    for kwargs in [{"a": 2.0}, {"b": 2.0}, {"b": 3.0, "a": 2.0}, {"a": 3.0, "b": 2.0}] * 2:
        torch.testing.assert_close(fused(x, **kwargs), x * kwargs.get("a", 1) - kwargs.get("b", 1))


def test_lists_that_split_and_write(device):
    def function(x, y, rate, each):
        x.add_(y, alpha=rate * 2 if x.ndim > 1 else rate + 2)
        return x * each / x.numel()

    def without_writes(x, y, rate, each):
        return function(x.clone(), y, rate, each)

    for plain in (function, without_writes):
        fused, _ = counted(plain)
        for rate, numbers in [(0.5, [1.0] * 5), (3.0, [1.0] * 5), (3.0, [1, 2, 3, 4, 5])] * 2:
            xs, ys = make_list(device=device), make_list(device=device)
            twins = cloned(xs)
            expected = [plain(x, y, rate, each) for x, y, each in zip(twins, ys, numbers, strict=True)]
            torch.testing.assert_close((fused(xs, ys, rate, numbers), xs), (expected, twins))


def test_a_known_call_runs_no_python_of_the_tracer(device):
    fused, x, files = ew.fuse(lambda x, rate: x.mul(rate).chunk(2), pure=True), make((4,), device=device), set()
    fused(x, 1.0)
    sys.setprofile(lambda frame, event, _: files.add(frame.f_code.co_filename) if event == "call" else None)
    try:
        found = fused(x, 2.0)
    finally:
        sys.setprofile(None)
    torch.testing.assert_close(found, (x * 2).chunk(2))
    assert {each.rpartition("/")[2] for each in files if "/eachwise/" in each} == {
        "decorator.py",
        "pure.py",
        "_binding.py",
    }


def test_without_purity_a_global_is_read_in_each_call(monkeypatch):
    fused, x = ew.fuse(lambda x: x * SCALE), torch.ones(3, requires_grad=True)
    for scale in (2.0, 3.0):
        monkeypatch.setitem(globals(), "SCALE", scale)
        assert torch.autograd.grad(fused(x).sum(), x)[0].tolist() == [scale] * 3


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: x * WEIGHT, "reads the Tensor `WEIGHT`"),
        (lambda x, weight=WEIGHT: x * weight, "a tensor from outside"),
        (lambda x: x * SETTINGS["scale"], "reads the dict `SETTINGS`"),
        (lambda x: x * np.random.rand(), "uses `random`"),
        (lambda x: x + torch.rand(3), "a random draw"),
        (lambda x: x * x.grad, "attribute `grad`"),
        (torch.nn.LayerNorm(3), "a tensor from outside"),
    ],
)
def test_what_is_not_pure_is_refused(function, message):
    with pytest.raises(TypeError, match=message):
        ew.fuse(function, pure=True)(torch.ones(3))


def test_an_object_that_may_change_is_refused():
    with pytest.raises(TypeError, match="module is a LayerNorm, which may change"):
        ew.fuse(lambda module, x: x * module.eps, pure=True)(torch.nn.LayerNorm(3), torch.ones(3))
