"""Muon and Adafactor beside PyTorch's, and Lamb's `always_adapt` beside timm's."""

import copy
import io
import math
import warnings

import pytest
import torch

import eachwise as ew
from compacting import INT8, assert_moved_alike
from eachwise._trace import staged
from harness import cloned, counting, no_synchronization
from optim_reference import assert_identical, copies, exact, give_gradients, parameters, snapshot, train

MATRICES = [(24, 40), (40, 24), (16, 16), (24, 40), (1, 9), (24, 40)]
MODEL = [(64, 128), (64,), (8, 4, 3, 3), (), (0, 3), (64, 128), (4160,)]
# bfloat16 iterations turn one other rounding into a difference of about a hundredth.
ITERATED = 0.02


def reloaded(opt):
    torch.save(opt.state_dict(), file := io.BytesIO())
    return torch.load(io.BytesIO(file.getvalue()), weights_only=True)


def follow(name, device, shapes, steps, tolerance, **options):
    params = parameters(device, shapes=shapes)
    start, twins = cloned(params), copies(params)
    ours, stock = getattr(ew.optim, name)(params, **options), getattr(torch.optim, name)(twins, **options)
    with counting() as counted:
        train(ours, range(steps))
    train(stock, range(steps))
    assert counted.fallbacks == {}
    assert_moved_alike(params, twins, start, tolerance)
    for p, q in zip(params, twins, strict=True):
        for key, value in stock.state[q].items():
            torch.testing.assert_close(ours.state[p][key].cpu(), value.cpu(), rtol=1e-4, atol=1e-6)


@pytest.mark.parametrize(
    "options",
    [{}, {"nesterov": False, "adjust_lr_fn": "match_rms_adamw"}, {"ns_steps": 2, "ns_coefficients": (1.5, -0.5, 0.0)}],
    ids=str,
)
def test_muon_follows_pytorch(device, options):
    follow("Muon", device, MATRICES, 100, ITERATED, lr=0.01, weight_decay=0.01, **options)


@pytest.mark.parametrize(
    "options", [{}, {"lr": 0.5, "weight_decay": 0.1, "d": 1.1, "eps": (1e-3, 3.0), "maximize": True}], ids=str
)
def test_adafactor_follows_pytorch(device, options):
    follow("Adafactor", device, [(24, 40), (31,), (), (3, 5, 7), (8, 4, 3, 3), (1, 9), (9, 1)], 100, 1e-4, **options)


def test_adafactor_takes_its_least_variance_from_the_stored_dtype(device):
    params = parameters(device, torch.bfloat16, [(6, 5), (7,)])
    twins = [exact(p).requires_grad_() for p in params]
    give_gradients(params, 0, 1e-3)
    for p, q in zip(params, twins, strict=True):
        q.grad = exact(p.grad)
    ew.optim.Adafactor(params, lr=0.5).step()
    torch.optim.Adafactor(twins, lr=0.5, eps=(torch.finfo(torch.bfloat16).eps, 1e-3)).step()
    torch.testing.assert_close(list(map(exact, params)), list(map(exact, twins)), rtol=2**-8, atol=0)


@pytest.mark.parametrize("name", ["Muon", "Adafactor"])
def test_checkpoints_go_both_ways(device, name):
    params = parameters(device, shapes=MATRICES)
    twins, start = copies(params), cloned(params)
    whole, opt = getattr(torch.optim, name)(twins, lr=0.02), getattr(torch.optim, name)(params, lr=0.02)
    train(whole, range(9))
    for library, seeds in ((torch, range(3)), (ew, range(3, 6)), (torch, range(6, 9))):
        saved, opt = reloaded(opt), getattr(library.optim, name)(params)
        with warnings.catch_warnings(action="error"):
            opt.load_state_dict(saved)
        train(opt, seeds)
    assert_moved_alike(params, twins, start, ITERATED if name == "Muon" else 1e-4)


@pytest.mark.parametrize("name", ["Muon", "Adafactor"])
@pytest.mark.parametrize("options", [{}, {**INT8, "master_bits": 24, "stochastic_rounding": True}], ids=str)
def test_a_resumed_run_has_the_same_bits(device, name, options):
    params = parameters(device, torch.bfloat16, MODEL)
    opt = getattr(ew.optim, name)(params, max_grad_norm=1.0, ema_decay=0.9, **options)
    train(opt, range(2))
    resumed = getattr(ew.optim, name)(copies(params))
    resumed.load_state_dict(reloaded(opt))
    for each in (opt, resumed):
        train(each, range(2, 4))
    assert_identical(snapshot(resumed), snapshot(opt))


def test_muon_takes_a_whole_model(device):
    convolution, experts, vector, embedding, biases = params = parameters(
        device, shapes=[(8, 4, 3, 3), (3, 10, 6), (7,), (9, 5), (3, 10)]
    )
    convolution.data = convolution.data.contiguous(memory_format=torch.channels_last)
    groups = [
        {"params": [convolution, vector]},
        {"params": [experts, biases], "experts": True},
        {"params": [embedding], "use_muon": False, "lr": 0.1, "betas": (0.5, 0.6), "eps": 0.1},
    ]
    opt = ew.optim.Muon(groups, lr=0.02, adamw_lr_ratio=0.25, adamw_weight_decay=0.5)

    def pieces(tensors):
        return [tensors[0].flatten(1), *tensors[1], tensors[2], tensors[4], tensors[3]]

    twins, start = copies(pieces(params)), cloned(pieces(params))
    stock = [
        torch.optim.Muon(twins[:4], lr=0.02),
        torch.optim.AdamW(twins[4:6], lr=0.005, betas=(0.9, 0.95), weight_decay=0.5),
        torch.optim.AdamW(twins[6:], lr=0.025, betas=(0.5, 0.6), eps=0.1, weight_decay=0.5),
    ]
    schedules = [torch.optim.lr_scheduler.ExponentialLR(each, 0.8) for each in (opt, *stock)]
    for seed in range(5):
        give_gradients(params, seed)
        for twin, grad in zip(twins, pieces([p.grad for p in params]), strict=True):
            twin.grad = grad.clone()
        for each in (opt, *stock, *schedules):
            each.step()
    assert_moved_alike(pieces(params)[:4], twins[:4], start[:4], ITERATED)
    assert_moved_alike(pieces(params)[4:], twins[4:], start[4:], 1e-4)


def test_muon_clips_skips_and_averages(device):
    params = parameters(device, shapes=MATRICES)
    twins, start = copies(params), cloned(params)
    opt = ew.optim.Muon(params, lr=0.02, max_grad_norm=1.0, skip_nonfinite=True, ema_decay=0.5)
    stock, averages = torch.optim.Muon(twins, lr=0.02), cloned(params)
    for seed, scale in enumerate([1, 100, math.nan, 0.001]):
        for each in (params, twins):
            give_gradients(each, seed, scale)
        before = snapshot(opt)
        opt.step()
        if math.isnan(scale):
            assert_identical(snapshot(opt), before)
            continue
        torch.nn.utils.clip_grad_norm_(twins, 1.0)
        stock.step()
        torch._foreach_lerp_(averages, cloned(twins), 0.5)
    assert_moved_alike([*params, *opt.ema_parameters()], twins + averages, start * 2, ITERATED)


def test_muon_with_8_bit_state_and_master_weights(device):
    params = parameters(device, torch.bfloat16, MODEL)
    start, wide = cloned(params), copies([p.float() for p in params])
    opt, twin = ew.optim.Muon(params, lr=0.005, master_bits=24, **INT8), ew.optim.Muon(wide, lr=0.005)
    for each in (opt, twin):
        train(each, range(10))
    assert "momentum_buffer:codes" in opt.state[params[0]]
    assert "exp_avg_sq:codes" in opt.state[params[-1]]
    assert_moved_alike(opt.master_parameters(), wide, start, 0.06)


def test_bfloat16_momentum_is_not_normalized(device):
    (p,) = parameters(device, torch.bfloat16, [(8, 12)])
    opt = ew.optim.Muon([p], nesterov=False, momentum=0.5)
    train(opt, [0])
    assert_identical(opt.state[p]["momentum_buffer"], p.grad / 2)


def test_a_matrix_of_zeros_gives_no_nan(device):
    (p,) = parameters(device, shapes=[(8, 12)])
    p.grad, start = torch.zeros_like(p), p.detach().clone()
    ew.optim.Muon([p], weight_decay=0).step()
    assert_identical(p.detach(), start)


def test_like_shapes_share_products_within_a_bound(monkeypatch):
    monkeypatch.setattr(staged, "_MOST_STACKED", 3 * 8 * 12)
    opt = ew.optim.Muon([{"params": [p], "lr": at} for at, p in enumerate(parameters("cpu", shapes=[(8, 12)] * 7))])
    train(opt, [0])
    with torch.profiler.profile(record_shapes=True) as profile:
        train(opt, [1])
    batches = [event.input_shapes[0][0] for event in profile.events() if event.name == "aten::baddbmm"]
    assert batches == [3] * 20 + [1] * 10


@pytest.mark.parametrize("name", ["Muon", "Adafactor"])
def test_a_step_can_be_captured(gpu, name):
    params = parameters(gpu, shapes=MODEL)
    opt = getattr(ew.optim, name)(params, max_grad_norm=1.0, skip_nonfinite=True)
    train(opt, [0, 1])
    twin = copy.deepcopy(opt)
    train(twin, [1, 1])
    with no_synchronization():
        opt.step()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        opt.step()
    graph.replay()
    assert_identical(snapshot(opt), snapshot(twin))


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("Muon", {"ns_steps": 100}, "ns_steps must be an int from 0 to 99"),
        ("Muon", {"ns_coefficients": (1, 2)}, "ns_coefficients must be three"),
        ("Muon", {"adjust_lr_fn": "rms"}, "adjust_lr_fn must be"),
        ("Muon", {"adamw_betas": (0.9, 1)}, r"adamw_betas\[1\] must be"),
        ("Muon", {"betas": (0.9, 0.9)}, "Muon has no betas"),
        ("Adafactor", {"eps": 1e-3}, "eps must be a pair"),
        ("Adafactor", {"d": 0.5}, "d must be at least 1"),
        ("Adafactor", {"beta2_decay": 0.8}, "beta2_decay must be"),
    ],
)
def test_bad_options(name, options, message):
    with pytest.raises(ValueError, match=r"param_groups\[0\]: " + message):
        getattr(ew.optim, name)([{"params": parameters("cpu"), **options}])


@pytest.mark.parametrize("name", ["Muon", "Adafactor"])
def test_complex_parameters_are_refused(name):
    with pytest.raises(TypeError, match=r'param_groups\[0\]\["params"\]\[0\] is complex'):
        getattr(ew.optim, name)(parameters("cpu", torch.complex64))


def test_lamb_without_always_adapt_is_timms(device):
    def groups(params):
        return [{"params": params[:1]}, {"params": params[1:], "weight_decay": 0}]

    params = parameters(device, shapes=[(5, 3), (7,)])
    twins, start = copies(params), cloned(params)
    theirs = pytest.importorskip("timm.optim").Lamb(groups(twins), max_grad_norm=None)
    opt = ew.optim.Lamb(groups(params), always_adapt=False)
    for each in (opt, theirs):
        train(each, range(5))
    opt = ew.optim.Lamb(groups(params))
    opt.load_state_dict(theirs.state_dict())
    for each in (opt, theirs):
        train(each, range(5, 10))
    assert_moved_alike(params, twins, start, 1e-3)
