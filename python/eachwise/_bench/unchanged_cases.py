"""Other people's optimizers under `fuse_step`, beside their plain steps. Those that are not installed are left out."""

import functools
import importlib
import importlib.util
import inspect
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from .._fuse_step import fuse_step
from .case import Case, Inputs, flat
from .optimizer_step_cases import renewal
from .workloads import Workload

_FIRST_STEPS = 5
_OWN = "Adam AdamW NAdam RAdam Adamax Adadelta Adagrad RMSprop Adafactor ASGD Rprop Muon".split()
_LOOP = {"foreach": False}
_OPTIMIZERS: dict[str, tuple[str, dict[str, Any]]] = {
    **{name: (f"torch.optim.{name}", {}) for name in _OWN},
    "SGD": ("torch.optim.SGD", {"momentum": 0.9}),
    **{f"{name}.fused": (f"torch.optim.{name}", {"fused": True}) for name in ("Adam", "AdamW")},
    **{f"timm.{name}.loop": (f"timm.optim.{name}", _LOOP) for name in ("AdaBelief", "Lamb", "Adopt")},
    "timm.Lars.loop": ("timm.optim.Lars", {"momentum": 0.9, "weight_decay": 0.01, **_LOOP}),
    "transformers.Adafactor": ("transformers.optimization.Adafactor", {"relative_step": False}),
    "timm.Adan": ("timm.optim.Adan", {}),
    "timm.AdamW.cautious": ("timm.optim.AdamWLegacy", {"caution": True}),
    "timm.Lamb": ("timm.optim.Lamb", {}),
    "schedulefree.AdamW": ("schedulefree.AdamWScheduleFree", {}),
}


def _optimizer(name: str, groups: int, parameters: list[Tensor]) -> Any:
    path, options = _OPTIMIZERS[name]
    module, _, kind = path.rpartition(".")
    given = [{"params": parameters[at::groups], "lr": 1e-3 * 0.95**at} for at in range(min(groups, len(parameters)))]
    made = getattr(importlib.import_module(module), kind)
    known = inspect.signature(made).parameters  # an older timm has only the loop, and no option for it
    optimizer = made(
        given, lr=1e-3, **{key: value for key, value in options.items() if key != "foreach" or key in known}
    )
    getattr(optimizer, "train", lambda: None)()
    return optimizer


def twins_of(parameters: list[Tensor]) -> list[Tensor]:
    twins = [parameter.detach().clone().requires_grad_() for parameter in parameters]
    for twin, parameter in zip(twins, parameters, strict=True):
        twin.grad = None if parameter.grad is None else parameter.grad.clone()
    return twins


def matrices_of(parameters: list[Tensor]) -> list[Tensor]:
    """For Muon, which is not for embeddings."""
    matrices = [each for each in parameters if each.dim() == 2 and max(each.shape) < 10_000]
    matrices = matrices or [parameters[0].detach().view(1, -1).requires_grad_()]
    for each in matrices:
        each.grad = torch.randn_like(each)
    return matrices


def _inputs(name: str, groups: int, workload: Workload) -> Inputs:
    parameters = workload.parameters()
    workload.lists_made += 1000  # one set is more than the cache holds
    parameters = matrices_of(parameters) if name == "Muon" else parameters
    twins = twins_of(parameters)
    ours, plain = fuse_step(_optimizer(name, groups, parameters)), _optimizer(name, groups, twins)

    def check() -> None:
        start = flat(twins)
        for _ in range(_FIRST_STEPS):
            ours.step()
            plain.step()
        found, wanted = flat(parameters) - start, flat(twins) - start
        roundings = _FIRST_STEPS * torch.finfo(workload.dtype).eps * start.norm()
        if not (found - wanted).norm() <= (3e-2 if name == "Muon" else 1e-4) * wanted.norm() + roundings:
            raise AssertionError(f"{name}: the fused step has moved the parameters elsewhere than the plain one")

    @functools.cache
    def compiled() -> Callable[[], object]:
        torch.compiler.reset()
        return torch.compile(_optimizer(name, groups, twins_of(parameters)).step)

    # The least that a step moves: it reads the gradients, and reads and writes the parameters and their state.
    (largest,) = twins_of([max(parameters, key=Tensor.numel)])
    probe = _optimizer(name, 1, [largest])
    probe.step()
    lists = 1 + sum(isinstance(each, Tensor) and each.shape == largest.shape for each in probe.state[largest].values())
    moved = (2 * lists + 1) * sum(each.numel() * each.element_size() for each in parameters)
    return Inputs(ours.step, {"torch": plain.step, "compile": lambda: compiled()()}, check, moved, renewal(parameters))


CASES = {
    f"{name}.{groups}": Case(
        functools.partial(_inputs, name, groups),
        workloads=["gpt2"] if name == "Muon" else [],
        can_be_captured=False,
        slow_peers=["compile"],
        first_calls=_FIRST_STEPS,
        is_interleaved=True,
    )
    for name, (path, _) in _OPTIMIZERS.items()
    if importlib.util.find_spec(path.partition(".")[0])
    for groups in (2, 28)
}
