"""The recipes of docs/frameworks.md clip once, and the training example's curves agree."""

import importlib.util
import json
import sys

import pytest
import torch

from harness import ROOT, python_environment, run
from test_documentation import program_in

# Checks each step of a recipe: its gradients arrive unclipped, and it does what PyTorch's clipping and AdamW do.
WATCH = """
import torch
from torch.optim.optimizer import register_optimizer_step_post_hook, register_optimizer_step_pre_hook
from optim_reference import Twin
import eachwise

twins, norms, steps = {}, {}, {}

def before(optimizer, args, kwargs):
    if isinstance(optimizer, eachwise.optim.Optimizer) and optimizer not in twins:
        options = {name: optimizer.defaults[name] for name in ("max_grad_norm", "ema_decay")}
        keys = ("params", "weight_decay", "betas", "eps")
        groups = [{key: group[key] for key in keys} for group in optimizer.param_groups]
        twins[optimizer] = Twin("AdamW", groups, **options)

def after(optimizer, args, kwargs):
    if twin := twins.get(optimizer):
        for group, own in zip(twin.opt.param_groups, optimizer.param_groups):
            group["lr"] = own["lr"]
        twin.step()
        twin.assert_followed_by(optimizer, 1e-4)
        steps[optimizer] = steps.get(optimizer, 0) + 1
        if twin.max_grad_norm:
            norms.setdefault(optimizer, []).append(optimizer.grad_norm.item() / twin.max_grad_norm)

register_optimizer_step_pre_hook(before)
register_optimizer_step_post_hook(after)
exec(open("recipes.py").read(), {"__name__": "__main__"})
print("norms", [[len(each), min(each) > 1.01] for each in norms.values()])
print("steps", set(steps.values()), len(steps) > 10, [next(iter(steps)).defaults[name] for name in ("lr", "betas")])
"""


def require(*packages):
    for package in packages:
        if importlib.util.find_spec(package) is None:
            pytest.skip(f"needs {package}")


def environment(device):
    variables = python_environment(**({"CUDA_VISIBLE_DEVICES": ""} if device == "cpu" else {}))
    return variables | {"PYTHONPATH": f"{variables['PYTHONPATH']}:{ROOT / 'tests/python'}"}


def test_each_recipe_clips_once(device, tmp_path):
    require("transformers", "accelerate", "lightning")
    (tmp_path / "recipes.py").write_text(program_in(ROOT / "docs/frameworks.md"))
    output = run([sys.executable, "-c", WATCH], env=environment(device), cwd=tmp_path)
    assert f"norms {[[4, True]] * 3}" in output
    assert "steps {4} True [0.002, (0.9, 0.95)]" in output


@pytest.mark.parametrize("options", [[], ["--muon"]], ids=str)
@pytest.mark.long
def test_the_example_s_loss_curves_agree(device, tmp_path, options):
    require("transformers", "matplotlib")
    steps = 60 if device == "cpu" else 120  # with a shorter warm-up, training amplifies bfloat16's roundings
    command = [sys.executable, ROOT / "examples/train_gpt2.py", "--steps", steps, "--curves", "curves.json"]
    run(command + options, env=environment(device), cwd=tmp_path)
    runs = json.loads((tmp_path / "curves.json").read_text())["runs"]
    stock, ours = (torch.tensor(runs[name]["loss"]) for name in ("PyTorch", "eachwise"))
    assert ours[-1] < 0.75 * ours[0]
    torch.testing.assert_close(
        ours, stock, rtol=1e-2 if options or device != "cpu" else 1e-4, atol=0
    )  # those use bfloat16
    assert (tmp_path / "training.png").read_bytes().startswith(b"\x89PNG")
