"""Optimizers that are written to mislead a run on one parameter. Each gives its plain result, fused or not."""

import functools
import itertools
import logging
import math
import os
import random
import types

import numpy as np
import pytest
import torch

import eachwise as ew
from eachwise._fuse_step import plan
from stepping import Twins, parameters_of


class Base(torch.optim.Optimizer):
    """A subclass gives `update`, for one parameter, or `run`, for all."""

    def __init__(self, groups):
        super().__init__(groups, {"lr": 0.1})
        self.taken = 0

    def active(self):
        return [(p, group) for group in self.param_groups for p in group["params"] if p.grad is not None]

    @torch.no_grad()
    def step(self, closure=None):
        self.taken += 1
        for p, _ in self.active():
            if not self.state[p]:
                self.state[p].update(step=0, mean=torch.zeros_like(p))
            self.state[p]["step"] += 1
        return self.run()

    def run(self):
        for p, group in self.active():
            self.update(p, self.state[p], group["lr"])


def optimizer_with(function):
    return type(function.__name__, (Base,), {"run" if function.__code__.co_argcount == 1 else "update": function})


def trained(function, device="cpu", steps=30, **options):
    twins = Twins(optimizer_with(function), device, options=[{"lr": 0.2}, {}, {}], **options)
    return twins.train(steps, missing=lambda step: [2] if step % 4 == 2 else [])


FUSED, PLAIN, FROM_STEP_20 = [], {}, []


def fused(function):
    FUSED.append(function)
    return function


def plain(words):
    return lambda function: PLAIN.setdefault(function, words) and function


@fused
def global_norm_by_sum(self):
    norm = sum(p.grad.square().sum() for p, _ in self.active()).sqrt()
    for p, group in self.active():
        p.sub_(p.grad / (norm + 1), alpha=group["lr"])


@fused
def global_norm_in_place(self):
    total = torch.zeros((), device=self.param_groups[0]["params"][0].device)
    for p, _ in self.active():
        total.add_(p.grad.pow(2).sum())
    scale = total.sqrt_().clamp_(min=1)
    for p, group in self.active():
        p.sub_(p.grad.div_(scale), alpha=group["lr"])


@fused
def largest_of_all(self):
    largest = torch.stack([p.grad.abs().max() for p, _ in self.active()]).max()
    for p, group in self.active():
        p.sub_(p.grad / largest * group["lr"])


@fused
def norm_of_each_group(self):
    for group in self.param_groups:
        params = [p for p in group["params"] if p.grad is not None]
        if params:
            norm = torch.stack([p.grad.norm() for p in params]).norm()
            torch._foreach_add_(params, torch._foreach_div([p.grad for p in params], norm), alpha=-group["lr"])


@fused
def another_rule_from_step_20(self, p, state, lr):
    state["mean"].lerp_(p.grad, 0.1)
    p.sub_(state["mean"].sign() if state["step"] >= 20 else p.grad**2, alpha=lr)


@fused
def global_norm_from_step_20(self):
    norm = sum(p.grad.square().sum() for p, _ in self.active()).sqrt() if self.taken >= 20 else 1.0
    for p, group in self.active():
        p.sub_(p.grad / norm, alpha=group["lr"])


@fused
def through_data(self, p, state, lr):
    p.data -= lr * p.grad.data / (1 + p.data**2)
    p.grad *= 0.5


@fused
def replaces_its_state(self, p, state, lr):
    state["mean"] = 0.9 * state["mean"] + p.grad
    p.sub_(state["mean"], alpha=lr)


@fused
def swaps_two_buffers(self, p, state, lr):
    older = state.setdefault("older", torch.zeros_like(p))
    state["mean"], state["older"] = older.copy_(p.grad), state["mean"]
    p.sub_(state["mean"] - 0.5 * state["older"], alpha=lr)


@fused
def writes_through_views(self, p, state, lr):
    state["mean"].view(-1)[::2].add_(p.grad.flatten()[::2])
    p[0] -= lr * state["mean"][0]


@fused
def sorts(self, p, state, lr):
    state["mean"].lerp_(p.grad, 0.5)
    sizes = state["mean"].abs().flatten().sort().values
    p.sub_(state["mean"] / sizes[-2], alpha=lr)


@fused
def branches_on_values(self, p, state, lr):
    state["mean"].add_(p.grad)
    p.sub_(p.grad, alpha=lr if state["mean"].sum() > 0 else lr / 3)


@fused
def reads_a_value(self, p, state, lr):
    state["size"] = size = math.sqrt(p.grad.square().mean().item())
    p.sub_(p.grad, alpha=lr / size)


@fused
def catches_a_division_by_zero(self, p, state, lr):
    try:
        rate = 0.01 / (lr - 0.2)
    except ZeroDivisionError:
        rate = 0.5
    p.sub_(p.grad, alpha=rate)


@fused
def draws_noise(self, p, state, lr):
    p.sub_(p.grad + 0.1 * torch.randn_like(p), alpha=lr)
    state["mean"].add_(torch.empty_like(p).uniform_(0, lr))


@fused
def asks_for_shapes(self, p, state, lr):
    p.sub_(p.grad, alpha=lr * max(1, p.shape[0] / p.size(-1)) ** 0.5 / math.log(p.numel() + p.dim()))


@functools.cache
def cached_rate(lr, step):
    return lr / step


@fused
def calls_a_cached_function(self, p, state, lr):
    p.sub_(p.grad, alpha=cached_rate(lr, state["step"]))


@fused
def calls_numpy(self, p, state, lr):
    p.sub_(p.grad, alpha=float(np.sqrt(lr) * np.float64(0.5) / np.cbrt(state["step"])))


@fused
def counts_in_the_state_itself(self):
    self.state["count"] = count = self.state.get("count", 0) + 1
    for p, group in self.active():
        p.sub_(p.grad, alpha=group["lr"] / count)


@fused
def counts_in_a_dict(self):
    if self.taken == 1:
        self.totals = {"steps": 0}
    self.totals["steps"] += 1
    for p, group in self.active():
        p.sub_(p.grad, alpha=group["lr"] / self.totals["steps"])


@plain("carries a value")
def carries_a_tensor(self):
    last = 0
    for p, group in self.active():
        p.sub_(p.grad + last, alpha=group["lr"])
        last = p.grad.mean()


@plain("depends on the others")
def uses_a_running_sum(self):
    total = 0
    for p, group in self.active():
        total = total + p.grad.square().sum()
        p.sub_(p.grad / total, alpha=group["lr"])


@plain("a number depends")
def counts_them(self):
    for p, group in self.active():
        p.sub_(p.grad, alpha=group["lr"] / len(self.active()))


@plain("a number depends")
def numbers_them(self):
    for index, (p, group) in enumerate(self.active()):
        p.sub_(p.grad, alpha=group["lr"] * 0.9**index)


@plain("a number depends")
def numbers_the_groups(self):
    for index, group in enumerate(self.param_groups):
        for p in (p for p in group["params"] if p.grad is not None):
            p.sub_(p.grad, alpha=0.1 * 0.9**index)


@plain("a number for one parameter")
def treats_the_fifth_apart(self):
    for index, (p, group) in enumerate(self.active()):
        p.sub_(p.grad, alpha=group["lr"] * (3 if index == 4 else 1))


@plain("a number for one parameter")
def compares_sizes(self):
    most = max(p.numel() for p, _ in self.active())
    for p, group in self.active():
        p.sub_(p.grad, alpha=group["lr"] * p.numel() / most)


@plain("what it stores")
def counts_in_an_attribute(self, p, state, lr):
    self.taken += 1
    p.sub_(p.grad, alpha=lr)


@plain("")
def sums_in_python(self):
    total = math.sqrt(sum(p.grad.square().sum().item() for p, _ in self.active()))
    for p, group in self.active():
        p.sub_(p.grad, alpha=group["lr"] / total)


@plain("changes a list")
def appends_to_a_list(self, p, state, lr):
    if not hasattr(self, "history"):
        self.history = []
    self.history.append(state["step"])
    p.sub_(p.grad, alpha=lr)


@plain("a number for one parameter")
def knows_one_by_identity(self, p, state, lr):
    if not hasattr(self, "special"):
        self.special = [p]
    p.sub_(p.grad, alpha=lr * (2 if p is self.special[0] else 1))


@plain("share memory")
def keeps_one_tensor_twice(self, p, state, lr):
    state["same"] = state["mean"]
    state["same"].add_(1)
    p.sub_(state["mean"], alpha=lr)


@plain("a random draw serves several")
def shares_a_draw(self):
    noise = torch.rand((), device=self.param_groups[0]["params"][0].device)
    for p, _ in self.active():
        p.sub_(p.grad * noise)


@plain("assigns to a tensor's `data`")
def assigns_data(self, p, state, lr):
    p.data = p.data - lr * p.grad


@FROM_STEP_20.append
def counts_them_from_step_20(self):
    for p, group in self.active():
        p.sub_(p.grad, alpha=group["lr"] + max(0, self.taken - 19) * 0.01 / len(self.active()))


@FROM_STEP_20.append
def compares_sizes_from_step_20(self):
    most = max(p.numel() for p, _ in self.active())
    for p, _ in self.active():
        p.sub_(p.grad, alpha=0.1).mul_(1 - max(0, self.taken - 19) * 0.01 * p.numel() / most)


@FROM_STEP_20.append
def treats_the_fifth_apart_from_step_20(self):
    for index, (p, group) in enumerate(self.active()):
        p.sub_(p.grad, alpha=group["lr"] * (3 if self.taken >= 20 and index == 4 else 1))


@plain("a branch for some parameters")
def asks_for_the_step_only_at_the_fifth(self):
    for index, (p, group) in enumerate(self.active()):
        p.sub_(p.grad, alpha=group["lr"] * (3 if index == 4 and self.taken >= 20 else 1))


@FROM_STEP_20.append
def carries_from_step_20(self):
    last = 0
    for p, group in self.active():
        p.sub_(p.grad + last, alpha=group["lr"])
        last = p.grad.mean() if self.taken >= 20 else 0


@pytest.mark.parametrize("function", FUSED, ids=lambda each: each.__name__)
def test_is_fused(function, device):
    twins = trained(function, device)
    assert twins.fused >= 28, twins.reasons


@pytest.mark.parametrize("function", PLAIN, ids=lambda each: each.__name__)
def test_stays_plain(function, device):
    twins = trained(function, device)
    assert twins.fused == 0
    twins.assert_refused(PLAIN[function])
    assert all(reason.startswith("test_written_optimizers.py:") for reason in twins.reasons)


@pytest.mark.parametrize("function", FROM_STEP_20, ids=lambda each: each.__name__)
def test_stops_being_fused(function, device):
    twins = trained(function, device)
    assert twins.fused == 18, twins.reasons


def test_the_first_count_is_taken_for_all(device):
    def first_speaks(self):
        for group in self.param_groups:
            params = [p for p in group["params"] if p.grad is not None]
            for p in params:
                p.sub_(p.grad, alpha=0.1 / self.state[params[0]]["step"])

    twins = Twins(optimizer_with(first_speaks), device)
    twins.train(8, missing=lambda step: [3, 4] if step == 4 else [])
    assert twins.fused == 7
    twins.train(8, missing=lambda step: [1] if step == 2 else [])
    assert twins.fused == 10


@pytest.mark.parametrize("name_of", [id, lambda p: p], ids=["id", "itself"])
def test_a_parameter_that_is_singled_out_later(name_of, device):
    def spares(self, p, state, lr):
        if not any(each is p or (type(each) is int and each == id(p)) for each in getattr(self, "spared", ())):
            p.sub_(p.grad, alpha=lr)

    twins = Twins(optimizer_with(spares), device)
    for each in twins.both:
        each.spared = []
    twins.train(8)
    for each in twins.both:
        each.spared.append(name_of(parameters_of(each)[3]))
    for _ in range(3):
        twins.set_gradients()
        twins.step()
    torch.testing.assert_close(*map(parameters_of, twins.both))
    assert twins.fused == 7


def test_the_first_rate_is_taken_for_all(device):
    def first_speaks(self, p, state, lr):
        p.sub_(p.grad, alpha=self.param_groups[0]["lr"])

    twins = Twins(optimizer_with(first_speaks), device).train(8)
    for each in twins.both:
        each.param_groups[2]["lr"] = 0.3
    assert twins.train(4).fused == 7


@pytest.mark.parametrize("rates", [(0.1, 0.1), (0.1, 0.2)], ids=str)
def test_a_cache_that_all_groups_share(rates, device):
    def caches(self, p, state, lr):
        entry = self.defaults["cache"][int(state["step"] % 3)]
        if entry[0] != state["step"]:
            entry[:] = state["step"], lr / math.sqrt(state["step"])
        p.sub_(p.grad, alpha=entry[1])

    twins = Twins(optimizer_with(caches), device, options=[{"lr": rate} for rate in rates])
    for each in twins.both:
        each.defaults["cache"] = [[None, None] for _ in range(3)]
    assert twins.train(8).fused == (7 if rates[0] == rates[1] else 0), twins.reasons
    twins.train(12, missing=lambda step: [1] if step < 3 else [])
    assert twins.ours.defaults == twins.plain.defaults


def test_a_cache_that_goes_round_needs_no_check_for_each_entry(monkeypatch):
    def caches(self, p, state, lr):
        self.defaults["cache"][int(state["step"] % 10)] = rate = lr / state["step"]
        p.sub_(p.grad, alpha=rate)

    twins = Twins(optimizer_with(caches))
    for each in twins.both:
        each.defaults["cache"] = [None] * 10
    twins.train(3)
    monkeypatch.delattr(plan, "check")
    assert twins.train(12).fused == 14
    assert twins.ours.defaults == twins.plain.defaults


def test_the_reason_has_the_line():
    twins = trained(carries_a_tensor, steps=3)
    place = f"test_written_optimizers.py:{carries_a_tensor.__code__.co_firstlineno + 4}: it carries a value"
    assert place in str(ew.explain(twins.ours.step))
    assert any(place in reason for reason in ew.stats()["operations"]["carries_a_tensor.step"]["fallbacks"])


def test_a_failure_halfway_leaves_what_the_plain_step_leaves(device):
    def fails(self, p, state, lr):
        if self.taken == 5 and p.dim() == 4:
            raise ValueError("no convolutions today")
        p.sub_(p.grad, alpha=lr)

    twins = trained(fails, device, steps=4)
    twins.set_gradients()
    for optimizer in twins.both:
        with pytest.raises(ValueError, match="today") as raised:
            optimizer.step()
        assert raised.value.__context__ is None
    twins.compare()
    assert twins.train(3).fused == 6


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)
def test_compensated_summation_keeps_its_bits(dtype, device):
    def kahan(self, p, state, lr):
        lost = state["mean"].add_(p.grad * 2**-12)
        total = p + lost
        lost.sub_(total - p)
        p.copy_(total)

    twins = trained(kahan, device, dtype=dtype)
    twins.compare(0)
    assert twins.fused == 29
    assert all(state["mean"].any() for state in twins.ours.state.values())


RATE, SETTINGS, CALLS = 0.1, types.SimpleNamespace(scale=1.0, table=[1.0]), 0


def rate():
    return RATE


def test_what_it_reads_outside_is_never_stale(monkeypatch):
    closed_over = 1.0

    def reads(self, p, state, lr):
        factors = closed_over * SETTINGS.scale * SETTINGS.table[0] * self.factor * getattr(self, "late", 1)
        p.sub_(p.grad, alpha=rate() * factors * self.defaults["lr"])

    kind = optimizer_with(reads)
    kind.factor = 1.0
    twins = Twins(kind).train(6)
    for change in (
        lambda: monkeypatch.setitem(globals(), "RATE", 0.3),
        lambda: monkeypatch.setitem(globals(), "rate", lambda: 0.7),
        lambda: monkeypatch.setattr(SETTINGS, "scale", 2.0),
        lambda: monkeypatch.setattr(SETTINGS, "table", [3.0]),
        lambda: SETTINGS.table.__setitem__(0, 0.5),
        lambda: setattr(kind, "factor", 4.0),
        lambda: [setattr(each, "late", 2) for each in twins.both],
        lambda: [each.defaults.update(lr=0.4) for each in twins.both],
        lambda: setattr(kind, "update", lambda self, p, state, lr: p.mul_(0.5 * closed_over)),
    ):
        change()
        twins.train(8)
    closed_over = 1.5
    assert twins.train(2).fused == 79


def test_it_may_ask_for_what_changes_by_itself(monkeypatch):
    def asks(self, p, state, lr):
        p.sub_(p.grad, alpha=float(os.getenv("A_RATE")))

    monkeypatch.setenv("A_RATE", "0.1")
    twins = Twins(optimizer_with(asks)).train(6)
    monkeypatch.setenv("A_RATE", "0.2")
    assert twins.train(2).fused == 7


def test_an_attribute_whose_name_is_computed():
    def computes(self, p, state, lr):
        p.sub_(p.grad, alpha=getattr(self, f"rates{p.dim() > 1:d}", [0.1])[0])

    twins = Twins(optimizer_with(computes)).train(6)
    for each in twins.both:
        each.rates1 = [0.5]
    twins.train(3).assert_refused("a name that it computes")


def test_an_attribute_of_a_parameter(device):
    def scaled(self, p, state, lr):
        p.sub_(p.grad, alpha=lr * getattr(p, "scale", 1))

    twins = trained(scaled, device, steps=6)
    for optimizer in twins.both:
        parameters_of(optimizer)[3].scale = 5.0
    assert twins.train(6).fused == 11


def test_effects_outside_happen_once(capsys, caplog):
    calls, closed_over, ticks = [], 0, itertools.count()

    def in_a_global(self):
        global CALLS
        CALLS += 1

    def in_a_closure(self):
        nonlocal closed_over
        closed_over += 1

    def in_its_class(self):
        type(self).calls = getattr(self, "calls", 0) + 1

    effects = {
        in_a_global: lambda kind: CALLS,
        in_a_closure: lambda kind: closed_over,
        in_its_class: lambda kind: kind.calls,
        (lambda self: calls.append(1)): lambda kind: len(calls),
        (lambda self: next(ticks) and None): lambda kind: next(ticks),
        (lambda self: print("step")): lambda kind: capsys.readouterr().out.count("step"),
        (lambda self: LOGGER.warning("step")): lambda kind: len(caplog.records),
        (lambda self: logging.warning("step")): lambda kind: len(caplog.records) - 10,
    }
    for function, count in effects.items():
        kind = optimizer_with(function)
        Twins(kind).train(5)
        assert count(kind) == 10, function


LOGGER = logging.getLogger(__name__)


@pytest.mark.parametrize("draw", [lambda: random.random(), lambda: np.random.rand()], ids=["python", "numpy"])
def test_other_generators_advance_as_ever(draw):
    def take(optimizer):
        random.seed(optimizer.taken)
        np.random.seed(optimizer.taken)
        optimizer.step()

    twins = Twins(optimizer_with(lambda self, p, state, lr: p.sub_(p.grad, alpha=draw())))
    for _ in range(4):
        twins.set_gradients()
        twins.step(take)
    twins.compare(0)
    twins.assert_refused("effects of its own")
