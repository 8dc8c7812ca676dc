"""Scalers, hooks and other libraries' wrappers find in an optimizer what they find in PyTorch's."""

import copy
import math
import pickle
import sys
import types

import pytest
import torch

import eachwise as ew
from harness import run_python
from optim_reference import NAMES, assert_identical, copies, give_gradients, parameters, snapshot, train
from resuming import no_warnings


@pytest.mark.parametrize("name", NAMES)
def test_with_fused_false_the_scaler_unscales_and_skips(device, name):
    params, kind = parameters(device), getattr(ew.optim, name)
    opt, plain = kind(params, fused=False), kind(copies(params))
    opt.load_state_dict(plain.state_dict())
    assert opt.param_groups[0].keys() == plain.param_groups[0].keys()
    assert not pickle.loads(pickle.dumps(opt))._step_supports_amp_scaling
    scaler, steps = torch.amp.GradScaler(device, init_scale=8), []
    scaler.scale(torch.ones((), device=device))
    opt.register_step_post_hook(lambda *_: steps.append(scaler.get_scale()))
    for scale in (math.inf, 4):
        give_gradients(params, 0, scale)
        scaler.step(opt)
        scaler.update()
    train(plain, [0])
    assert steps == [4]
    assert_identical([p.grad for p in params], [p.grad for p in plain.param_groups[0]["params"]])
    assert_identical(snapshot(opt), snapshot(plain))


def test_a_group_has_fused_only_where_pytorchs_has():
    """A distributed checkpoint cannot be loaded into a group with a key that it lacks."""
    having = [name for name in NAMES if "fused" in getattr(ew.optim, name)(parameters("cpu"), fused=False).defaults]
    assert having == ["AdamW", "Adam", "SGD", "Adagrad"]


def test_accelerate_holds_the_schedule_after_an_overflow():
    accelerate = pytest.importorskip("accelerate")
    results = []
    for module in (ew.optim, torch.optim):
        torch.manual_seed(0)
        accelerator, model = accelerate.Accelerator(cpu=True), torch.nn.Linear(4, 3)
        accelerator.scaler = torch.amp.GradScaler("cpu", init_scale=8)  # it makes one itself only for a GPU
        opt = module.AdamW(model.parameters(), lr=0.1, fused=False)
        model, opt, schedule = accelerator.prepare(model, opt, torch.optim.lr_scheduler.ExponentialLR(opt, 0.5))
        skipped = []
        for size in (1, math.inf, 2):
            accelerator.backward(model(torch.ones(4)).square().sum() * size)
            opt.step()
            schedule.step()
            opt.zero_grad()
            skipped.append(opt.step_was_skipped)
        assert (skipped, schedule.get_last_lr()) == ([False, True, False], [0.025])
        results.append(list(model.parameters()))
    accelerate.state.AcceleratorState._reset_state(reset_partial_state=True)
    torch.testing.assert_close(*results)


def fit(build, after_batch=lambda module: None, **arguments):
    lightning = pytest.importorskip("lightning")

    class Module(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.model = torch.nn.Linear(4, 3)

        def training_step(self, batch):
            return self.model(batch).float().square().sum()

        def on_train_batch_end(self, *_):
            after_batch(self)

        def configure_optimizers(self):
            return build(self.parameters())

    torch.manual_seed(0)
    module, quiet = Module(), dict.fromkeys(["logger", "enable_checkpointing", "enable_progress_bar"], False)
    trainer = lightning.Trainer(accelerator="cpu", max_epochs=1, **quiet, **arguments)
    trainer.fit(module, torch.utils.data.DataLoader(torch.randn(6, 4), batch_size=2))
    return list(module.parameters())


def test_lightning_clips_in_mixed_precision():
    plugins = pytest.importorskip("lightning.pytorch.plugins")

    def clipped(kind, **options):
        precision = plugins.MixedPrecision("16-mixed", "cpu", torch.amp.GradScaler("cpu", init_scale=8))
        return fit(lambda params: kind(params, eps=1, **options), gradient_clip_val=0.5, plugins=[precision])

    torch.testing.assert_close(clipped(ew.optim.AdamW, lr=1, fused=False), clipped(torch.optim.AdamW, lr=1))
    with pytest.raises(RuntimeError, match="does not allow for gradient clipping"):
        clipped(ew.optim.AdamW)


def assert_wrapper_is_as_the_optimizer(wrapper):
    opt = wrapper.optimizer
    params = opt.param_groups[0]["params"]
    torch.testing.assert_close(wrapper.grad_norm, torch.cat([p.grad.flatten() for p in params]).norm())
    before = snapshot(opt)
    for holder, stepper in ((wrapper, opt), (opt, wrapper), (wrapper, wrapper)):
        with holder.use_ema():
            assert_identical([p.detach() for p in params], [state["ema"] for state in before[1]])
            with pytest.raises(RuntimeError, match="inside use_ema"):
                stepper.step()
    saved = copy.deepcopy(wrapper.state_dict())
    saved["param_groups"][0]["lr"] = 0.25
    wrapper.load_state_dict(saved)
    assert opt.param_groups[0]["lr"] == wrapper.param_groups[0]["lr"] == 0.25
    assert_identical(snapshot(opt), before)


def test_lightnings_wrapper():
    wrappers = []

    def check(module):
        wrappers.append(module.optimizers())
        assert_wrapper_is_as_the_optimizer(wrappers[-1])

    fit(lambda params: ew.optim.AdamW(params, max_grad_norm=1.0, ema_decay=0.5), check)
    assert [type(each).__name__ for each in wrappers] == ["LightningAdamW"] * 3


def test_fabrics_wrapper():
    fabric, model = pytest.importorskip("lightning").Fabric(accelerator="cpu"), torch.nn.Linear(4, 3)
    model, wrapper = fabric.setup(model, ew.optim.AdamW(model.parameters(), max_grad_norm=1.0, ema_decay=0.5))
    fabric.backward(model(torch.ones(4)).square().sum())
    wrapper.step()
    assert_wrapper_is_as_the_optimizer(wrapper)


def partitioned(opt):
    """As DeepSpeed's ZeRO leaves the optimizer on a rank."""
    partition = torch.ones(6, requires_grad=True)
    partition.grad = torch.ones(6)
    opt.param_groups[0]["params"] = [partition]
    return partition


@pytest.mark.parametrize(
    ("name", "options"), [("AdamW", {"max_grad_norm": 1.0}), ("SGD", {"skip_nonfinite": True}), ("Lamb", {})]
)
def test_a_norm_over_a_partition_of_deepspeeds_is_refused(name, options, monkeypatch):
    opt = getattr(ew.optim, name)(parameters("cpu"), **options)
    partition = partitioned(opt)
    with pytest.warns(UserWarning, match="replaced by one flat tensor"):
        opt.step()
    monkeypatch.setitem(sys.modules, "deepspeed", types.ModuleType("deepspeed"))
    before = partition.detach().clone()
    with pytest.raises(RuntimeError, match="under DeepSpeed"):
        opt.step()
    assert_identical(partition.detach(), before)


def test_deepspeed_may_do_without_a_norm_and_a_vector_of_ones_own_is_whole(monkeypatch):
    monkeypatch.setitem(sys.modules, "deepspeed", types.ModuleType("deepspeed"))
    opt = ew.optim.SGD(parameters("cpu"), lr=0.5)
    partition, vector = partitioned(opt), torch.zeros(4, requires_grad=True)
    vector.grad = torch.ones(4)
    clipping = ew.optim.SGD([vector], lr=1, max_grad_norm=1.0)
    with no_warnings():
        for each in (opt, copy.deepcopy(clipping), clipping):
            each.step()
    torch.testing.assert_close((partition.tolist(), vector.tolist()), ([0.5] * 6, [-0.5] * 4), rtol=0, atol=1e-6)


@pytest.mark.parametrize(("args", "kwargs"), [((), {}), ((int,), {}), ((), {"closure": int}), ((), {"closure": None})])
def test_hooks_get_the_closure_as_it_was_passed(args, kwargs):
    seen = []
    for module in (ew.optim, torch.optim):
        opt = module.SGD(parameters("cpu"))
        opt.register_step_pre_hook(lambda _, args, kwargs: seen.append((args[1:], kwargs)))
        opt.step(*args, **kwargs)
    assert seen == [(args, kwargs)] * 2


def test_a_hook_may_replace_the_closure():
    opt = ew.optim.SGD(parameters("cpu"))
    opt.register_step_pre_hook(lambda _, args, kwargs: (args, kwargs | {"closure": lambda: 2}))
    assert opt.step(closure=lambda: 1) == 2


def test_enable_does_not_ask_cuda_about_a_mig_instance():
    program = """
import torch, eachwise as ew
asked = []
torch._C._cuda_getDeviceCount = lambda: asked.append(1) or 0
ew.enable()
print(asked, torch.cuda.is_initialized())
"""
    assert run_python(program, CUDA_VISIBLE_DEVICES="MIG-0").strip() == "[] False"


def test_a_child_can_start_cuda_after_enable_with_a_mig_name(gpu):
    """Once started, CUDA would keep to the instance, which does not exist, and would not survive the fork."""
    program = """
import os, torch, eachwise as ew
visible = os.environ.get("CUDA_VISIBLE_DEVICES", "0")
os.environ["CUDA_VISIBLE_DEVICES"] = "MIG-0"
ew.enable()
os.environ["CUDA_VISIBLE_DEVICES"] = visible
if os.fork() == 0:
    print(torch._foreach_add([torch.ones(2, device="cuda")], 1)[0].tolist(), ew.stats()["calls"] > 0, flush=True)
    os._exit(0)
os.wait()
"""
    assert run_python(program).strip() == "[2.0, 2.0] True"
