"""Functions as people write them, and the many kinds of things that they pass."""

import enum
import functools
import math

import numpy as np
import pytest
import torch
from torch import nn

import eachwise as ew
from test_fuse import check, looped, tensors

CONSTANT = torch.tensor(1.5)


def amsgrad(p, g, m, v):
    m.mul_(0.9).add_(g, alpha=0.1)
    torch.maximum(v, g * g.conj(), out=v)
    p.data.addcdiv_(m, v.sqrt().add_(1e-3), value=-0.1)


def adafactor(p, g, m, v):
    v.abs_().lerp_(g**2 + 1e-3, 0.2)
    update = v.rsqrt().mul_(g)
    update.div_((update.norm(2) / update.numel() ** 0.5).clamp_(min=1.0))
    p.data -= update * p.square().mean().sqrt().clamp(min=1e-3)


def lars(p, g, m, v):
    step = g.clone(memory_format=torch.preserve_format)
    if p.ndim > 1:
        step = step.add(p, alpha=0.01)
        weight, change = torch.linalg.norm(p), torch.norm(step)
        step = step * torch.where((weight > 0) & (change > 0), 0.1 * weight / change, torch.ones_like(weight))
    m[:] = 0.9 * m + step * max(1, step.size(0) / step.size(-1)) ** 0.5
    v[...] = 0
    p -= m.to(p.device, p.dtype, non_blocking=True)


def older_spelling(p, g, m, v):
    m.mul_(0.9).add_(0.1, g)
    v.abs_().addcmul_(0.1, g, g)
    p.addcdiv_(-0.1, m, v.sqrt() + 1)


def normalized(p, g, m, v):
    g[g > 1] = 0
    return (p - torch.mean(input=p)) / p.std(unbiased=False), torch.var(g), m.bfloat16().std(correction=2) > 0


def copied(p, g, m, v):
    return p.to(torch.float32, copy=True).add_(1), CONSTANT - g, CONSTANT / m, CONSTANT**v, p > CONSTANT


@pytest.mark.filterwarnings("ignore:This overload", "ignore:.*degrees of freedom")
@pytest.mark.parametrize("rule", [amsgrad, adafactor, lars, older_spelling, normalized, copied])
def test_update_rules(device, rule):
    check(rule, *(tensors(device, seed=s) for s in range(4)), rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize(
    "rule",
    [
        lambda x, k: torch.lerp(x, x * 2, k),
        lambda x, k: torch.add(x, x, alpha=k) + torch.mul(x, k),
        lambda x, k: torch.clamp(x, -k, k) + torch.where(x > 0, k, x),
        lambda x, k: x * (CONSTANT * k) + (k - CONSTANT),
        lambda x, k: x * (k * np.float32(2)) * min(k, 0.3) * math.exp(k),
        lambda x, k: x * np.sqrt(k) + np.float64(2) * k,
        lambda x, k: x + 1 if (k > 0.15) & (k < 0.45) else x - 1,
        lambda x, k: x * k if isinstance(k, float) else x * 0,
        lambda x, k: x * k if isinstance(x, torch.Tensor) and torch.is_tensor(x + 1) else x * 0,
    ],
)
def test_lists_of_numbers(device, rule):
    check(rule, tensors(device), [0.1, 0.2, 0.3, 0.2, 0.5])


def test_numbers_keep_their_precision_in_integer_tensors(device):
    def rule(x, y):
        x.fill_(16777217.0)
        y.addcmul_(y, y, value=2.5).masked_fill_(y > 3, 16777219.0)

    check(rule, *([torch.arange(4, device=device)] for _ in range(2)))


def test_an_exponents_type_decides_the_dtype(device):
    check(lambda x, k: x**k, [torch.arange(4, device=device)] * 2, [2, 2.0])


def test_gradients_and_attributes_of_parameters(device):
    @ew.fuse
    @torch.no_grad()
    def step(p):
        if p.grad is not None and isinstance(p, nn.Parameter):
            p.grad *= 2
            p -= getattr(p, "rate", 1.0) * p.grad + (0 if hasattr(p, "_no_decay") else p / 2)

    params = nn.ParameterList([torch.ones(2, device=device) for _ in range(4)])
    for p in params[:3]:
        p.grad = torch.ones_like(p)
    params[0].rate, params[1]._no_decay = 0.25, True
    before = ew.stats()["fallbacks"]
    step(params)
    assert [p[0].item() for p in params] == [0, -1, -1.5, 1]
    assert params[0].grad.tolist() == [2, 2]
    assert ew.stats()["fallbacks"] == before


def test_no_grad_around_some_steps(device):
    def rule(x):
        with torch.no_grad():
            scale = x * 2
        return (x * scale).sum()

    xs = [torch.ones(2, device=device, requires_grad=True)]
    ew.fuse(rule)(xs).sum().backward()
    assert xs[0].grad.tolist() == [2, 2]


def test_noise_of_an_items_shape_is_its_own(device):
    first, second = ew.fuse(lambda x: x + torch.randn(x.shape, device=x.device))([torch.zeros(9, device=device)] * 2)
    assert not torch.equal(first, second)


class Mode(enum.IntFlag):
    DOUBLE = 1


class Scaler(nn.Sequential):
    factor = 2

    @ew.fuse
    def scaled(self, x, mode=Mode.DOUBLE):
        return x * self.factor if mode is Mode.DOUBLE else x


def test_kinds_of_functions_and_arguments(device):
    xs = tensors(device)
    doubled = [2 * x for x in xs]
    torch.testing.assert_close(Scaler().scaled(dict(enumerate(xs)).values(), Mode.DOUBLE), doubled)
    torch.testing.assert_close(ew.fuse(functools.partial(torch.mul, other=2))(xs), doubled)
    for number in (np.array(2.0), np.int8(2), np.full(5, 2.0), torch.tensor(2)):
        torch.testing.assert_close(ew.fuse(torch.mul)(xs, number), doubled)
    module = nn.Sequential(nn.GELU(), nn.LeakyReLU(0.1, inplace=True), nn.Tanh(), nn.ReLU6(), nn.Sigmoid())
    torch.testing.assert_close(ew.fuse(module)(xs), looped(module, xs))


def test_0d_tensors_alone(device):
    two, xs = torch.tensor(2.0, device=device), tensors(device, shapes=[()] * 3)
    check(lambda x, k: x * k, two, [1.0, 2.0, 3.0])
    check(lambda k, x: (x.mul_(k) + 1, x.mean(), x.norm()), two, xs)
    mixed = xs + tensors(device)
    assert ew.fuse(lambda x: x.sum() if x.ndim else x * 1)(mixed).shape == (8,)
    assert isinstance(ew.fuse(lambda x: x / x.norm() if x.ndim else x.sum())(mixed[::-1]), list)


def test_layouts_and_modes(device):
    def rule(x, y):
        return x.add_(y) * 2, (x * y).sum()

    images = [torch.randn(2, 3, 4, 5, device=device).to(memory_format=torch.channels_last) for _ in range(2)]
    check(rule, images[:1], images[1:])
    check(rule, images[:1], [images[1].contiguous()])
    x, y = (torch.randn(5, dtype=torch.complex64, device=device) for _ in range(2))
    check(rule, [x], [y.conj()], fallbacks={"conjugate": 1})
    with torch.inference_mode():
        check(rule, tensors(device), tensors(device, seed=1), rtol=1e-4, atol=1e-4)


def test_autocast_gives_pytorchs_dtypes(device):
    def rule(x):
        return x.exp(), x.sum()

    xs = [torch.ones(3, device=device, dtype=torch.bfloat16)]
    with torch.autocast(device, torch.bfloat16):
        (powers,), (total,) = ew.fuse(rule)(xs)
        torch.testing.assert_close((powers, total), rule(xs[0]))


def test_a_split_keeps_the_order_only_where_memory_is_shared(device):
    def rule(x, k):
        x.mul_(k) if x.ndim == 1 else x.add_(k)

    flat, k = torch.ones(4, 2, device=device), torch.tensor(3.0, device=device)
    before = ew.stats()["launches"]
    ew.fuse(rule)([flat[0], flat[1:2], flat[2], flat[3:]], k)
    assert ew.stats()["launches"] - before == 2
    ew.fuse(rule)([flat[0], flat[:1], flat[0]], k)
    assert flat[:, 0].tolist() == [36, 4, 3, 4]


def test_a_full_graph_takes_any_list(device):
    fused, named = ew.fuse(lambda x, y, k=1: x * y * k), dict(enumerate(tensors(device)))
    params = nn.ParameterList(named.values())
    torch._dynamo.reset()
    compiled = torch.compile(lambda: fused(params, named.values(), k=2), backend="eager", fullgraph=True)
    torch.testing.assert_close(compiled(), [2 * x * x for x in named.values()])
