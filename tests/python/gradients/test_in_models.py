"""Fused functions under autograd, with the rest of PyTorch."""

import gc
import json
import sys
import weakref

import pytest
import torch
import torch.nn.functional as F
from torch.utils.checkpoint import checkpoint

import eachwise as ew
from eachwise._bench import shape_cases
from harness import ROOT, counting, make, no_synchronization, python_environment, run
from optim_reference import assert_identical

PURITIES = pytest.mark.parametrize("pure", [False, True], ids=["traced", "pure"])


def leaves(device, *shapes, dtype=torch.float32):
    return [make(shape, dtype, device).requires_grad_() for shape in shapes]


def norm_and_gate(x, weight):
    gate, up = shape_cases.rms_norm(x, weight).chunk(2, -1)
    return F.silu(gate) * up


def grads(result, tensors):
    return torch.autograd.grad(result.float().sin().sum(), tensors)


@PURITIES
@pytest.mark.parametrize("packed", [False, True])
def test_the_forward_has_the_same_bits_and_saves_only_the_inputs(device, pure, packed):
    tensors, fused = (
        leaves(device, (37, 256), (256,), dtype=torch.bfloat16),
        ew.fuse(norm_and_gate, pure=pure, packed=packed),
    )
    for _ in range(3):
        saved = []
        with (
            counting() as counted,
            torch.autograd.graph.saved_tensors_hooks(lambda x, saved=saved: saved.append(x) or x, lambda x: x),
        ):
            result = fused(*tensors)
        with torch.no_grad():
            assert_identical(result, fused(*tensors))
        assert [each.data_ptr() for each in saved] == [each.data_ptr() for each in tensors]
        assert (counted.calls, counted.fallbacks) == (1, {})


@pytest.mark.parametrize("name", [name for name, case in shape_cases.CASES.items() if name.endswith(".backward")])
def test_bfloat16_gradients_are_nearer_to_float64_than_pytorch_s(device, name):
    plain, item_of = shape_cases.DIFFERENTIABLE[name.removesuffix(".backward")]
    x = torch.randn((4, 16, 6, 6) if "channel" in name else (64, 256), device=device, dtype=torch.bfloat16)
    tensors = [each.detach().requires_grad_() for each in item_of(x)]
    cotangent, wide = torch.randn_like(plain(*tensors)), [each.detach().double().requires_grad_() for each in tensors]
    exact = torch.autograd.grad(plain(*wide), wide, cotangent.double())
    with counting() as counted:
        ours, stock = (torch.autograd.grad(each(*tensors), tensors, cotangent) for each in (ew.fuse(plain), plain))
    assert (counted.calls, counted.fallbacks) == (2, {})
    for found, theirs, value in zip(ours, stock, exact, strict=True):
        assert found.dtype == torch.bfloat16
        assert (found - value).norm() <= 1.05 * (theirs - value).norm()


@PURITIES
def test_lists_with_a_shared_tensor_and_unused_results(device, pure):
    def function(x, scale, shift, k):
        y = x * scale + shift * k
        return y.tanh(), y.norm(), (x > 0).sum(), shift.detach() * 2, y.exp()

    xs, shifts = leaves(device, (3, 4), (4,), (0, 4), (2, 1, 4)), leaves(device, (3, 1), (4,), (1,), ())
    (scale,), fused = leaves(device, (4,)), ew.fuse(function, pure=pure)
    xs[1].requires_grad_(False)
    wanted = [xs[0], *xs[2:], *shifts, scale]
    for ks in ([1.0, 2.0, 3.0, 4.0], [0.5] * 4):
        with counting() as counted:
            tanhs, norms, counts, constants, _ = fused(xs, scale, shifts, ks)
            found = torch.autograd.grad(tanhs[0].sum() + tanhs[1].sum() + norms.square().sum(), wanted)
        plain = [function(x, scale, shift, k) for x, shift, k in zip(xs, shifts, ks, strict=True)]
        loss = plain[0][0].sum() + plain[1][0].sum() + sum(each[1].square() for each in plain)
        torch.testing.assert_close(found, torch.autograd.grad(loss, wanted), rtol=1e-4, atol=1e-4)
        assert counted.fallbacks == {}
        assert not any(each.requires_grad for each in (counts, *constants))


def test_methods_closures_and_writes_to_temporaries(device):
    (bias,) = leaves(device, (8,))

    class Norm(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.weight = torch.nn.Parameter(make((8,), device=device))

        def plain(self, x):
            y = F.layer_norm(x, (8,), 1 + self.weight) * self.weight
            y += bias
            with torch.no_grad():
                size = y.abs().amax()
            return F.relu(y.mul_(2), inplace=True) / size

        forward = ew.fuse(plain)

    norm, (x,) = Norm(), leaves(device, (5, 8))
    with counting() as counted:
        found = grads(norm(x), [x, norm.weight, bias])
    torch.testing.assert_close(found, grads(norm.plain(x), [x, norm.weight, bias]))
    assert counted.fallbacks == {}


@PURITIES
@pytest.mark.parametrize("use_reentrant", [False, True])
def test_activation_checkpointing_and_saving_on_the_cpu(device, pure, use_reentrant):
    def function(x, weight):
        gate, up = F.rms_norm(x, weight.shape, weight, 1e-6).chunk(2, -1)
        return F.silu(gate) * up

    tensors, fused = leaves(device, (5, 8), (8,), dtype=torch.float64), ew.fuse(function, pure=pure)
    expected = torch.autograd.grad(function(tensors[0].sin(), tensors[1]).sin().sum(), tensors)
    with counting() as counted:
        result = checkpoint(lambda x, weight: fused(x.sin(), weight), *tensors, use_reentrant=use_reentrant)
        result.sin().sum().backward()
        with torch.autograd.graph.save_on_cpu():
            result = fused(tensors[0].sin(), tensors[1])
        found = torch.autograd.grad(result.sin().sum(), tensors)
        torch.testing.assert_close([found, [each.grad for each in tensors]], [expected] * 2)
    assert counted.fallbacks == {}


@PURITIES
def test_autocast(device, pure):
    def function(x, y):
        return (x.exp() * y).softmax(-1), x * y

    tensors, fused = leaves(device, (5, 8), (8,), dtype=torch.bfloat16), ew.fuse(function, pure=pure)
    tensors[0].data /= 4
    for is_on in (True, False, True):
        with torch.autocast(device, torch.bfloat16, enabled=is_on):
            found, expected = fused(*tensors), function(*tensors)
        torch.testing.assert_close(found, expected, rtol=0.05, atol=0.05)
        torch.testing.assert_close(
            *(grads(each[0] + each[1], tensors) for each in (found, expected)), rtol=0.05, atol=0.1
        )


def test_a_changed_input_is_noticed_and_a_result_may_be_changed(device):
    (leaf,), fused = leaves(device, (5,)), ew.fuse(lambda x: x.sin())
    torch.testing.assert_close(grads(fused(leaf).mul_(2), leaf), grads(leaf.sin() * 2, leaf))
    result = fused(x := leaf * 2)
    x.add_(1)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        result.sum().backward()


@PURITIES
def test_no_tensor_outlives_its_use(pure):
    x = leaves("cpu", (5, 8))[0] * 2
    gc.disable()
    try:
        result, alive = ew.fuse(norm_and_gate, pure=pure)(x, torch.ones(8)), weakref.ref(x)
        del x
        result.sum().backward()
        assert alive() is None
    finally:
        gc.enable()


@PURITIES
def test_what_goes_to_pytorch_is_right_and_counted(device, pure):
    def function(x, y):
        return (x * y).tanh().softmax(-1)

    def fills_halves(x, y):
        out = torch.empty_like(x)
        out[:, :2], out[:, 2:] = x[:, 2:] * y[:2], x[:, :2]
        return out

    tensors = x, y = leaves(device, (3, 4), (4,), dtype=torch.float64)
    ways = [
        lambda f: torch.autograd.functional.hessian(lambda x: f(x, x * y).square().sum(), x),
        lambda f: torch.func.jacrev(f)(x, y),
        lambda f: torch.autograd.functional.jacobian(f, (x, y), vectorize=True),
        lambda f: torch.func.jvp(f, (x, y), (x, y)),
        lambda f: torch.func.vmap(f, (0, None))(x, y),
    ]
    for way in ways:
        with counting() as counted:
            torch.testing.assert_close(way(ew.fuse(function, pure=pure)), way(function))
        assert counted.fallbacks
    assert torch.autograd.gradcheck(ew.fuse(function, pure=pure), tensors, check_forward_ad=True, fast_mode=True)
    for plain in (fills_halves, lambda x, y: x.mul_(y)):
        with counting() as counted:
            torch.testing.assert_close(*(grads(each(x * 1, y), tensors) for each in (ew.fuse(plain, pure=pure), plain)))
        assert counted.fallbacks == {"autograd": 1}


def test_in_a_cuda_graph(gpu):
    tensors, fused = leaves(gpu, (64, 256), (256,)), ew.fuse(norm_and_gate, pure=True)
    with torch.cuda.stream(stream := torch.cuda.Stream()):
        for _ in range(2):
            with no_synchronization():
                grads(fused(*tensors), tensors)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph(), stream=stream):
        found = grads(fused(*tensors), tensors)
    tensors[0].data.neg_()
    graph.replay()
    torch.testing.assert_close(found, grads(norm_and_gate(*tensors), tensors), rtol=1e-3, atol=1e-3)


def test_the_llama_s_losses_agree(device):
    pytest.importorskip("transformers")
    command = [sys.executable, ROOT / "examples/llama.py", "--small", "--steps", 6]
    printed = run(command, env=python_environment(**({"CUDA_VISIBLE_DEVICES": ""} if device == "cpu" else {})))
    report = json.loads(printed.splitlines()[-1])
    stock, ours = (torch.tensor(report[name]["losses"]) for name in ("eager", "eachwise"))
    torch.testing.assert_close(ours, stock, rtol=1e-5 if device == "cpu" else 1e-2, atol=0)
    assert ours[-1] < ours[0]
    assert report["fallbacks"] == {}
    assert report["calls"] >= 6 * 2 * 9
