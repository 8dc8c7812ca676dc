"""Offloaded state gives the bits of state on the device.

Without a GPU the driver is a mock, and the CPU stands in for the device: all but the pinning and the stream is real.
"""

import copy
import gc

import pytest
import torch

import eachwise as ew
from compacting import INT8, SHAPES, Signum, state_bytes
from eachwise.optim import _pinned
from harness import cloned, counting, no_synchronization
from optim_reference import assert_identical, copies, parameters, snapshot

EVERYTHING = {**INT8, "master_bits": 24, "ema_decay": 0.9, "max_grad_norm": 1.0, "skip_nonfinite": True}


def train(opt, seeds):
    for seed in seeds:
        give_gradients(opt.param_groups[0]["params"], seed)
        opt.step()


def give_gradients(params, seed):
    """Whole numbers, whose norm is the same in any order of its sum."""
    generator = torch.Generator().manual_seed(seed)
    for p in params:
        p.grad = torch.randint(-3, 4, p.shape, generator=generator).to(p)


@pytest.fixture
def pinned(device, monkeypatch):
    """The size of each piece of memory that is pinned, by its address."""
    sizes, pin, unpin = {}, _pinned._pin, _pinned._unpin

    def noting_pin(address, size, where):
        sizes[address] = size
        return address if device == "cpu" else pin(address, size, where)

    def noting_unpin(address, where):
        sizes.pop(address, None)
        return device == "cpu" or unpin(address, where)

    monkeypatch.setattr(_pinned, "DEVICES", (device,))
    monkeypatch.setattr(_pinned, "_pin", noting_pin)
    monkeypatch.setattr(_pinned, "_unpin", noting_unpin)
    yield sizes
    gc.collect()
    assert sizes == {}


def assert_same(opt, other):
    assert_identical(*([p.detach() for p in each.param_groups[0]["params"]] for each in (opt, other)))
    states = [each.state_dict()["state"] for each in (opt, other)]
    torch.testing.assert_close(*states, rtol=0, atol=0, check_device=False)


def pair_of(kind, device, dtype=torch.bfloat16, **options):
    params = parameters(device, dtype, SHAPES)
    return kind(params, offload=True, **options), kind(copies(params), **options)


@pytest.mark.parametrize(
    ("kind", "dtype", "options"),
    [
        (ew.optim.AdamW, torch.bfloat16, EVERYTHING),
        (ew.optim.Lamb, torch.float32, {}),
        (ew.optim.Adam, torch.complex64, {"ema_decay": 0.5}),
        (Signum, torch.bfloat16, {"stochastic_rounding": True, **INT8}),
    ],
)
def test_it_changes_no_bit_and_pins_what_it_uses(kind, dtype, options, device, pinned):
    opt, plain = pair_of(kind, device, dtype, **options)
    with counting() as counted:
        train(opt, range(3))
    assert counted.fallbacks == {}
    train(plain, range(3))
    assert_same(opt, plain)
    moved = [
        each for state in opt.state.values() for name, each in state.items() if not name.endswith(("step", "scales"))
    ]
    assert pinned == {each.data_ptr(): each.nbytes for each in moved if each.numel()}
    assert all(each.is_cpu and (device == "cpu" or each.is_pinned() or not each.numel()) for each in moved)


def test_checkpoints_copies_and_switches(device, pinned):
    opt, plain = pair_of(ew.optim.AdamW, device, **EVERYTHING)
    train(opt, range(2))
    train(plain, range(2))
    addresses = set(pinned)
    opt.load_state_dict(plain.state_dict())
    assert set(pinned) == addresses
    loaded, kept = (ew.optim.AdamW(copies(opt.param_groups[0]["params"]), offload=each) for each in (True, False))
    for each in (loaded, kept):
        each.load_state_dict(opt.state_dict())
    assert len(pinned) == 2 * len(addresses)
    assert not kept.param_groups[0]["offload"]
    copied = copy.deepcopy(opt)
    plain.param_groups[0]["offload"] = True
    for each in (opt, plain, loaded, kept, copied):
        train(each, range(2, 4))
    assert len(pinned) == 4 * len(addresses)
    for each in (plain, loaded, kept, copied):
        assert_same(each, opt)
    with opt.use_ema(), kept.use_ema():
        assert_identical(*(cloned(each.param_groups[0]["params"]) for each in (opt, kept)))
    assert_identical(list(opt.master_parameters()), list(kept.master_parameters()))


@pytest.mark.parametrize("cause", ["the driver", "the system"])
def test_too_little_memory_changes_nothing(cause, device, pinned, monkeypatch):
    opt, plain = pair_of(ew.optim.AdamW, device, **EVERYTHING)
    before, groups, pin = snapshot(opt), opt.state_dict()["param_groups"], _pinned._pin
    train(plain, range(1))
    plain.param_groups[0]["lr"] = 0.5
    if cause == "the driver":
        monkeypatch.setattr(_pinned, "_pin", lambda *given: pin(*given) if len(pinned) < 5 else None)
    else:
        monkeypatch.setattr(_pinned, "_available_bytes", lambda: 10_000)
    for attempt in (lambda: train(opt, range(1)), lambda: opt.load_state_dict(plain.state_dict())):
        with pytest.raises(torch.OutOfMemoryError, match=r"offload=True: .* could not be pinned"):
            attempt()
        assert_identical(snapshot(opt), before)
        assert opt.state_dict()["param_groups"] == groups


def test_state_on_the_cpu_stays_where_it_is():
    opt, plain = pair_of(ew.optim.AdamW, "cpu", **EVERYTHING)
    train(opt, range(2))
    train(plain, range(2))
    assert_same(opt, plain)


def test_what_follows_a_step_sees_it_finished(gpu):
    params = parameters(gpu, torch.bfloat16, [(512, 1024)] * 2)
    opt, plain = ew.optim.AdamW(params, offload=True, **EVERYTHING), ew.optim.AdamW(copies(params), **EVERYTHING)
    give_gradients(params, 0)

    def step_late():
        torch.cuda._sleep(50_000_000)
        with no_synchronization():
            opt.step()
        train(plain, [0])
        torch.cuda._sleep(50_000_000)
        with no_synchronization():
            opt.step()

    step_late()
    seen, saved = params[0].detach().clone(), copy.deepcopy(opt.state_dict())
    train(plain, [0])
    assert_identical(seen, plain.param_groups[0]["params"][0].detach())
    torch.testing.assert_close(saved["state"], plain.state_dict()["state"], rtol=0, atol=0, check_device=False)
    assert state_bytes(opt, "cuda") < 0.13 * sum(map(torch.numel, params))
    step_late()
    opt.load_state_dict(saved)
    torch.cuda.synchronize()
    assert_identical(opt.state_dict()["state"], saved["state"])


@pytest.mark.parametrize("offload", [False, True])
def test_a_captured_step(offload, gpu):
    params = parameters(gpu, torch.bfloat16, SHAPES)
    opt, plain = ew.optim.AdamW(params, offload=offload, **EVERYTHING), ew.optim.AdamW(copies(params), **EVERYTHING)
    train(opt, [0])
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        opt.step()
    graph.replay()
    opt.load_state_dict(copy.deepcopy(opt.state_dict()))
    graph.replay()
    train(plain, [0, 0, 0])
    assert_same(opt, plain)


@pytest.mark.parametrize("offload", [False, True])
def test_a_grad_scaler_unscales_and_skips(offload, device, pinned):
    params = parameters(device, torch.float16, SHAPES)
    opt, plain = ew.optim.AdamW(params, offload=offload, **EVERYTHING), ew.optim.AdamW(copies(params), **EVERYTHING)
    scaler = torch.amp.GradScaler(device, init_scale=64.0, backoff_factor=0.5)
    for seed in range(3):
        give_gradients(params, seed)
        for p, q in zip(params, plain.param_groups[0]["params"], strict=True):
            q.grad, p.grad = p.grad, scaler.scale(p.grad.float()).half()
        if seed == 1:
            params[0].grad[0, 0] = torch.inf
        else:
            plain.step()
        scaler.step(opt)
        scaler.update()
    assert scaler.get_scale() == 32
    assert_same(opt, plain)
