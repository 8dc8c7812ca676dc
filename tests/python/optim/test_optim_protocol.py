"""The optimizers behave as a torch.optim.Optimizer does."""

import copy
import itertools
import pickle
import sys
import traceback

import numpy as np
import pytest
import torch
from torch.optim import lr_scheduler
from torch.optim.optimizer import register_optimizer_step_post_hook

import eachwise as ew
from harness import counting, make
from optim_reference import (
    FULLEST,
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

FEATURES = {"max_grad_norm": 5.0, "ema_decay": 0.9}


def pair(params, name="AdamW", **options):
    groups = [dict(group) for group in params] if isinstance(params[0], dict) else params
    return getattr(ew.optim, name)(groups, **FEATURES, **options), Twin(name, params, **FEATURES, **options)


def test_groups_that_differ_in_numbers_share_their_launches(device):
    params = parameters(device, shapes=[(n,) for n in range(1, 9)])
    groups = [{"params": params[i : i + 2], "lr": 0.1**i, "weight_decay": i / 10} for i in range(0, 8, 2)]
    groups += [{"params": []}]
    groups[1]["betas"] = (0.5, np.float64(0.75))
    with counting() as counted:
        follow(*pair(groups), range(5))
    assert counted.launches == 5 * 4


def test_groups_may_differ_in_anything(device):
    params = parameters(device)
    groups = [
        {"params": params[:1], "amsgrad": True},
        {"params": params[1:3], "maximize": True},
        {"params": params[3:]},
    ]
    opt, twin = pair(groups)
    for index, rate in enumerate([torch.tensor(0.25, device=device), 0.125, torch.tensor([0.5])]):
        opt.param_groups[index]["lr"], twin.opt.param_groups[index]["lr"] = rate, float(rate)
    follow(opt, twin, range(5))


def test_add_param_group(device):
    params = parameters(device)
    opt, twin = (
        ew.optim.AdamW(params[:2], **FEATURES),
        Twin("AdamW", [{"params": params[:2]}, {"params": params[2:], "lr": 0.1}], **FEATURES),
    )
    give_gradients(params[:2], 0)
    opt.step()
    twin.step()
    opt.add_param_group({"params": params[2:], "lr": 0.1})
    follow(opt, twin, range(3))


@pytest.mark.parametrize("name", NAMES)
def test_parameters_without_a_gradient_are_left_alone(device, name):
    params = parameters(device)
    opt, twin = pair(params, name, **FULLEST[name])
    for seed in range(8):
        opt.zero_grad()
        give_gradients(params[3 - seed % 3 :: 2], seed)
        twin.step()
        opt.step()
    twin.assert_followed_by(opt)
    assert params[0] not in opt.state


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("as_tensor", [False, True])
def test_a_scheduler_compiles_nothing(device, as_tensor):
    params = parameters(device)
    opt, twin = pair(params)
    if as_tensor:
        opt.param_groups[0]["lr"] = torch.tensor(1e-3, device=device)
    if as_tensor:
        schedulers = [lr_scheduler.CosineAnnealingLR(each, 20) for each in (opt, twin.opt)]
    else:
        schedulers = [lr_scheduler.OneCycleLR(each, 0.1, total_steps=20) for each in (opt, twin.opt)]  # moves beta1 too
    for seed in range(19):
        with counting() as counted:
            follow(opt, twin, [seed])
        assert seed == 0 or counted.compiles + counted.cache_loads == 0
        for scheduler in schedulers:
            scheduler.step()


def test_a_closure_runs_with_gradients_and_gives_its_loss(device):
    (p,) = params = parameters(device, shapes=[(4,)])
    start, opt = p.detach().clone(), ew.optim.SGD(params, lr=0.25)

    def closure():
        loss = p.square().sum()
        loss.backward()
        return loss

    with torch.no_grad():
        assert opt.step(closure) == start.square().sum()
    assert_identical(p.detach(), start / 2)


@pytest.mark.parametrize("overrides_step", [False, True])
def test_each_hook_runs_once(overrides_step):
    class Own(ew.optim.SGD):
        def step(self, closure=None):
            return super().step(closure)

    params, seen = parameters("cpu"), []
    opt = (Own if overrides_step else ew.optim.SGD)(params)
    give_gradients(params, 0)
    with opt.register_step_pre_hook(lambda opt, args, kwargs: seen.append(("before", len(opt.state)))):
        opt.step()
    with opt.register_step_post_hook(lambda *_: seen.append("after")):
        assert opt.step(lambda: 7) == 7
    with register_optimizer_step_post_hook(lambda *_: seen.append("global")):
        opt.step()
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        opt.step()
    assert seen == [("before", 0), "after", "global"]
    assert sum(event.name.startswith("Optimizer.step#") for event in profile.events()) == 1


def test_autograd_notices_a_step(device):
    (p,) = params = parameters(device, shapes=[(4,)])
    loss = p.square().sum()
    train(ew.optim.AdamW(params), [0])
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_channels_last_stays_on_the_engine(device):
    shapes = [(8, 3, 3, 3), (64, 1, 3, 3)]
    params = [torch.nn.Parameter(make(shape, device=device).to(memory_format=torch.channels_last)) for shape in shapes]
    opt, twin = pair(params)
    with counting() as counted:
        follow(opt, twin, range(3))
    assert not counted.fallbacks
    assert opt.state[params[0]]["ema"].stride() == params[0].stride()


@pytest.mark.parametrize("name", ["AdamW", "Lamb"])
def test_odd_layouts_stay_on_the_engine(device, name):
    params = [torch.nn.Parameter(make((6, 4), device=device)[::2]), *parameters(device, shapes=[(3, 4), (5,)])]
    opt, twin = pair(params, name)
    for seed in range(3):
        give_gradients(params, seed)
        params[1].grad = params[1].grad.t().contiguous().t()
        twin.step()
        with counting() as counted:
            opt.step()
        assert counted.fallbacks == {}
    twin.assert_followed_by(opt)


def test_an_odd_parameter_costs_no_second_norm(device):
    params = parameters(device, shapes=[(3, 4), (5,)])
    opt, twin = pair(params)
    follow(opt, twin, [0])
    params[0].grad = params[0].grad.t().contiguous().t()
    twin.step()
    with counting() as counted:
        opt.step()
    assert (counted.launches, counted.fallbacks) == (4, {})
    twin.assert_followed_by(opt)


def test_mixed_dtypes_are_each_stepped_as_if_alone(device):
    params = [
        p for dtype in (torch.float32, torch.bfloat16, torch.float16) * 2 for p in parameters(device, dtype, [(50,)])
    ]
    alone = copies(params)
    opt, others = ew.optim.AdamW(params, ema_decay=0.9), [ew.optim.AdamW([p], ema_decay=0.9) for p in alone]
    for seed in range(3):
        give_gradients(alone, seed)
        train(opt, [seed])
        for other in others:
            other.step()
    torch.testing.assert_close(params, alone)


def test_parameters_on_the_cpu_and_the_gpu_share_a_norm(gpu):
    follow(*pair([*parameters(gpu), *parameters("cpu")]), range(3))


def test_parameters_that_share_memory_are_stepped_in_turn(device):
    memory = torch.zeros(1000, device=device)
    params = [torch.nn.Parameter(memory) for _ in range(20)]
    for p in params:
        p.grad = torch.ones_like(p)
    ew.optim.SGD(params, lr=1).step()
    assert memory.unique().tolist() == [-20]


def replace_storage(opt, twin):
    for p in twin.followed:
        p.data = p.data.clone()


def replace_layout(opt, twin):
    p = twin.followed[0]
    p.data = p.data.t().contiguous().t()


def replace_state_tensors(opt, twin):
    for each, params in ((opt, twin.followed), (twin.opt, twin.params)):
        each.state[params[0]]["exp_avg"] = torch.ones_like(params[0])
        each.state[params[2]]["exp_avg_sq"].data = torch.ones_like(params[2])
        each.state[params[2]]["step"] = torch.tensor(50.0)


def replace_counts(opt, twin):
    for state, dtype in zip(opt.state.values(), (torch.bfloat16, torch.int64), strict=False):
        state["step"] = state["step"].to(dtype)


def replace_state(opt, twin):
    opt.state = {p: copy.deepcopy(state) for p, state in reversed(opt.state.items())}


def offload_state(opt, twin):
    for state in opt.state.values():
        state.update({name: value.cpu() for name, value in state.items()})


def clear_state(opt, twin):
    opt.state.clear()
    twin.opt.state.clear()
    twin.averages = list(map(exact, twin.params))


def replace_parameters(opt, twin):
    twin.followed = opt.param_groups[0]["params"] = copies(twin.followed)
    clear_state(opt, twin)


REPLACEMENTS = [
    replace_storage,
    replace_layout,
    replace_state_tensors,
    replace_counts,
    replace_state,
    offload_state,
    clear_state,
    replace_parameters,
]


@pytest.mark.parametrize("replace", REPLACEMENTS, ids=lambda function: function.__name__)
def test_a_step_notices_what_was_replaced(device, replace):
    opt, twin = pair(parameters(device))
    follow(opt, twin, range(2))
    replace(opt, twin)
    with counting() as counted:
        follow(opt, twin, range(2, 4))
    assert not counted.fallbacks
    assert {state["step"].dtype for state in opt.state.values()} == {torch.float32}


def lines_run(opt):
    lines = 0

    def count(*_):
        nonlocal lines
        lines += 1
        return count

    sys.settrace(count)
    try:
        opt.step()
    finally:
        sys.settrace(None)
    return lines


class Plain(ew.optim.Optimizer):
    def __init__(self, params, **features):
        super().__init__(params, {"lr": 0.1}, **features)

    def rule(self, param, grad, state, group):
        param -= group["lr"] * grad


@pytest.mark.parametrize("kind", [ew.optim.AdamW, ew.optim.Lamb, Plain])
def test_a_step_runs_no_python_for_each_tensor(device, kind):
    lines = []
    for count in (4, 400):
        params = parameters(device, torch.bfloat16, [(3,)] * count)
        opt = kind([{"params": params[::2]}, {"params": params[1::2], "lr": 0.5}], stochastic_rounding=True, **FEATURES)
        train(opt, [0])
        give_gradients(params, 1)
        lines.append(lines_run(opt))
    assert lines[0] == lines[1]


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda opt: pickle.loads(pickle.dumps(opt))])
def test_a_copy_continues_alike(device, duplicate):
    opt = fullest("AdamW", parameters(device, torch.bfloat16), stochastic_rounding=True, **FEATURES)
    train(opt, range(2))
    other = duplicate(opt)
    for each in (opt, other):
        train(each, range(2, 4))
    assert_identical(snapshot(other), snapshot(opt))


def test_a_step_may_be_called_from_compiled_code(device):
    opt, twin = pair(parameters(device))
    step = torch.compile(lambda: opt.step(), backend="eager")
    for seed in range(3):
        give_gradients(twin.followed, seed)
        twin.step()
        step()
    twin.assert_followed_by(opt)


@pytest.mark.parametrize("name", NAMES)
def test_a_captured_step_replays_as_eager_ones_do(gpu, name):
    def build(params):
        lr, decay = torch.tensor(0.01, device=gpu), torch.tensor(0.9, device=gpu)
        return fullest(
            name, params, lr=lr, ema_decay=decay, max_grad_norm=1.0, skip_nonfinite=True, stochastic_rounding=True
        )

    params = parameters(gpu, torch.bfloat16)
    others = copies(params)
    captured, eager = build(params), build(others)
    for opt in (captured, eager):
        train(opt, [0])
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        captured.step()
    for seed, scale in enumerate([1, float("nan"), 3, 1]):
        give_gradients(others, seed, scale)
        torch._foreach_copy_([p.grad for p in params], [p.grad for p in others])
        for opt in (captured, eager):
            opt.param_groups[0]["lr"].mul_(0.5)
            opt.param_groups[0]["ema_decay"].mul_(0.9)
        graph.replay()
        eager.step()
        assert_identical((snapshot(captured), captured.grad_norm), (snapshot(eager), eager.grad_norm))


@pytest.mark.filterwarnings("ignore:The CUDA Graph is empty")
def test_the_first_step_cannot_be_captured(gpu):
    params = parameters(gpu)
    opt = ew.optim.AdamW(params)
    give_gradients(params, 0)
    with torch.cuda.graph(torch.cuda.CUDAGraph()), pytest.raises(RuntimeError, match="one step before the capture"):
        opt.step()
    assert not opt.state


@pytest.mark.parametrize("name", NAMES)
def test_a_step_advances_the_state_s_version_counters(device, name):
    opt = fullest(name, parameters(device), **FEATURES)
    train(opt, [0])
    state = [value for entries in opt.state.values() for value in entries.values()]
    before = [value._version for value in state]
    train(opt, [1])
    assert all(value._version > version for value, version in zip(state, before, strict=True))


def test_a_step_reaches_the_engine_without_returning_to_a_file_that_it_has_left():
    opt, ways = ew.optim.AdamW(parameters("cpu"), **FEATURES), []
    train(opt, [0])

    def note(frame, event, function):
        if event == "call":
            files = [
                each.filename for each in traceback.extract_stack(frame) if each.filename.startswith(ew.__path__[0])
            ]
            ways.append([file for file, _ in itertools.groupby(files)])

    sys.setprofile(note)
    try:
        opt.step()
    finally:
        sys.setprofile(None)
    assert {way[-1].rpartition("/")[2] for way in ways if way} > {"_lists.py", "parts.py"}  # which call the binding
    assert all(len(set(way)) == len(way) for way in ways), ways
