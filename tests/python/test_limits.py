"""Very long lists work, and what is past a limit in docs/limits.md is refused quickly, in little memory."""

import itertools
import re
import time

import pytest
import torch

import eachwise as ew
from harness import ROOT, counting, serving, with_gradients
from isolation import in_new_process, memory_cap


def test_a_hundred_thousand_tensors_through_each_kind_of_call(device):
    @ew.fuse
    def normalize(x):
        x /= x.sum()
        return x.amax()

    weights = torch.arange(100_000, device=device) % 7 + 1.0
    memory = weights[:, None] * torch.tensor([1.0, 3.0], device=device)
    rows = memory.unbind()
    with counting() as counted, serving():
        assert torch.equal(torch.stack(torch._foreach_mul(rows, weights.tolist())), memory * weights[:, None])
        assert torch.equal(torch.stack(ew.foreach.norm(rows, 1)), 4 * weights)
        assert torch.equal(normalize(rows), torch.full_like(weights, 0.75))
        assert ew.clip_grad_norm_(with_gradients(rows), 50_000, 1).item() == 100_000
    torch.testing.assert_close(memory.cpu(), torch.tensor([0.125, 0.375]).expand(100_000, 2))
    assert counted.fallbacks == {}
    assert counted.launches < 2000


def test_an_optimizer_with_a_hundred_thousand_parameters(device):
    weights, gradients = torch.zeros(100_000, 2, device=device), torch.randn(100_000, 2, device=device)
    params = weights.unbind()
    for param, gradient in zip(params, gradients, strict=True):
        param.grad = gradient
    opt = ew.optim.SGD(params, lr=0.5, max_grad_norm=10.0)
    with counting() as counted:
        opt.step()
        opt.step()
    torch.testing.assert_close(weights, -10 * gradients / gradients.double().norm().item())
    assert counted.fallbacks == {}


def endless(x):
    while True:
        x += 1


def past_each_limit(device):
    """The error of each call, the most time that one took, and the tensor that they would have written."""
    x = torch.zeros(1, device=device)
    x.grad = torch.ones(1, device=device)
    bump = ew.fuse(lambda x, *others: x.add_(1))
    items = {"list": lambda: [x] * 1_000_001, "endless": lambda: itertools.repeat(x)}
    calls = {
        "lists": lambda: bump(*([x] for _ in range(33))),
        "very many lists": lambda: bump(*([x] for _ in range(10_000))),
        "tensors": lambda: bump([x], *x.expand(64).unbind()),
        "results": lambda: ew.fuse(lambda x: (x.add_(1),) * 33)([x]),
        "operations": lambda: ew.fuse(endless)([x]),
        "views": lambda: ew.fuse(lambda x: x.add_(1).expand(10**9).unbind()[0])([x]),
        "enabled": lambda: torch._foreach_add_(items["list"](), 1),
        "endless numbers": lambda: ew.foreach.add_([x], itertools.count()),
    }
    for kind, given in items.items():
        calls[f"foreach, {kind}"] = lambda given=given: ew.foreach.add_(given(), 1)
        calls[f"fuse, {kind}"] = lambda given=given: bump(given())
        calls[f"clip, {kind}"] = lambda given=given: ew.clip_grad_norm_(given(), 0.5)

    errors, seconds = {}, {}
    with serving(), memory_cap("cpu", 256 * 2**20):
        for name, call in calls.items():
            started = time.process_time()
            try:
                call()
            except Exception as error:
                errors[name] = f"{type(error).__name__}: {error}"
            seconds[name] = time.process_time() - started
    return errors, seconds, [x.item(), x.grad.item()]


LIMITS = {"lists": 32, "very many lists": 32, "tensors": 64, "results": 32, "operations": 10_000, "views": 256}


def test_each_limit_is_refused_under_a_cap(device):
    errors, seconds, values = in_new_process(past_each_limit, device)
    documented = re.findall(r"\| ([\d,]+) \| An error \|", (ROOT / "docs/limits.md").read_text())
    named = {name: f"{LIMITS.get(name, 1_000_000):,}" for name in seconds}
    assert set(named.values()) == set(documented)
    for name, limit in named.items():
        assert re.search(rf"\b{limit.replace(',', ',?')}\b", errors.get(name, "")), (name, errors.get(name))
    assert seconds == pytest.approx(dict.fromkeys(seconds, 0), abs=3)
    assert values == [0, 1]
