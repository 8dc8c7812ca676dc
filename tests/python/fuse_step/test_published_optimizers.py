"""Every published optimizer that is at hand follows its own plain step."""

import inspect

import pytest
import schedulefree
import timm.optim
import torch
from torch import optim
from transformers.optimization import Adafactor

import eachwise as ew
from eachwise import _binding
from harness import HALVES, name_of, needs_nvrtc
from stepping import MATRICES, SHAPES, Twins, parameters_of

pytestmark = pytest.mark.filterwarnings("ignore:.*(lr_scheduler.step|capturable=True|create_graph)")

CLASSES = {
    f"{kind.__module__.partition('.')[0]}.{kind.__name__}": kind
    for module in (optim, timm.optim, schedulefree)
    for kind in vars(module).values()
    if isinstance(kind, type) and issubclass(kind, optim.Optimizer) and kind is not optim.Optimizer
} | {"transformers.Adafactor": Adafactor}
NEED_MORE = [name for name in CLASSES if name.endswith(("LBFGS", "Closure", "Adahessian"))]
IS_OLD_TIMM = "foreach" not in inspect.signature(timm.optim.Lamb).parameters
STAY_PLAIN = {"torch.SparseAdam": "sparse"}
GROUPS = [{"lr": 0.02, "weight_decay": 0}, {"weight_decay": 0.1}, {"weight_decay": 0.1, "lr": 0.005}]


def maker(name, **options):
    kind, known = CLASSES[name], inspect.signature(CLASSES[name]).parameters
    usual = {"momentum": 0.9, "relative_step": False}
    options = {"lr": 0.01} | {key: value for key, value in usual.items() if key in known} | options

    def make(groups):
        made = kind(optim.AdamW(groups)) if name == "timm.Lookahead" else kind(groups, **options)
        getattr(made, "train", lambda: None)()
        return made

    return make


def tolerance_for(name):
    """These keep something in bfloat16, where one rounding that falls the other way shows."""
    return 3e-2 if name.endswith(("Muon", "BigVision")) else 1e-4


def twins_of(name, device, dtype=torch.float32, **options):
    return Twins(maker(name, **options), device, dtype, MATRICES if name == "torch.Muon" else SHAPES, GROUPS)


def train_with_schedule(twins, tolerance, steps=30):
    """From rate 0. One parameter starts late, one misses every fifth step, and a whole group misses one."""
    schedules = [optim.lr_scheduler.LambdaLR(each, lambda step: min(step / 4, 0.97**step)) for each in twins.both]
    # PyTorch's fused SGD fails if only some parameters are new.
    start = 0 if isinstance(twins.plain, optim.SGD) and twins.plain.defaults["fused"] else 7

    def missing(step):
        return [*([1] if step % 5 == 3 else []), *([6] if step < start else []), *([3, 4] if step == 12 else [])]

    return twins.train(steps, tolerance, missing, lambda _: [each.step() for each in schedules])


FORMS = [
    pytest.param(name, form, id="-".join([name, *(f"{key}={value}" for key, value in form.items())]))
    for name, kind in CLASSES.items()
    if name not in NEED_MORE and name not in STAY_PLAIN
    for form in ({}, {"foreach": False}, {"foreach": True}, {"fused": True})
    if form.keys() <= inspect.signature(kind).parameters.keys()
    and (form or "foreach" not in inspect.signature(kind).parameters)
]


@pytest.mark.parametrize(("name", "form"), FORMS)
def test_thirty_steps(name, form, device):
    if (name, form, device) == ("torch.Adagrad", {"fused": True}, "cuda"):
        pytest.skip("PyTorch refuses it")
    if IS_OLD_TIMM and (name, form) == ("timm.AdafactorBigVision", {"foreach": True}):
        pytest.skip("timm refuses it")
    twins = train_with_schedule(twins_of(name, device, **form), tolerance_for(name))
    if IS_OLD_TIMM and name in ("timm.AdaBelief", "timm.Adopt", "timm.RAdamLegacy"):
        return  # these carried values between parameters whose counts or rates differ
    # This one asks whether all counts of a group are equal, and from the first missing gradient on they are not.
    assert twins.fused >= (3 if (name, form) == ("timm.LaProp", {"foreach": True}) else 27), twins.reasons


def test_nine_in_ten_are_fused():
    assert len(STAY_PLAIN) <= (len(CLASSES) - len(NEED_MORE)) / 10
    assert {each.values[0] for each in FORMS} == CLASSES.keys() - {*NEED_MORE, *STAY_PLAIN}


OPTIONS = [
    ("torch.Adam", {"amsgrad": True, "maximize": True, "foreach": True}),
    ("torch.Adam", {"amsgrad": True, "maximize": True, "betas": (0.0, 0.9), "fused": True}),
    ("torch.ASGD", {"t0": 5}),
    ("torch.RMSprop", {"centered": True}),
    ("torch.SGD", {"nesterov": True, "foreach": True}),
    ("torch.SGD", {"dampening": 0.3, "maximize": True, "fused": True}),
    ("torch.SGD", {"momentum": 0}),
    ("timm.AdamWLegacy", {"caution": True, "foreach": True}),
    ("timm.Lamb", {"caution": True, "trust_clip": True} | ({} if IS_OLD_TIMM else {"foreach": True})),
    ("transformers.Adafactor", {"beta1": 0.9, "scale_parameter": False}),
    ("schedulefree.AdamWScheduleFree", {"warmup_steps": 6}),
]


@pytest.mark.parametrize(("name", "options"), OPTIONS, ids=str)
def test_other_options(name, options, device):
    assert train_with_schedule(twins_of(name, device, **options), tolerance_for(name), 14).fused >= 11


@pytest.mark.parametrize("name", ["torch.AdamW", "torch.NAdam", "torch.RAdam", "torch.ASGD", "timm.AdamWLegacy"])
def test_capturable(name, gpu):
    assert train_with_schedule(twins_of(name, gpu, capturable=True), 1e-3, 14).fused >= 11


@pytest.mark.parametrize("dtype", [*HALVES, torch.float64], ids=name_of)
@pytest.mark.parametrize("name", ["torch.SGD", "torch.AdamW", "timm.AdaBelief", "timm.Lars"])
def test_other_dtypes(name, dtype, device):
    options = {} if name == "torch.SGD" else {"eps": 1e-3}
    twins = twins_of(name, device, dtype, **options).train(6, 8 * torch.finfo(dtype).eps)
    assert twins.fused == 5


@pytest.mark.parametrize("name", ["torch.AdamW", "torch.Adafactor", "timm.Lamb"])
def test_odd_parameters(name, device):
    """Without dimensions, channels-last, a slice, and of a second dtype."""

    def make(groups):
        params = [param for group in groups for param in group["params"]]
        for param in params:
            if param.dim() == 4:
                param.data = param.data.contiguous(memory_format=torch.channels_last)
            if param.shape == (9,):
                param.data = param.data.repeat_interleave(2)[::2]
            if param.shape == (6,) and name == "torch.AdamW":
                param.data = param.data.double()
        return maker(name)(groups)

    shapes = [(), (3, 4, 2, 2), (9,), (), (1, 1), (6,), (4, 5), (2, 3, 2, 2)]
    twins = Twins(make, device, shapes=shapes).train(6, 1e-4)
    assert twins.fused >= 4, twins.reasons


def test_complex_parameters(device):
    assert twins_of("torch.AdamW", device, torch.complex64).train(4).fused == 3


def test_adafactor_takes_its_first_parameter_s_epsilon_for_all(device):
    def make(groups):
        groups[0]["params"][1].data = groups[0]["params"][1].data.double()
        return optim.Adafactor(groups)

    twins = Twins(make, device, options=[{}]).train(4)
    assert twins.fused == 0
    twins.assert_refused("a number for one parameter depends on the others")


def test_sparse_gradients(device):
    twins = Twins(optim.SparseAdam, device)
    for _ in range(3):
        twins.set_gradients()
        for param in (param for each in twins.both for param in parameters_of(each)):
            param.grad = param.grad.to_sparse(1)
        twins.step()
    twins.compare(0)
    twins.assert_refused(STAY_PLAIN["torch.SparseAdam"])


@pytest.mark.parametrize("name", NEED_MORE)
def test_those_that_need_a_closure_or_a_hessian(name):
    twins = Twins(maker(name), options=[{}])

    def take(optimizer):
        @torch.enable_grad()  # the Adahessian of timm 1.0.26 does not
        def closure():
            optimizer.zero_grad()
            loss = sum((param**4).sum() for param in parameters_of(optimizer))
            loss.backward(create_graph=name == "timm.Adahessian")
            return loss

        return optimizer.step(closure)

    for _ in range(30):
        returned = twins.step(take)
        assert returned.ours == returned.plain
    assert all(map(torch.equal, *map(parameters_of, twins.both)))
    assert twins.fused == 0


def test_schedule_free_s_train_and_eval(device):
    twins = twins_of("schedulefree.AdamWScheduleFree", device).train(5)
    for each in twins.both:
        each.eval()
    twins.compare()
    with pytest.raises(Exception, match="not in train mode"):
        twins.ours.step()
    for each in twins.both:
        each.train()
    assert twins.train(5).fused == 9


@needs_nvrtc
@pytest.mark.parametrize(("name", "options"), [("torch.AdamW", {"fused": True}), ("timm.Lamb", {})], ids=str)
def test_the_kernels_compile(name, options):
    plan = ew.explain(twins_of(name, "cpu", **options).train(2).ours.step)
    kernels = {(each.source, kernel) for group in plan.groups for each in group.passes for kernel in each.kernels}
    assert kernels
    assert all(_binding.load().compile(source, kernel, 90, True) for source, kernel in sorted(kernels)[:3])
