"""A 16-bit parameter with its low bits steps as a float32 one does."""

import math

import pytest
import torch

import eachwise as ew
from compacting import INT8, Signum, assert_moved_alike
from harness import HALVES, cloned, counting, name_of
from optim_reference import NAMES, assert_identical, copies, fullest, give_gradients, parameters, snapshot, train

SHAPES = [(5, 3), (0,), (1031,), ()]


@pytest.mark.parametrize(("name", "dtype"), [*((each, torch.bfloat16) for each in NAMES), ("AdamW", torch.float16)])
def test_32_bits_give_float32_s_run(name, dtype, device):
    wide, params = parameters(device, shapes=SHAPES), parameters(device, dtype, SHAPES)
    features = {"ema_decay": 0.9, "max_grad_norm": 10.0, "state_dtype": torch.float32}
    opt, plain = fullest(name, params, master_bits=32, **features), fullest(name, wide, **features)
    opt.load_master_parameters(wide)
    for seed in range(4):
        give_gradients(params, seed)
        for p, q in zip(params, wide, strict=True):
            q.grad = p.grad.float()
        with counting() as counted:
            opt.step()
        assert counted.fallbacks == {}
        plain.step()
    torch.testing.assert_close(list(opt.master_parameters()), cloned(wide), rtol=1e-6, atol=1e-7)
    torch.testing.assert_close(opt.ema_parameters(), plain.ema_parameters(), rtol=1e-6, atol=1e-7)
    torch.testing.assert_close([p.float() for p in params], wide, rtol=torch.finfo(dtype).eps * 0.501, atol=1e-7)


@pytest.mark.parametrize("options", [{}, INT8], ids=["bfloat16", "int8"])
def test_24_bits_keep_a_fine_tune_s_small_updates(options, device):
    start = (0.02 * torch.randn(64, 128, device=device)).bfloat16()
    param, exact = start.clone().requires_grad_(), start.double().requires_grad_()
    opt, reference = ew.optim.AdamW([param], lr=2e-5, master_bits=24, **options), torch.optim.AdamW([exact], lr=2e-5)
    for seed in range(20):
        give_gradients([param], seed)
        exact.grad = param.grad.double()
        opt.step()
        reference.step()
    assert_moved_alike(opt.master_parameters(), [exact], [start], 0.05)


@pytest.mark.parametrize("dtype", HALVES, ids=name_of)
@pytest.mark.parametrize("bits", [24, 32])
def test_float32_weights_go_in_and_come_out(dtype, bits, device):
    values = torch.randn(200_000) * torch.randn(200_000).mul(3).exp().clamp_max(5000)
    values[:8] = torch.tensor([0.0, -0.0, math.inf, -math.inf, math.nan, 1 + 2**-8, -1 - 3 * 2**-8, 2 - 2**-23])
    param = torch.zeros(200_000, dtype=dtype, device=device, requires_grad=True)
    opt = ew.optim.SGD([param], lr=0, master_bits=bits)
    opt.load_master_parameters([values])
    param.grad = torch.zeros_like(param)
    opt.step()
    (found,), facts = opt.master_parameters(), torch.finfo(dtype)
    rtol = 0 if bits == 32 else facts.eps * 2**-9
    atol = 0 if dtype == torch.bfloat16 else 2**-37 if bits == 32 else 2**-32
    found[2:4] = found[2:4].where(found[2:4].isinf(), values[2:4].to(device))  # 0 times infinity, as in PyTorch
    torch.testing.assert_close(found.cpu(), values, rtol=rtol, atol=atol, equal_nan=True)
    torch.testing.assert_close(param[5:].float(), found[5:], rtol=facts.eps / 2, atol=facts.tiny * facts.eps / 2)
    assert opt.state[param]["master:low_bits"].element_size() == bits // 8 - 2


@pytest.mark.parametrize(("at_random", "expected"), [(False, 1), (True, 1 - 50 * 2**-20)])
def test_updates_below_24_bits_need_stochastic_rounding(at_random, expected, device):
    param = torch.ones(4096, dtype=torch.bfloat16, device=device, requires_grad=True)
    opt = ew.optim.SGD([param], lr=2**-20, master_bits=24, stochastic_rounding=at_random)
    param.grad = torch.ones_like(param)
    for _ in range(50):
        opt.step()
    assert next(opt.master_parameters()).double().mean().item() == pytest.approx(expected, abs=2e-6)


@pytest.mark.parametrize("dtype", HALVES, ids=name_of)
def test_weights_that_are_loaded_later_take_effect(dtype, device):
    params = parameters(device, dtype, [(1031,)])
    opt = Signum(params, master_bits=24)
    train(opt, range(2))
    loaded = torch.randn(1031, device=device).to(dtype)
    loaded[:200], loaded[200:400] = 0.0, -0.0
    params[0].data.copy_(loaded)
    train(opt, [2])
    expected = loaded.float() - 0.01 * opt.state[params[0]]["average"].float().sign()
    error = (next(opt.master_parameters()) - expected).abs()
    assert (error <= torch.finfo(dtype).eps * (loaded.float().abs() * 0.51 + 1e-3)).all()


def test_use_ema_gives_the_master_weights_back(device):
    params = parameters(device, torch.bfloat16, SHAPES)
    opt = ew.optim.AdamW(params, master_bits=24, ema_decay=0.0)
    train(opt, range(2))
    masters = list(opt.master_parameters())
    torch.testing.assert_close(opt.ema_parameters(), masters, rtol=1e-6, atol=0)
    with opt.use_ema():
        assert_identical(cloned(params), [each.bfloat16() for each in opt.ema_parameters()])
    assert_identical(list(opt.master_parameters()), masters)


def test_wide_parameters_stay_as_they_are(device):
    params = [p for dtype in (torch.float32, torch.float64, torch.complex64) for p in parameters(device, dtype, [(9,)])]
    pair = ew.optim.AdamW(params, master_bits=24), ew.optim.AdamW(copies(params))
    for opt in pair:
        train(opt, range(2))
    assert_identical(*map(snapshot, pair))
    assert_identical(list(pair[0].master_parameters()), cloned(params))


@pytest.mark.parametrize(
    ("option", "value"),
    [*(("master_bits", each) for each in (16, 0, 24.0, "24", True)), ("offload", "cpu"), ("state_dtype", torch.uint8)],
)
def test_a_bad_option(option, value, device):
    params = parameters(device, torch.bfloat16, SHAPES)
    with pytest.raises(ValueError, match=f"^{option} must be"):
        ew.optim.AdamW(params, **{option: value})
    with pytest.raises(ValueError, match=rf"param_groups\[0\]: {option} must be"):
        ew.optim.AdamW([{"params": params, option: value}])
    opt = ew.optim.AdamW(params, master_bits=32)
    train(opt, range(1))
    before, opt.param_groups[0][option] = snapshot(opt), value
    with pytest.raises(ValueError, match=rf"param_groups\[0\]: {option} must be"):
        opt.step()
    assert_identical(snapshot(opt), before)


@pytest.mark.parametrize(
    ("values", "message"),
    [([torch.ones(3)], "values has 1 tensors"), ([torch.ones(3)] * 2, r"values\[1\]"), ([torch.ones(3), 1], "int")],
)
def test_bad_master_weights(values, message, device):
    opt = ew.optim.AdamW(parameters(device, torch.bfloat16, [(3,), (4,)]), master_bits=24)
    before = snapshot(opt)
    with pytest.raises(ValueError, match=message):
        opt.load_master_parameters(values)
    assert_identical(snapshot(opt), before)
