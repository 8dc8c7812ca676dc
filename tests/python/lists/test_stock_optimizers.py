"""Under enable(), torch.optim and the gradient scaler follow their stock runs."""

import contextlib
import inspect
import itertools
import math

import pytest
import torch
from torch import optim

from eachwise._fuse_step import switch
from harness import FLOATS, HALVES, cloned, counting, make_list, name_of, serving, with_gradients
from reference import assert_same

SHAPES = [(5, 3), (1031,), (1,), (2, 3, 7)]

FOREACH = [
    (optim.Adadelta, {"weight_decay": 0.1}),
    (optim.Adafactor, {"weight_decay": 0.1}),
    (optim.Adagrad, {"lr_decay": 0.1, "weight_decay": 0.1}),
    (optim.Adam, {}),
    (optim.Adam, {"amsgrad": True, "maximize": True, "weight_decay": 0.1}),
    (optim.AdamW, {}),
    (optim.Adamax, {"weight_decay": 0.1}),
    (optim.ASGD, {"t0": 5}),
    (optim.NAdam, {"weight_decay": 0.1, "decoupled_weight_decay": True}),
    (optim.RAdam, {}),
    (optim.RMSprop, {"momentum": 0.9, "centered": True}),
    (optim.Rprop, {}),
    (optim.SGD, {"momentum": 0.9, "nesterov": True, "weight_decay": 0.1}),
]
FUSED = [
    (optim.Adagrad, {}),
    (optim.Adagrad, {"lr_decay": 0.1, "weight_decay": 0.1, "maximize": True, "initial_accumulator_value": 0.5}),
    (optim.Adam, {}),
    (optim.Adam, {"amsgrad": True, "maximize": True, "weight_decay": 0.1, "betas": (0.0, 0.9)}),
    (optim.AdamW, {"weight_decay": 0.1}),
    (optim.AdamW, {"amsgrad": True, "weight_decay": 0, "eps": 0.1}),
    (optim.SGD, {}),
    (optim.SGD, {"momentum": 0.9, "dampening": 0.3, "maximize": True}),
    (optim.SGD, {"momentum": 0.9, "nesterov": True, "weight_decay": 0.1}),
]
CASES = [
    pytest.param(kind, {**options, form: True}, id=f"{kind.__name__}-{form}-{'-'.join(options)}")
    for form, rows in (("foreach", FOREACH), ("fused", FUSED))
    for kind, options in rows
]
FUSED_CASES = CASES[len(FOREACH) :]


@pytest.fixture(autouse=True)
def _op_by_op(monkeypatch):
    """These are the list operations' tests, as a step that cannot be fused calls them."""
    monkeypatch.setattr(switch, "is_switched_on", lambda _: False)


@pytest.fixture(autouse=True)
def _adagrad_on_any_device(monkeypatch):
    """torch 2.11 has the fused Adagrad operator for CUDA, but its optimizer refuses to call it."""
    monkeypatch.setattr(inspect.getmodule(optim.Adagrad), "_device_dtype_check_for_fused", lambda *_, **__: None)


def state_of(optimizer):
    parameters = optimizer.param_groups[0]["params"]
    kept = [value for p in parameters for value in optimizer.state[p].values() if isinstance(value, torch.Tensor)]
    return cloned([*parameters, *kept])


def train(kind, options, device, dtype=torch.float32, scaled=False, steps=20):
    """The parameters, the optimizer's state and the last gradients. With a scaler, two steps overflow."""
    torch.manual_seed(1)
    parameters = [torch.nn.Parameter(x) for x in make_list(dtype, device, SHAPES)]
    optimizer = kind(parameters, **{"lr": 0.01, **options})
    scaler = torch.amp.GradScaler(device, init_scale=96.0, growth_interval=6, enabled=scaled)
    for step in range(steps):
        for parameter, gradient in zip(parameters, make_list(dtype, device, SHAPES), strict=True):
            parameter.grad = scaler.scale(gradient)
        if scaled and step in (3, 11):
            parameters[1].grad[-1] = math.inf if step == 3 else math.nan
        scaler.step(optimizer)
        scaler.update()
    return [*state_of(optimizer), *(p.grad for p in parameters), torch.tensor(scaler.get_scale())]


def check_against_stock(kind, options, device, *args, stock_options=None, ulps=32, **more):
    stock_device = "cpu" if kind is optim.Adagrad and "fused" in options else device
    wanted = train(kind, stock_options or options, stock_device, *args, **more)
    with serving(), counting() as counted:
        results = train(kind, options, device, *args, **more)
    assert_same([x.cpu() for x in results], [x.cpu() for x in wanted], ulps=ulps, scale=4)
    assert counted.calls > 0
    assert counted.fallbacks == {}


@pytest.mark.parametrize("scaled", [False, True], ids=["plain", "scaled"])
@pytest.mark.parametrize(("kind", "options"), CASES)
def test_twenty_steps(kind, options, scaled, device):
    check_against_stock(kind, options, device, scaled=scaled)


def test_every_optimizer_with_such_a_form_is_listed():
    for form, rows in (("foreach", FOREACH), ("fused", FUSED)):
        kinds = [kind for kind in vars(optim).values() if isinstance(kind, type) and issubclass(kind, optim.Optimizer)]
        having = {kind for kind in kinds if form in inspect.signature(kind).parameters}
        assert having == {kind for kind, _ in rows}


@pytest.mark.parametrize(("kind", "options"), FUSED_CASES)
def test_fused_in_double(kind, options, device):
    """Against the per-tensor form: some of PyTorch's fused kernels count steps in float."""
    wanted = train(kind, {**options, "fused": False, "foreach": False}, device, torch.float64)
    with serving():
        results = train(kind, options, device, torch.float64)
    assert_same(results[: len(SHAPES)], wanted[: len(SHAPES)], ulps=64, scale=4)


@pytest.mark.parametrize("dtype", HALVES, ids=name_of)
@pytest.mark.parametrize(("kind", "options"), [FUSED_CASES[i] for i in (1, 4, 8)])
def test_a_fused_step_in_16_bits_rounds_once(kind, options, dtype, device):
    values, gradients = make_list(dtype, device, SHAPES), make_list(dtype, device, SHAPES)

    def step(dtype, fused):
        parameters = with_gradients([g.to(dtype, copy=True) for g in gradients])
        for parameter, value in zip(parameters, values, strict=True):
            parameter.data.copy_(value)
        optimizer = kind(parameters, lr=0.25, **{**options, "fused": fused})
        with serving() if fused else contextlib.nullcontext():
            optimizer.step()
        return state_of(optimizer)

    results, precise = step(dtype, fused=True), step(torch.float32, fused=False)
    assert_same(results, [x.to(like) for x, like in zip(precise, results, strict=True)], ulps=8, scale=4)


@pytest.mark.parametrize("amsgrad", [False, True])
@pytest.mark.parametrize("step", [torch._fused_adam_, torch._fused_adamw_])
def test_fused_adam_with_bfloat16_state_for_float32_parameters(step, amsgrad, device):
    """It is the float32 step, with its state rounded."""
    weights = [make_list(device=device, shapes=SHAPES) for _ in range(2)]
    state = [[x.abs() for x in make_list(torch.bfloat16, device, SHAPES)] for _ in range(2 + amsgrad)]
    options = {"lr": 0.25, "beta1": 0.9, "beta2": 0.9, "weight_decay": 0.1, "eps": 1e-8, "maximize": False}

    def stepped(dtype):
        lists = [*map(cloned, weights), *([x.to(dtype, copy=True) for x in each] for each in state)]
        step(
            *lists, *[[]] * (not amsgrad), [torch.tensor(3.0, device=device)] * len(SHAPES), amsgrad=amsgrad, **options
        )
        return [x for each in lists for x in each]

    wanted = stepped(torch.float32)
    with serving(), counting() as counted:
        results = stepped(torch.bfloat16)
    assert (counted.calls, counted.fallbacks) == (1, {})
    assert_same(results, [x.to(like) for x, like in zip(wanted, results, strict=True)], ulps=8, scale=4)


@pytest.mark.parametrize("kind", [optim.Adam, optim.AdamW, optim.SGD, optim.Adagrad])
def test_a_tensor_as_learning_rate(kind, device):
    for place in {"cpu", device}:
        options = {"fused": True, "lr": torch.tensor(0.125, device=place)}
        check_against_stock(kind, options, device, stock_options={"fused": True, "lr": 0.125}, steps=3)


@pytest.mark.parametrize("kind", [optim.Adam, optim.NAdam, optim.RAdam, optim.ASGD, optim.Adamax, optim.Rprop])
def test_capturable(kind, gpu):
    check_against_stock(kind, {"foreach": True, "capturable": True}, gpu, ulps=64)


def test_complex_parameters(device):
    check_against_stock(optim.Adam, {"foreach": True}, device, torch.complex64)


@pytest.mark.parametrize(("kind", "options"), FUSED_CASES)
def test_found_inf_without_a_scale_skips_the_step(kind, options, device, enabled):
    parameters = with_gradients(make_list(device=device, shapes=SHAPES))
    optimizer = kind(parameters, lr=0.1, **options)
    optimizer.step()
    before = state_of(optimizer)
    optimizer.grad_scale, optimizer.found_inf = None, torch.ones((), device=device)
    with counting() as counted:
        optimizer.step()
    assert_same(state_of(optimizer), before)
    assert not counted.fallbacks


@pytest.mark.parametrize("dtype", FLOATS, ids=name_of)
def test_unscaling(dtype, device, enabled):
    inverse = torch.tensor([0.3], device=device)
    for special, strided in itertools.product([1.0, math.inf, -math.inf, math.nan], [False, True]):
        gradients = make_list(dtype, device)
        gradients[2] = gradients[2][::2] if strided else gradients[2]
        gradients[2][-1] = special
        wanted = [(g.to(torch.promote_types(dtype, torch.float32)) * inverse[0]).to(dtype) for g in gradients]
        found_inf = torch.zeros(1, device=device)
        torch._amp_foreach_non_finite_check_and_unscale_(gradients, found_inf, inverse)
        assert_same(cloned(gradients), wanted)
        assert found_inf.item() == (special != 1)


def test_unscaling_leaves_an_earlier_finding(device, enabled):
    found_inf = torch.ones(1, device=device)
    torch._amp_foreach_non_finite_check_and_unscale_(make_list(device=device), found_inf, found_inf.clone())
    assert found_inf.item() == 1
