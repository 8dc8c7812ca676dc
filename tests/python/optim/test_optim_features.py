"""Clipping, skipping, averaging, stochastic rounding and loss scaling."""

import math

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

import eachwise as ew
from harness import cloned, counting, no_synchronization, profiled_kernels
from optim_reference import (
    NAMES,
    Twin,
    assert_identical,
    copies,
    exact,
    follow,
    fullest,
    give_gradients,
    parameters,
    snapshot,
    train,
)


class Watching(TorchDispatchMode):
    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        return function(*args, **(kwargs or {}))


def test_one_norm_covers_all_groups_and_dtypes_and_leaves_the_gradients(device):
    first, second = parameters(device, shapes=[(100,), (7,)]), parameters(device, torch.bfloat16, [(300,)])
    opt = ew.optim.SGD([{"params": first}, {"params": second, "max_grad_norm": None, "lr": 0}], lr=1, max_grad_norm=2)
    assert opt.grad_norm is None
    give_gradients(first + second, 0)
    before, gradients = list(map(exact, first)), cloned(p.grad for p in first + second)
    opt.step()
    norm = torch.cat(list(map(exact, gradients))).norm()
    torch.testing.assert_close(opt.grad_norm, norm.to(device, torch.float32))
    assert_identical([p.grad for p in first + second], gradients)
    for p, start in zip(first, before, strict=True):
        torch.testing.assert_close(p.detach().cpu(), (start - 2 * exact(p.grad) / norm).float())


def test_each_steps_norm_is_a_tensor_of_its_own(device):
    (p,) = params = parameters(device, shapes=[(4,)])
    opt, norms = ew.optim.SGD(params, max_grad_norm=math.inf), []
    for gradient in (torch.ones_like(p), 3 * torch.ones_like(p), None):
        p.grad = gradient
        opt.step()
        norms.append(opt.grad_norm)
    assert torch.stack(norms).tolist() == [2, 6, 0]


@pytest.mark.parametrize(("dtype", "size"), [(torch.float16, 60000), (torch.float32, 3e30)])
def test_gradients_whose_squares_overflow_are_clipped(device, dtype, size):
    p = torch.nn.Parameter(torch.zeros(2, dtype=dtype, device=device))
    p.grad = torch.full_like(p, size)
    opt = ew.optim.SGD([p], lr=1, max_grad_norm=1, skip_nonfinite=True)
    opt.step()
    torch.testing.assert_close(p.detach(), torch.full_like(p, -(0.5**0.5)))
    assert opt.grad_norm.item() == pytest.approx(size * 2**0.5)


@pytest.mark.parametrize("bad", [math.inf, math.nan])
@pytest.mark.parametrize("name", NAMES)
def test_a_skipped_step_leaves_no_mark(device, name, bad):
    params = parameters(device, torch.bfloat16)
    features = {"skip_nonfinite": True, "ema_decay": 0.9, "stochastic_rounding": True}
    opt, undisturbed = fullest(name, params, **features), fullest(name, copies(params), **features)
    for seed in range(3):
        give_gradients(params, seed)
        params[2].grad[-1] = bad
        opt.step()
        assert not opt.grad_norm.isfinite()
        train(opt, [seed])
    train(undisturbed, range(3))
    assert_identical(snapshot(opt), snapshot(undisturbed))


@pytest.mark.parametrize("name", ["AdamW", "Lamb"])
def test_steps_that_pytorch_runs_are_the_same(device, name):
    params = parameters(device)
    features = {"max_grad_norm": 1.0, "ema_decay": 0.9}
    opt, twin = getattr(ew.optim, name)(params, skip_nonfinite=True, **features), Twin(name, params, **features)
    for seed in range(3):
        for scale in (math.nan, 1):
            give_gradients(params, seed, scale)
            with counting() as counted, Watching():
                opt.step()
            assert counted.launches == 0
        twin.step()
    twin.assert_followed_by(opt)


def test_the_decay_may_change_and_be_a_tensor(device):
    params = parameters(device)
    opt, twin = ew.optim.SGD(params, lr=0.1, ema_decay=0.5), Twin("SGD", params, lr=0.1, ema_decay=0.5)
    for seed, decay in enumerate([0.5, 0, torch.tensor(0.25, device=device), torch.tensor([0.75]), 1]):
        opt.param_groups[0]["ema_decay"], twin.ema_decay = decay, float(decay)
        follow(opt, twin, [seed])


def test_averages_are_listed_for_every_parameter_and_create_no_state(device):
    params = parameters(device, torch.bfloat16, [(3,), (4,), (5,)])
    opt = ew.optim.SGD([{"params": params[:2]}, {"params": params[2:], "ema_decay": None}], lr=1, ema_decay=0.5)
    start = [p.detach().float() for p in params]
    assert_identical(opt.ema_parameters(), start)
    assert not opt.state
    give_gradients(params[1:], 0)
    opt.step()
    now = [p.detach().float() for p in params]
    assert_identical(opt.ema_parameters(), [start[0], (start[1] + now[1]) / 2, now[2]])
    assert params[0] not in opt.state


def test_use_ema_swaps_the_averages_in_and_back_out(device):
    params = parameters(device, torch.bfloat16)
    opt = ew.optim.AdamW(params, lr=0.1, ema_decay=0.9)
    with opt.use_ema():
        assert not opt.state
    train(opt, range(3))
    before = snapshot(opt)

    def evaluate():
        with opt.use_ema():
            assert_identical([p.detach() for p in params], [each["ema"].bfloat16() for each in before[1]])
            assert_identical(snapshot(opt)[1], before[1])
            opt.step()

    with pytest.raises(RuntimeError, match="inside use_ema"):
        evaluate()
    assert_identical(snapshot(opt), before)
    train(opt, [3])


def test_use_ema_reaches_past_the_cache_of_autocast(device):
    model, x = torch.nn.Linear(4, 4, device=device), torch.ones(4, device=device)
    opt = ew.optim.SGD(model.parameters(), lr=1, ema_decay=1.0)
    with torch.autocast(device, torch.bfloat16):
        first = model(x)
    train(opt, [0])
    with torch.autocast(device, torch.bfloat16):
        trained = model(x)
        with opt.use_ema():
            assert_identical(model(x), first)
        assert_identical(model(x), trained)


def test_there_are_no_averages_without_a_decay():
    opt = ew.optim.SGD(parameters("cpu"))
    with pytest.raises(RuntimeError, match="ema_decay"):
        opt.ema_parameters()
    with pytest.raises(RuntimeError, match="ema_decay"), opt.use_ema():
        pass


def test_small_updates_add_up_with_stochastic_rounding(device):
    p = torch.nn.Parameter(torch.ones(20_000, dtype=torch.bfloat16, device=device))
    p.grad = torch.ones_like(p)
    opt = ew.optim.SGD([p], lr=1e-4, stochastic_rounding=True, ema_decay=0.999)
    for _ in range(1000):
        opt.step()
    assert exact(p).mean() == pytest.approx(0.900, abs=6e-4)
    assert exact(opt.ema_parameters()[0]).mean() == pytest.approx(0.9632, abs=6e-4)
    # Independent choices give a binomial spread; noise that repeated between steps would give more.
    chance = 1e-4 / 2**-8
    assert exact(p).std() == pytest.approx(2**-8 * math.sqrt(1000 * chance * (1 - chance)), rel=0.03)


def test_small_updates_of_state_add_up_too(device):
    p = torch.nn.Parameter(torch.ones(20_000, device=device))
    p.grad = torch.ones_like(p)
    opt = ew.optim.Adam([p], stochastic_rounding=True, state_dtype=torch.bfloat16)
    for _ in range(1000):
        opt.step()
    assert exact(opt.state[p]["exp_avg_sq"]).mean() == pytest.approx(1 - 0.999**1000, abs=2e-3)


def rounded_once(device, values, count=1, seed=0):
    """What `count` bfloat16 parameters, and the state of each, make of float32 values."""
    params = [torch.nn.Parameter(torch.zeros(len(values), dtype=torch.bfloat16, device=device)) for _ in range(count)]
    for p in params:
        p.grad_dtype = None
        p.grad = values.to(device)
    opt = ew.optim.SGD(params, lr=1, momentum=0.5, stochastic_rounding=True, rounding_seed=seed)
    opt.step()
    return [-p.detach().cpu() for p in params] + [opt.state[p]["momentum_buffer"].cpu() for p in params]


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize("fraction", [0, 1 / 256, 0.25, 0.5, 0.9])
def test_rounding_goes_to_a_neighbour_with_the_right_chance(device, fraction, sign):
    rounded = rounded_once(device, torch.full((200_000,), sign * (1 + fraction / 128)))[0].double()
    ups = (rounded * sign - 1) * 128
    assert set(ups.unique().tolist()) <= {0, 1}
    assert abs(ups.mean() - fraction) <= 4 * math.sqrt(fraction * (1 - fraction) / len(ups))


def test_rounding_keeps_what_bfloat16_holds(device):
    every = torch.arange(-(2**15), 2**15, dtype=torch.int16).view(torch.bfloat16)
    nans = torch.tensor([0x7FFFFFFF, -1, 0x7F800001], dtype=torch.int32).view(torch.float32)
    values = torch.cat([every.float(), nans])
    assert_identical(rounded_once(device, values)[1], values.bfloat16())


def test_the_noise_is_unrelated_between_elements_tensors_and_seeds(device):
    halfway = torch.full((100_000,), 1 + 2**-8)
    draws = rounded_once(device, halfway, count=2) + rounded_once(device, halfway, seed=1)
    draws += [draws[0].roll(shift) for shift in (1, 2, 256)]
    related = torch.stack(draws).double().corrcoef() - torch.eye(len(draws))
    assert related.abs().max() < 4.5 / math.sqrt(len(halfway))


def test_the_noise_depends_on_no_generator_device_or_route(device):
    values = torch.randn(5000)
    wanted, generator = rounded_once("cpu", values, count=2), torch.manual_seed(5).get_state()
    assert_identical(rounded_once(device, values, count=2), wanted)
    with Watching():
        assert_identical(rounded_once(device, values, count=2), wanted)
    assert torch.equal(torch.get_rng_state(), generator)


def test_the_noise_of_a_parameter_does_not_depend_on_which_others_have_gradients(device):
    params = parameters(device, torch.bfloat16, [(100,)] * 3)
    results = []
    for first in (0, 2):
        own = copies(params)
        for p in own[first:]:
            p.grad = torch.ones_like(p)
        ew.optim.SGD([{"params": own[:1]}, {"params": own[1:]}], stochastic_rounding=True).step()
        results.append(own[2].detach())
    assert_identical(*results)
    assert not torch.equal(results[0], params[2])


@pytest.mark.parametrize("unscales_first", [False, True])
@pytest.mark.parametrize("features", [{}, {"max_grad_norm": 3.0, "ema_decay": 0.9}], ids=str)
@pytest.mark.parametrize("name", ["AdamW", "SGD"])
def test_grad_scaler(device, name, features, unscales_first):
    params = parameters(device)
    options = {"momentum": 0.9, "dampening": 0.5} if name == "SGD" else {}
    opt, twin = getattr(ew.optim, name)(params, **options, **features), Twin(name, params, **options, **features)
    scaler = torch.amp.GradScaler(device, init_scale=1024, growth_interval=2)
    scaler.scale(torch.ones((), device=device))
    for seed, overflows in enumerate([True, False, False, False, True, False]):
        give_gradients(params, seed, scaler.get_scale())
        if overflows:
            params[0].grad[0, 0] = math.inf
        else:
            twin.step(scaler.get_scale())
        if unscales_first:
            scaler.unscale_(opt)
        scaler.step(opt)
        scaler.update()
    assert scaler.get_scale() == 512
    twin.assert_followed_by(opt)


@pytest.mark.parametrize("name", ["AdamW", "Lamb"])
def test_no_step_synchronizes(gpu, name):
    params = parameters(gpu)
    lr, decay = torch.tensor(0.1, device=gpu), torch.tensor(0.9, device=gpu)
    opt = getattr(ew.optim, name)(params, lr=lr, max_grad_norm=1.0, skip_nonfinite=True, ema_decay=decay)
    scaler = torch.amp.GradScaler()
    scaler.scale(torch.ones((), device=gpu))
    give_gradients(params, 0)
    with no_synchronization():
        for _ in range(2):
            scaler.step(opt)
            scaler.update()
    assert opt.state[params[0]]["step"] == 2


def test_a_step_is_two_passes_and_two_small_kernels(gpu):
    params = parameters(gpu, torch.bfloat16, [(1000,)] * 200)
    groups = [{"params": params[:150]}, {"params": params[150:], "weight_decay": 0, "lr": 0.1}]
    opt = ew.optim.AdamW(groups, max_grad_norm=1.0, skip_nonfinite=True, ema_decay=0.9, stochastic_rounding=True)
    train(opt, [0])
    opt.grad_scale, opt.found_inf = torch.tensor(2.0, device=gpu), torch.tensor(0.0, device=gpu)
    with profiled_kernels() as names:
        opt.step()
    assert ["tile_kernel" in name for name in names] == [True, False, True, False]
    assert all("eachwise" in name for name in names)


def test_a_step_of_100_million_parameters_takes_under_4_mib(gpu):
    params = [torch.nn.Parameter(torch.ones(10**6, dtype=torch.bfloat16, device=gpu)) for _ in range(100)]
    for p in params:
        p.grad = torch.ones_like(p)
    for opt in (ew.optim.AdamW(params, max_grad_norm=1.0, ema_decay=0.9), ew.optim.Lamb(params, max_grad_norm=1.0)):
        opt.step()
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        opt.step()
        assert torch.cuda.max_memory_allocated() - before < 4 * 2**20
