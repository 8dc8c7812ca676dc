"""A `torch.autograd.Function` inside a fused function keeps its own backward pass."""

import pytest
import torch
from torch.autograd import forward_ad
from torch.utils.checkpoint import checkpoint

import eachwise as ew
from harness import counting, make
from optim_reference import assert_identical

pytestmark = pytest.mark.filterwarnings("ignore:None of the inputs")


class Rounded(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.round()

    @staticmethod
    def backward(ctx, gradient):
        return gradient

    jvp = staticmethod(lambda ctx, tangent: tangent)


class Reversed(torch.autograd.Function):
    """Its forward pass computes nothing."""

    @staticmethod
    def forward(x):
        return x

    @staticmethod
    def setup_context(ctx, inputs, output):
        pass

    @staticmethod
    def backward(ctx, gradient):
        return -gradient


class Ones(Rounded):
    """Its forward pass uses no stand-in."""

    @staticmethod
    def forward(ctx, x):
        return torch.ones(x.shape, device=x.device)


class Dirty(torch.autograd.Function):
    """Its forward pass calls no op at all."""

    @staticmethod
    def forward(ctx, x):
        ctx.mark_dirty(x)
        return x

    backward = staticmethod(Reversed.backward)


FUNCTIONS = {
    "dirty": lambda x, scale: Dirty.apply(x * scale).sin(),
    "ones": lambda x, scale: x * Ones.apply(x),
    "quantizer": lambda x, scale: Rounded.apply(x / scale) * scale,
    "alone": lambda x, scale: Rounded.apply(x),
    "reversal": lambda x, scale: x.sin() + Reversed.apply(x) * scale,
}


def with_gradients(function, *tensors):
    result = function(*tensors)
    return result.detach(), torch.autograd.grad(result.sum(), tensors, materialize_grads=True)


@pytest.mark.parametrize("pure", [False, True], ids=["traced", "pure"])
@pytest.mark.parametrize("name", FUNCTIONS)
def test_gradients_are_the_function_s_own(device, name, pure):
    plain, fused = FUNCTIONS[name], ew.fuse(FUNCTIONS[name], pure=pure)
    tensors = make((5, 8), device=device).requires_grad_(), torch.full((8,), 0.25, device=device, requires_grad=True)
    for _ in range(3):
        with counting() as counted:
            with torch.no_grad():
                torch.testing.assert_close(fused(*tensors), plain(*tensors))
            fused(*(each.detach() for each in tensors))
        assert (counted.calls, counted.fallbacks) == (2, {})
        with counting() as counted:
            assert_identical(with_gradients(fused, *tensors), with_gradients(plain, *tensors))
        assert (counted.calls, counted.fallbacks) == (0, {"autograd": 1})


@pytest.mark.parametrize("name", ["swish_me", "mish_me", "hard_mish_me"])
def test_timm_s_activations(device, name):
    activation = getattr(pytest.importorskip("timm.layers.activations_me"), name)
    x = make((5, 8), device=device).requires_grad_()
    assert_identical(*(with_gradients(wrap(lambda x: x + activation(x * 2)), x) for wrap in (ew.fuse, lambda f: f)))


def test_a_reentrant_checkpoint_and_a_parameter_from_outside(device):
    weight, x = make((8,), device=device).requires_grad_(), make((8,), device=device)

    def plain(x):
        return x * weight + checkpoint(lambda x, weight: x.sin() * weight, x, weight, use_reentrant=True)

    ew.fuse(plain)(x).sum().backward()
    torch.testing.assert_close(weight.grad, x + x.sin())


def test_lists_dicts_reductions_and_writes(device):
    def plain(x, count, *, factor):
        count.add_(1)
        rounded = Rounded.apply(x) * (factor if x.ndim > 1 else 1)
        return {"rounded": rounded, "total": rounded.sum()}

    xs = [make(shape, device=device).requires_grad_() for shape in [(2, 3), (4,), (5, 1)]]
    counts = [torch.zeros(1, device=device) for _ in xs]
    found = ew.fuse(plain)(xs, counts, factor=[2.0, 3.0, 4.0])
    assert_identical(found["total"], torch.stack([each.sum() for each in found["rounded"]]))
    gradients = torch.autograd.grad(found["total"].sum(), xs)
    assert [each.unique().item() for each in gradients] == [2, 1, 4]

    keyed = ew.fuse(plain)(dict(zip("abc", xs, strict=True)), dict(zip("abc", counts, strict=True)), factor=2.0)
    assert_identical(keyed["rounded"]["c"], xs[2].round() * 2)
    ew.explain(ew.fuse(plain), xs, counts, factor=2.0)
    assert torch.cat(counts).tolist() == [2, 2, 2]


@pytest.mark.parametrize("forward", [lambda x, step: (x / step.abs()).round(), lambda x, step: x.round()])
def test_a_parameter_that_only_the_function_sees(forward):
    class Quantized(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x, step):
            return forward(x, step)

        @staticmethod
        def backward(ctx, gradient):
            return None, gradient.sum()

    step = torch.tensor(0.5, requires_grad=True)
    (ew.fuse(lambda x: Quantized.apply(x, step))(make((3,))).sum() + step).backward()
    assert step.grad == 4


@pytest.mark.parametrize("pure", [False, True], ids=["traced", "pure"])
def test_forward_mode(pure):
    fused, x = ew.fuse(lambda x: Rounded.apply(x) + x * 2, pure=pure), make((3,))
    fused(x)
    with forward_ad.dual_level():
        assert forward_ad.unpack_dual(fused(forward_ad.make_dual(x, torch.ones(3)))).tangent.tolist() == [3, 3, 3]


def test_what_loses_no_backward_pass_stays_fused():
    x, weight = (make((4,)).requires_grad_() for _ in range(2))

    class Outer(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            with torch.enable_grad():
                return ew.fuse(lambda x: x * torch.rand(4))(x).detach()

    with counting() as counted:
        ew.fuse(torch.inference_mode()(lambda x: x * 2))(x)
        ew.fuse(lambda x: checkpoint(torch.sin, x, use_reentrant=False) + torch.rand(4))(x)
        Outer.apply(x)
        ew.fuse(lambda x: x * Rounded.apply(weight) + torch.rand(4))(x).sum().backward()
    assert counted.fallbacks == {}
    assert_identical(weight.grad, x.detach())


def test_what_a_second_run_would_repeat_is_refused():
    calls, x = torch.zeros(()), make((4,)).requires_grad_()
    for function in (lambda x: Rounded.apply(x + torch.rand(4)), lambda x: Rounded.apply(x * calls.add_(1))):
        with pytest.raises(TypeError, match="Function cannot be fused beside"):
            ew.fuse(function)(x)
