"""The optimizer stays what it was, for everything that PyTorch and its users do with one."""

import copy
import gc
import io
import math
import pickle
import weakref

import pytest
import schedulefree
import timm.optim
import torch
from torch import optim
from torch.optim.swa_utils import AveragedModel, get_ema_avg_fn, get_ema_multi_avg_fn

import eachwise as ew
from eachwise._fuse_step import shadow
from harness import counting, no_synchronization, run_python, serving
from stepping import MATRICES, Twins, assert_alike, parameters_of


def calls_of(name):
    return ew.stats()["operations"].get(f"{name}.step", {"calls": 0})["calls"]


@pytest.mark.parametrize("given", [None, optim.AdamW, torch.nn.Linear(1, 1), [torch.ones(1)]], ids=type)
def test_what_is_no_optimizer(given):
    with pytest.raises(TypeError, match=r"must be an instance of torch\.optim\.Optimizer"):
        ew.fuse_step(given)


def test_the_object_is_untouched(device):
    twins = Twins(optim.AdamW, device).train(3)
    assert ew.fuse_step(twins.ours) is twins.ours
    assert type(twins.ours) is optim.AdamW
    assert vars(twins.ours).keys() == vars(twins.plain).keys()
    before = calls_of("AdamW")
    twins.plain.step()
    assert calls_of("AdamW") == before


def test_eachwise_s_own_optimizers_are_left_alone():
    twins = Twins(ew.optim.AdamW).train(3, 0)
    assert (twins.fused, twins.reasons) == (0, {})


def test_it_keeps_nothing_alive(device):
    twins = Twins(timm.optim.Lamb, device).train(6)
    gc.collect()
    gc.disable()
    try:
        twins.step()
        param = parameters_of(twins.ours)[0]
        gradient, mean = weakref.ref(param.grad), weakref.ref(twins.ours.state[param]["exp_avg"])
        twins.ours.zero_grad()
        twins.ours.state.clear()
        assert (gradient(), mean()) == (None, None)
    finally:
        gc.enable()
    held = [weakref.ref(twins.ours), weakref.ref(param)]
    del twins, param
    gc.collect()
    gc.collect()
    assert [each() for each in held] == [None, None]


def test_many_groups_take_one_launch_and_no_run_of_the_step(device, monkeypatch):
    groups = [{"lr": 0.01 * 0.9**index} for index in range(28)]
    twins = Twins(lambda groups: optim.AdamW(groups, foreach=True), device, shapes=[(5,), (3, 4)] * 28, options=groups)
    schedules = [optim.lr_scheduler.ExponentialLR(each, 0.9) for each in twins.both]
    twins.train(4, between=lambda _: [each.step() for each in schedules])
    monkeypatch.delattr(shadow.Run, "_take")
    with counting() as counted:
        twins.train(5, between=lambda _: [each.step() for each in schedules])
    assert (counted.launches, counted.compiles, counted.fallbacks) == (5, 0, {})


@pytest.mark.parametrize("kind", [optim.AdamW, timm.optim.Lamb])
def test_a_closure(kind, device):
    twins, calls = Twins(kind, device), []

    def take(optimizer):
        def closure():
            optimizer.zero_grad()
            calls.append(loss := sum(param.sin().sum() for param in parameters_of(optimizer)))
            loss.backward()
            return loss

        assert (optimizer.step(closure) if len(calls) % 4 < 2 else optimizer.step(closure=closure)) is calls[-1]

    for _ in range(8):
        twins.step(take)
    twins.compare()
    assert (len(calls), twins.fused) == (16, 7)
    with pytest.raises(ZeroDivisionError):
        twins.ours.step(lambda: 1 / 0)


class Logged(optim.AdamW):
    def step(self, closure=None):
        print("stepping")
        return super().step(closure)


class Doubled(optim.AdamW):
    def step(self, closure=None):
        super().step(closure)
        return super().step(closure)


@pytest.mark.parametrize("kind", [optim.AdamW, Doubled, Logged])
def test_hooks_see_the_optimizer_as_often_as_ever(kind):
    optim.AdamW([torch.ones(1)])  # from now on the base class's step runs hooks too
    twins, seen = Twins(kind), []
    for each in twins.both:
        each.register_step_pre_hook(lambda optimizer, *_: seen.append(optimizer))
        each.register_step_post_hook(lambda optimizer, *_: parameters_of(optimizer)[0].data.mul_(0.5))
    assert twins.train(5).fused >= 4
    assert seen.count(twins.ours) == seen.count(twins.plain) == len(seen) / 2


def test_a_subclass_that_steps_twice(device):
    assert Twins(Doubled, device).train(5).fused >= 4


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("first", ["scheduler", "fuse_step"])
def test_a_scheduler_that_cycles_betas(first, device):
    twins = Twins(optim.AdamW, device, fuse=ew.fuse_step if first == "fuse_step" else lambda each: each)
    schedules = [optim.lr_scheduler.OneCycleLR(each, [0.1, 0.2, 0.3], total_steps=13) for each in twins.both]
    ew.fuse_step(twins.ours)
    assert twins.train(12, between=lambda _: [each.step() for each in schedules]).fused == 11
    assert ew.explain(twins.ours.step).launches > 0


@pytest.mark.parametrize("options", [{"foreach": False}, {"fused": True}], ids=str)
def test_a_tensor_as_rate_that_becomes_a_float(options, device):
    place = device if "fused" in options else "cpu"
    groups = [{"lr": torch.tensor(rate, device=place)} for rate in (0.1, 0.2, 0.3)]
    twins = Twins(lambda groups: optim.AdamW(groups, **options), device, options=groups)

    def between(step):
        for group in (group for each in twins.both for group in each.param_groups[: 1 + step // 3]):
            group["lr"] = 0.05 if step >= 8 else group["lr"].mul_(0.8)

    assert twins.train(14, between=between).fused == 13


@pytest.mark.parametrize("options", [{}, {"fused": True}], ids=str)
@pytest.mark.parametrize("kind", [optim.AdamW, optim.SGD])
def test_a_gradient_scaler(kind, options, device):
    twins = Twins(lambda groups: kind(groups, **options, **({"momentum": 0.9} if kind is optim.SGD else {})), device)
    scalers = {each: torch.amp.GradScaler(device, init_scale=96.0, growth_interval=3) for each in twins.both}
    for step in range(10):
        twins.set_gradients()
        for each in twins.both:
            for param in parameters_of(each):
                param.grad = scalers[each].scale(param.grad)
            parameters_of(each)[1].grad[0] = math.inf if step == 4 else 1
        twins.step(lambda each: (scalers[each].step(each), scalers[each].update()))
        if step != 4:
            twins.compare()
    assert twins.fused == (9 if options else 8), twins.reasons


def test_checkpoints_pickles_and_copies(device):
    twins = Twins(optim.NAdam, device).train(4)
    saved = io.BytesIO()
    torch.save(twins.ours.state_dict(), saved)
    for other in (pickle.loads(pickle.dumps(twins.ours)), copy.deepcopy(twins.ours)):
        assert_alike(other.state_dict(), twins.ours.state_dict(), 0)
        other.step()
    twins.train(4)
    for each in twins.both:
        each.load_state_dict(torch.load(io.BytesIO(saved.getvalue())))
    assert twins.train(4).fused == 11


def test_changes_between_steps(device):
    twins = Twins(optim.Adam, device).train(5)

    def state_of(optimizer, index):
        return optimizer.state[parameters_of(optimizer)[index]]

    def to_double(optimizer):
        for param in parameters_of(optimizer):
            param.data, param.grad = param.data.double(), None
        optimizer.load_state_dict(optimizer.state_dict())

    for change in (
        lambda each: state_of(each, 0)["step"].fill_(100),
        lambda each: state_of(each, 1).update(exp_avg=torch.ones_like(parameters_of(each)[1])),
        lambda each: each.state.pop(parameters_of(each)[2]),
        lambda each: each.add_param_group({"params": [torch.ones(4, device=device, requires_grad=True)], "lr": 1.0}),
        lambda each: each.add_param_group({"params": []}),
        lambda each: each.param_groups[0].update(maximize=True, weight_decay=0.5),
        lambda each: each.param_groups[1].update(name="head", betas=[0.5, 0.6]),
        lambda each: each.param_groups[1]["betas"].__setitem__(0, 0.7),
        lambda each: each.param_groups[0]["params"].reverse(),
        to_double,
    ):
        for each in twins.both:
            change(each)
        fused = twins.fused
        assert twins.train(5).fused >= fused + 4, twins.reasons


@pytest.mark.filterwarnings("ignore:.*duplicate parameters")
def test_shared_memory_takes_the_plain_step(device):
    def make(groups):
        groups[0]["params"].append(groups[0]["params"][0])
        return optim.Adam(groups, foreach=False)

    twins = Twins(make, device).train(3, 0)
    twins.assert_refused("share memory")


@pytest.mark.parametrize(("kind", "fused"), [(optim.Adam, 3), (schedulefree.SGDScheduleFree, 0)])
def test_one_gradient_for_two_parameters_may_only_be_read(kind, fused, device):
    twins = Twins(lambda groups: kind(groups, lr=0.1, foreach=False, weight_decay=0.1), device, shapes=[(5,)] * 3)
    for _ in range(4):
        twins.set_gradients()
        for each in twins.both:
            getattr(each, "train", lambda: None)()
            parameters_of(each)[1].grad = parameters_of(each)[0].grad
        twins.step()
    twins.compare()
    assert twins.fused == fused


def test_versions_advance_unless_it_writes_through_data():
    class Old(optim.Optimizer):
        def step(self):
            for param in self.param_groups[0]["params"]:
                param.data.sub_(param.grad)

    for kind, is_noticed in ((optim.Adam, True), (lambda groups: Old(groups, {}), False)):
        twins = Twins(kind, options=[{}]).train(3)
        before = parameters_of(twins.ours)[0]._version
        assert twins.train(1).fused >= 3, twins.reasons
        assert (parameters_of(twins.ours)[0]._version > before) == is_noticed


def test_a_differentiable_step_stays_plain():
    param = torch.ones(3, requires_grad=True).clone()
    param.grad = torch.ones(3, requires_grad=True)
    param.retain_grad()
    ew.fuse_step(optim.SGD([param], lr=0.5, differentiable=True)).step()
    assert param.grad_fn.name() == "AddBackward0"


def test_explain(device):
    twins = Twins(optim.AdamW, device)
    twins.set_gradients()
    assert "creates state" in str(ew.explain(twins.ours.step))
    assert not twins.ours.state
    twins.train(2)
    plan = ew.explain(twins.ours.step)
    twins.compare()
    assert (plan.launches, plan.fallbacks, plan.notes) == (1, {}, [])
    assert plan.bytes == 7 * 4 * sum(param.numel() for param in parameters_of(twins.ours))
    assert "neither fuse_step nor enable" in str(ew.explain(twins.plain.step))


def test_products_are_batched_by_shape(device):
    twins = Twins(optim.Muon, device, shapes=MATRICES).train(3, 3e-2)
    assert any(note.startswith("_muon.py:") and "`addmm`" in note for note in ew.explain(twins.ours.step).notes)
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        twins.ours.step()
    assert sum(event.name == "aten::baddbmm" for event in profile.events()) == 2 * 5 * len(set(MATRICES))


@pytest.mark.parametrize("kind", [optim.AdamW, optim.Adafactor, optim.ASGD, timm.optim.Lamb])
def test_it_does_not_wait_for_the_gpu(kind, gpu):
    twins = Twins(kind, gpu).train(4, 1e-4)
    with no_synchronization():
        twins.ours.step()
    twins.plain.step()
    twins.compare(1e-4)


@pytest.mark.filterwarnings("ignore:.*capturable=True")
def test_a_cuda_graph(gpu):
    groups = [{"lr": torch.tensor(rate, device=gpu)} for rate in (0.1, 0.2)]
    twins = Twins(lambda groups: optim.AdamW(groups, capturable=True), gpu, options=groups).train(5, 1e-4)
    with counting() as counted, torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        twins.ours.step()
    assert counted.launches > 0
    for _ in range(3):
        for each in twins.both:
            each.param_groups[0]["lr"].mul_(0.5)
        graph.replay()
        twins.plain.step()
    twins.compare(1e-4)

    twins = Twins(optim.AdamW, gpu).train(6)
    with pytest.raises(RuntimeError, match="capturable"), torch.cuda.graph(torch.cuda.CUDAGraph()):
        twins.ours.step()


def test_a_compiled_step_is_the_compiler_s():
    twins = Twins(optim.SGD).train(2)
    twins.step(lambda each: torch.compile(each.step, backend="eager")())
    twins.compare()
    assert twins.fused == 2


def test_enable_is_for_pytorch_s_classes_unless_told(device):
    def fused_steps(*all_twins):
        return [-each.fused + each.train(2).fused for each in all_twins]

    made = [Twins(kind, device, fuse=lambda each: each).train(1) for kind in (optim.RMSprop, timm.optim.Lion)]
    with serving():
        assert fused_steps(*made) == [2, 0]
        with ew.enabled(all_optimizers=True):
            ew.enable()
            assert fused_steps(*made, Twins(type("New", (timm.optim.Lars,), {}), device, fuse=lambda x: x)) == [2, 2, 2]
        assert fused_steps(*made) == [2, 0]
    assert fused_steps(*made) == [0, 0]
    with pytest.raises(TypeError, match="must be a bool"):
        ew.enable(all_optimizers="yes")


def test_enable_leaves_the_cpu_alone():
    with ew.enabled(all_optimizers=True):
        assert Twins(optim.Adam, fuse=lambda each: each).train(3).fused == 0


@pytest.mark.parametrize("use_buffers", [False, True])
@pytest.mark.parametrize(
    "options",
    [{}, {"avg_fn": get_ema_avg_fn(0.9)}, {"multi_avg_fn": get_ema_multi_avg_fn(0.9)}, {"avg_fn": lambda a, b, n: b}],
    ids=["swa", "ema", "multi", "own"],
)
def test_an_averaged_model(options, use_buffers, device):
    model = torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.BatchNorm1d(4), torch.nn.Linear(4, 4)).to(device)
    model[2].weight = model[0].weight
    if use_buffers and not options:
        model[1].num_batches_tracked = None  # PyTorch cannot average integers so on a GPU
    ours, plain = (AveragedModel(model, use_buffers=use_buffers, **options) for _ in range(2))
    for _ in range(4):
        model(torch.randn(5, 4, device=device))
        model[0].weight.data.normal_()
        plain.update_parameters(model)
        with serving(), counting() as counted:
            ours.update_parameters(model)
        assert_alike(ours.state_dict(), plain.state_dict(), 1e-6)
    assert (counted.calls > 0) == (getattr(options.get("avg_fn"), "__name__", "") != "<lambda>")


def test_the_report_of_run(tmp_path):
    script = tmp_path / "train.py"
    script.write_text("""
import torch

class Counting(torch.optim.Optimizer):
    def step(self):
        params = self.param_groups[0]["params"]
        for p in params:
            p.data.sub_(p.grad, alpha=1 / len(params))

params = [torch.ones(3, requires_grad=True) for _ in range(2)]
sum(params).sum().backward()
for optimizer in (Counting(params, {}), torch.optim.SGD(params)):
    optimizer.step()
""")
    report = run_python(f"""
import sys
from eachwise import __main__, _enable
_enable.serve_cpu, sys.stderr, sys.argv[1:] = True, sys.stdout, ["run", "--all-optimizers", {str(script)!r}]
__main__.main()
""")
    assert "SGD.step: 1 calls, 2 items" in report
    assert "2 to PyTorch (train.py:8: a number depends on the number or the order of its parameters)" in report
