"""Rules that are pure, keep state of other shapes, or call what the engine lacks."""

import copy
import math
import random
import runpy
import time

import pytest
import torch

import eachwise as ew
from compacting import INT8, assert_moved_alike
from harness import ROOT, cloned, counting
from optim_reference import assert_identical, copies, exact, give_gradients, parameters, snapshot, train

EXAMPLES = runpy.run_path(str(ROOT / "examples/rules.py"))
MATRICES = [(6, 4), (4, 6), (6, 4), (5, 5), (6, 4)]
TABLE, OUTSIDE = {"scale": 2.0}, torch.tensor(2.0)
pure = ew.optim.pure(numbers="lr")


def optimizer(rule, params, state=None, **options):
    members = {"rule": rule, "initial_state": lambda self, group: state or {}, "scale": 2.0}
    features = {name: options.pop(name) for name in list(options) if name not in ("mode", "other")}
    return type("Written", (ew.optim.Optimizer,), members)(params, {"lr": 0.1, **options}, **features)


def assert_as_a_loop(rule, device, shapes, state=None, is_pure=True):
    """The rule itself, on real tensors in float64, is the reference."""
    params = parameters(device, shapes=shapes)
    twins, state = list(map(exact, params)), state or {}
    firsts = [{name: first(p.clone()) if callable(first) else first for name, first in state.items()} for p in twins]
    states = [
        {name: exact(x) if torch.is_tensor(x) else torch.full_like(p, x) for name, x in each.items() if x is not None}
        for p, each in zip(twins, firsts, strict=True)
    ]
    opt = optimizer(pure(rule) if is_pure else rule, params, state)
    for step in range(1, 4):
        opt.param_groups[0]["lr"] = lr = 0.1 / step
        with counting() as counted:
            train(opt, [step])
        assert counted.fallbacks == {}
        for p, twin, own in zip(params, twins, states, strict=True):
            rule(None, twin, exact(p.grad), own | {"step": torch.tensor(float(step))}, {"lr": lr})
    for p, twin, own in zip(params, twins, states, strict=True):
        found = {name: exact(value) for name, value in opt.state[p].items() if name != "step"}
        torch.testing.assert_close((exact(p), found), (twin, own), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("is_pure", [True, False])
def test_state_of_any_shape(device, is_pure):
    def rule(self, param, grad, state, group):
        state["total"] += grad.norm()
        if param.ndim > 1:
            state["rows"].lerp_(grad.square().flatten(1).mean(1), 0.5)
            state["columns"] += grad.abs().amax(0, keepdim=True)
            grad = grad / state["columns"] * state["rows"].view(-1, *[1] * (param.ndim - 1))
        param -= group["lr"] * (grad / state["total"] + param - state["start"])

    state = {
        "total": lambda p: p.abs().sum(),
        "rows": lambda p: p.flatten(1).mean(1) if p.ndim > 1 else None,
        "start": torch.clone,
        "columns": lambda p: p.new_ones(1, *p.shape[1:]) if p.ndim > 1 else None,
    }
    assert_as_a_loop(rule, device, [(6, 4), (7,), (), (1, 5), (2, 3, 4)], state, is_pure)


def preconditioned(self, param, grad, state, group):
    state["gram"].lerp_(grad @ grad.T, 0.5)
    damped = state["gram"] + torch.eye(grad.size(0), dtype=grad.dtype, device=grad.device)
    param -= group["lr"] * torch.linalg.solve(damped, grad)


def above_the_median(self, param, grad, state, group):
    sizes = grad.abs().flatten().sort().values
    param -= group["lr"] * grad * (grad.abs() >= sizes[param.numel() // 2])


def writes_between(self, param, grad, state, group):
    flipped = grad.T
    first = grad @ flipped
    grad.mul_(2)
    snapshot = flipped.reshape(-1)
    grad.add_(1)
    first.add_(grad @ flipped).mT.mul_(0.1)
    param.addmm_(first, param.clone(), alpha=-0.01)
    param -= group["lr"] * (snapshot.cumsum(0).view_as(param) + torch.einsum("ij,jk->ik", first, grad))


def indexed(self, param, grad, state, group):
    order = grad[:, 0].argsort()
    param[order[:2]] = grad[order[-2:]]
    torch.mm(state["gram"], grad, out=(made := torch.empty_like(grad)))
    param -= group["lr"] * (made + grad.diagonal().sum() + torch.linalg.norm(grad, 1))


@pytest.mark.parametrize("rule", [preconditioned, above_the_median, writes_between, indexed])
@pytest.mark.parametrize("is_pure", [True, False])
def test_calls_that_the_engine_lacks(device, rule, is_pure):
    assert_as_a_loop(rule, device, MATRICES, {"gram": lambda p: p @ p.T}, is_pure)


def test_a_draw_for_each_tensor_and_step(device):
    def rule(self, param, grad, state, group):
        param.copy_(torch.randn_like(param))

    params = parameters(device, shapes=[(1000,)] * 2)
    opt, drawn = optimizer(pure(rule), params), []
    for seed in range(2):
        train(opt, [seed])
        drawn += cloned(params)
    torch.testing.assert_close(torch.stack(drawn).cov().cpu(), torch.eye(4), rtol=0, atol=0.2)


def test_a_pure_rule_is_traced_once_for_each_switch(device):
    traces = []

    def rule(self, param, grad, state, group, note=traces.append):
        note(group["mode"])
        param -= group["lr"] * group["other"][1] * (grad.sign() if group["mode"] == "sign" else grad)

    params = parameters(device, shapes=[(at + 1,) for at in range(28)])
    groups = [{"params": [p], "lr": at, "mode": "sign" if at < 2 else None} for at, p in enumerate(params)]
    marked = ew.optim.pure(numbers=["lr", "other"], switches=["mode"])(rule)
    opt, expected = optimizer(marked, groups, mode=None, other=(None, -2)), cloned(params)
    for seed in range(3):
        with counting() as counted:
            train(opt, [seed])
        for group, p, value in zip(opt.param_groups, params, expected, strict=True):
            value += 2 * group["lr"] * (p.grad.sign() if group["mode"] else p.grad)
            group["lr"] /= 2
    assert (traces, counted.calls) == (["sign", None], 2)
    torch.testing.assert_close(cloned(params), expected)


def test_a_pure_rule_that_asks_for_shapes_follows_them(device):
    def rule(self, param, grad, state, group):
        param -= grad / param.numel() * (3 if param.dtype == torch.float64 else 1) * param.ndim

    params = [*parameters(device, shapes=[(3,), (2, 2), (5,)]), *parameters(device, torch.float64, [(3,)])]
    opt, expected = optimizer(pure(rule), params), cloned(params)
    for taken in ([0], [2], [3], [0, 1], [1, 2], [0, 1, 2, 3], [2]):
        opt.zero_grad()
        give_gradients([params[at] for at in taken], 0)
        opt.step()
        for at in taken:
            rule(None, expected[at], params[at].grad, {}, {})
    torch.testing.assert_close(cloned(params), expected)


def test_a_pure_rule_may_call_methods_and_a_built_in_rule(device):
    class Halved(ew.optim.AdamW):
        def halve(self, grad):
            return grad / 2

        @ew.optim.pure(numbers="lr betas eps weight_decay", switches="maximize decoupled_weight_decay")
        def rule(self, param, grad, state, group):
            super().rule(param, self.halve(grad), state, group)

    params = parameters(device)
    twins = copies(params)
    opt, stock = Halved(params, eps=1.0), torch.optim.AdamW(twins, eps=2.0)
    for each in (opt, stock):
        train(each, range(3))
    torch.testing.assert_close(params, twins)


def counts(self, param, grad, state, group):
    global CALLS
    CALLS = 1


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        (lambda self, p, g, s, group: p.mul_(self.scale), "`self.scale` in a pure function"),
        (lambda self, p, g, s, group: p.mul_(group["other"]), "the option 'other'"),
        (lambda self, p, g, s, group: p.mul_(group.get("missing", 1)), "the option 'missing'"),
        (lambda self, p, g, s, group: p.mul_(TABLE["scale"]), "reads the dict `TABLE`"),
        (lambda self, p, g, s, group: p.mul_(OUTSIDE), "reads the Tensor `OUTSIDE`"),
        (lambda self, p, g, s, group, scale=OUTSIDE: p.mul_(scale), "a tensor from outside"),
        (lambda self, p, g, s, group, scale=OUTSIDE: p.mul_(scale.item()), "a tensor from outside"),
        (lambda self, p, g, s, group: p.mul_(random.random()), "uses `random`"),
        (lambda self, p, g, s, group: p.mul_(time.time()), "uses `time`"),
        (lambda self, p, g, s, group: p.mul_(torch.rand(())), "a random draw"),
        (lambda self, p, g, s, group: p.mul_(getattr(p, "scale", 1)), "attribute `scale`"),
        (lambda self, p, g, s, group: p.mul_(2 if group["lr"] > 0 else 1), "its `switches` are not"),
        (lambda self, p, g, s, group: p.mul_(math.sqrt(group["lr"])), "its `switches` are not"),
        (counts, "assigns to `CALLS`"),
        (lambda self, p, g, s, group: p.mul_(g.nonzero().sum()), "`nonzero` of the shapes"),
        (lambda self, p, g, s, group: p.copy_(g @ g), r"of the shapes \(6, 4\), \(6, 4\)"),
        (lambda self, p, g, s, group: p.diagonal().zero_(), "`diagonal` gave a view of"),
    ],
)
def test_what_is_refused(rule, message):
    params = parameters("cpu", shapes=MATRICES)
    before = cloned(params)

    def without_result(*args):
        rule(*args)

    without_result.__wrapped__ = rule
    with pytest.raises(TypeError, match=message):
        train(optimizer(pure(without_result), params, other=2.0), [0])
    assert_identical(cloned(params), before)


def test_state_of_a_wrong_shape_is_refused():
    params = parameters("cpu", shapes=MATRICES)
    opt = ew.optim.Adafactor(params)
    train(opt, [0, 1])
    saved = copy.deepcopy(opt.state_dict())
    opt.state[params[2]]["row_var"] = saved["state"][2]["row_var"] = torch.zeros(1, 1)
    before = snapshot(opt)
    for refused in (opt.step, lambda: opt.load_state_dict(saved)):
        with pytest.raises(ValueError, match=r"'row_var' of .*\[2\].* has shape \(1, 1\).* takes \(6, 1\)"):
            refused()
    assert_identical(snapshot(opt), before)


def test_state_starts_from_loaded_master_weights(device):
    params = parameters(device, torch.bfloat16, MATRICES)
    opt, values = EXAMPLES["ScheduleFreeAdamW"](params, master_bits=24), [torch.ones(shape) for shape in MATRICES]
    opt.load_master_parameters(values)
    assert all((opt.state[p]["z"] == 1).all() for p in params)


class AdEMAMixByFormula(torch.optim.Optimizer):
    @torch.no_grad()
    def step(self):
        for p in self.param_groups[0]["params"]:
            t, fast, slow, v = self.state[p].get("all", (0, 0, 0, 0))
            g = p.grad
            t, fast, slow, v = t + 1, 0.9 * fast + 0.1 * g, 0.9999 * slow + 1e-4 * g, 0.999 * v + 0.001 * g**2
            p -= 0.01 * ((fast / (1 - 0.9**t) + 5 * slow) / ((v / (1 - 0.999**t)).sqrt() + 1e-8) + 0.1 * p)
            self.state[p]["all"] = t, fast, slow, v


def published(name, params):
    if name == "AdEMAMix":
        return AdEMAMixByFormula(params, {})
    if name == "CautiousAdamW":
        return pytest.importorskip("timm.optim").AdamWLegacy(params, 0.01, weight_decay=0.1, caution=True)
    made = pytest.importorskip("schedulefree").AdamWScheduleFree(params, 0.01, weight_decay=0.1, warmup_steps=5)
    made.train()
    return made


@pytest.mark.parametrize("name", ["CautiousAdamW", "AdEMAMix", "ScheduleFreeAdamW"])
def test_the_examples(device, name):
    params = parameters(device, shapes=[(64, 128), (7,)])
    twins, coded, start = copies(params), copies(params), cloned(params)
    theirs = published(name, twins)
    opt, small = (EXAMPLES[name](each, 0.01, 0.1, **more) for each, more in ((params, {}), (coded, INT8)))
    for each in (opt, small):
        each.param_groups[0]["warmup_steps"] = 5
    for each in (opt, small, theirs):
        train(each, range(20))
    assert_moved_alike(params, twins, start, 1e-4)
    assert_moved_alike(coded, twins, start, 0.1)
    if name == "ScheduleFreeAdamW":
        theirs.eval()
        assert_moved_alike(map(opt.average_of, params), twins, start, 1e-4)


def test_the_examples_train(capsys):
    EXAMPLES["main"]()
    losses = [line.split() for line in capsys.readouterr().out.splitlines()]
    assert [float(words[-1]) < float(words[-3]) / 5 for words in losses] == [True] * 3
