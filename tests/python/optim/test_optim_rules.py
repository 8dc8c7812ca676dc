"""Each optimizer follows its reference."""

import inspect
import math

import pytest
import torch

import eachwise as ew
from harness import counting, make, name_of
from optim_reference import (
    FULLEST,
    IN_PYTORCH,
    NAMES,
    Twin,
    assert_identical,
    copies,
    exact,
    follow,
    fullest,
    give_gradients,
    parameters,
    train,
)

OPTIONS = [
    *((name, {}) for name in NAMES),
    *((name, FULLEST[name] | {"maximize": True, "weight_decay": 0.05}) for name in NAMES),
    *((name, FULLEST[name] | {"max_grad_norm": 20.0, "ema_decay": 0.9}) for name in NAMES),
    ("AdamW", {"betas": (0.0, 0.5), "eps": 0.1, "weight_decay": 0, "max_grad_norm": 1000}),
    ("Adam", {"betas": (0.999, 0.99999), "decoupled_weight_decay": True, "weight_decay": 0.3, "lr": 0.01}),
    ("Adam", {"amsgrad": True, "betas": (0.5, 0.7)}),
    ("SGD", {"momentum": 0.8, "nesterov": True, "weight_decay": 0.1}),
    ("RMSprop", {"centered": True, "alpha": 0.9}),
    ("RMSprop", {"momentum": 0.9, "eps": 0.01, "lr": 0.001}),
    ("Lion", {"betas": (0.5, 0.8)}),
    ("Lamb", {"weight_decay": 0, "betas": (0.8, 0.9)}),
]


@pytest.mark.parametrize(("name", "options"), OPTIONS, ids=str)
def test_100_steps_follow_the_reference(device, name, options):
    params = parameters(device)
    with counting() as counted:
        follow(getattr(ew.optim, name)(params, **options), Twin(name, params, **options), range(100))
    assert not counted.fallbacks


@pytest.mark.parametrize("name", NAMES)
def test_float64_keeps_its_digits(device, name):
    params, features = parameters(device, torch.float64, [(7,), (300,)]), {"max_grad_norm": 1.0, "ema_decay": 0.9}
    follow(fullest(name, params, **features), Twin(name, params, **FULLEST[name], **features), range(20), 1e-12)


@pytest.mark.parametrize("name", IN_PYTORCH)
def test_complex_parameters_are_pairs_of_real_ones(device, name):
    params = [*parameters(device, torch.complex64, [(7,), (3, 5)]), *parameters(device, shapes=[(9,)])]
    features = {"max_grad_norm": 1.0, "ema_decay": 0.9}
    follow(fullest(name, params, **features), Twin(name, params, **FULLEST[name], **features), range(20))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=name_of)
@pytest.mark.parametrize("name", NAMES)
def test_16_bit_parameters_are_computed_in_float32_and_rounded_once(device, name, dtype):
    params = parameters(device, dtype, [(2000,), (3, 5)])
    opt = fullest(name, params, state_dtype=torch.float32, ema_decay=0.99)
    twin = Twin(name, params, **FULLEST[name])
    averages = list(map(exact, params))
    for seed in range(30):
        give_gradients(params, seed)
        twin.step()
        opt.step()
        for p, wanted, average in zip(params, twin.params, averages, strict=True):
            torch.testing.assert_close(exact(p), wanted.detach(), rtol=torch.finfo(dtype).eps / 2 + 1e-5, atol=1e-6)
            wanted.detach().copy_(p.detach())
            average.lerp_(exact(p), 0.01)
    twin.assert_followed_by(opt)
    assert {value.dtype for state in opt.state.values() for value in state.values()} == {torch.float32}
    torch.testing.assert_close(list(map(exact, opt.ema_parameters())), averages, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize(
    ("dtype", "state_dtype", "kept"),
    [(torch.bfloat16, None, torch.bfloat16), (torch.float32, torch.bfloat16, torch.bfloat16)],
    ids=name_of,
)
def test_16_bit_state_is_rounded_once(device, dtype, state_dtype, kept):
    (p,) = params = parameters(device, dtype, [(2000,)])
    opt = ew.optim.AdamW(params, state_dtype=state_dtype)
    train(opt, range(3))
    before = exact(opt.state[p]["exp_avg"])
    train(opt, [3])
    assert opt.state[p]["exp_avg"].dtype == opt.state[p]["exp_avg_sq"].dtype == kept
    wanted = 0.9 * before + 0.1 * exact(p.grad)
    torch.testing.assert_close(exact(opt.state[p]["exp_avg"]), wanted, rtol=2**-8, atol=1e-7)


@pytest.mark.parametrize("name", IN_PYTORCH)
def test_arguments_and_defaults_are_those_of_pytorch(name):
    def described(optimizer):
        given = inspect.signature(optimizer).parameters.values()
        return [(each.name, each.default, each.kind) for each in given if each.kind != each.VAR_KEYWORD]

    assert described(getattr(ew.optim, name)) == described(getattr(torch.optim, name))
    ours, stock = (getattr(module, name)(parameters("cpu")) for module in (ew.optim, torch.optim))
    assert isinstance(ours, torch.optim.Optimizer)
    assert ours.defaults.items() >= stock.defaults.items()


@pytest.mark.parametrize("name", ["Adam", "SGD", "Adagrad", "RMSprop"])
def test_an_infinite_parameter_without_decay_stays_infinite(device, name):
    mask = torch.nn.Parameter(torch.tensor([0, -math.inf], device=device))
    mask.grad = torch.zeros_like(mask)
    getattr(ew.optim, name)([mask]).step()
    assert mask.tolist() == [0, -math.inf]


def test_lamb_moves_a_parameter_that_is_all_zeros(device):
    params = [torch.nn.Parameter(torch.zeros(9, device=device))]
    follow(ew.optim.Lamb(params), Twin("Lamb", params), range(3))
    assert params[0].abs().min() > 0


def test_momentum_that_is_switched_on_later_starts_from_the_gradient(device):
    params = parameters(device)
    opt, twin = ew.optim.SGD(params, dampening=0.5), Twin("SGD", params, dampening=0.5)
    follow(opt, twin, range(3))
    opt.param_groups[0]["momentum"] = twin.opt.param_groups[0]["momentum"] = 0.9
    follow(opt, twin, range(3, 6))


class Sign(ew.optim.Optimizer):
    def __init__(self, params, lr, **features):
        super().__init__(params, {"lr": lr}, **features)
        self.boost = 1.0

    def initial_state(self, group):
        return {"total": 2.0}

    def rule(self, param, grad, state, group):
        state["total"] = state["total"] + grad
        param -= group["lr"] * self.boost * state["total"].sign() / state["step"]
        if param.ndim > 1:
            param *= 0.5


def test_a_users_rule_gets_the_features_and_reads_everything_afresh(device):
    params = parameters(device)
    opt = Sign(params, 0.25, max_grad_norm=1.0, ema_decay=0.5, skip_nonfinite=True)
    wanted, totals, averages = list(map(exact, params)), [2.0] * len(params), list(map(exact, params))
    for step in range(1, 6):
        opt.boost = float(step**2)
        give_gradients(params, step, math.nan)
        opt.step()
        give_gradients(params, step)
        opt.step()
        norm = torch.cat([exact(p.grad).flatten() for p in params]).norm()
        for i, p in enumerate(params):
            totals[i] = totals[i] + exact(p.grad) / norm
            wanted[i] = (wanted[i] - 0.25 * step * totals[i].sign()) * (0.5 if p.dim() > 1 else 1)
            averages[i] = (averages[i] + wanted[i]) / 2
    actual = [params, [opt.state[p]["total"] for p in params], opt.ema_parameters()]
    torch.testing.assert_close(
        [list(map(exact, each)) for each in actual], [wanted, totals, averages], rtol=1e-5, atol=1e-5
    )


def test_a_subclass_may_build_on_a_built_in_rule(device):
    class Bounded(ew.optim.AdamW):
        def rule(self, param, grad, state, group):
            super().rule(param, grad, state, group)
            param.clamp_(-1, 1)

    params = parameters(device)
    plain = copies(params)
    train(Bounded(params, lr=0.1), [0])
    train(torch.optim.AdamW(plain, lr=0.1), [0])
    torch.testing.assert_close(params, [p.clamp(-1, 1) for p in plain])


def test_a_rule_may_change_its_gradient_without_touching_the_real_one(device):
    class Doubling(ew.optim.Optimizer):
        def rule(self, param, grad, state, group):
            param -= grad.mul_(2)

    p = torch.nn.Parameter(torch.zeros(5, device=device))
    p.grad = (gradient := make((5,), device=device)).clone()
    Doubling([p], {}).step()
    assert_identical([p.detach(), p.grad], [-2 * gradient, gradient])


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=name_of)
def test_a_rule_may_move_state_between_entries_and_read_a_parameter_s_attributes(device, dtype):
    class Delayed(ew.optim.Optimizer):
        def initial_state(self, group):
            return {"newer": 0, "older": 0}

        def rule(self, param, grad, state, group):
            state["older"], state["newer"] = state["newer"], grad
            param -= getattr(param, "scale", 1.0) * state["older"]

    params = [torch.nn.Parameter(torch.zeros(3, dtype=dtype, device=device)) for _ in range(3)]
    params[1].scale, params[2].scale = 2.0, 4.0
    opt = Delayed(params, {})
    for gradient in (1, 2, 4):
        for p in params:
            p.grad = torch.full_like(p, gradient)
        opt.step()
    assert [(p[0].item(), opt.state[p]["older"][0].item()) for p in params] == [(-3, 2), (-6, 2), (-12, 2)]
