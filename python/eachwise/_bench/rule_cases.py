"""Muon and Adafactor beside PyTorch's, and a user's pure rule beside the built-in one."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor

from .. import optim
from .case import Case, Inputs, flat
from .optimizer_step_cases import renewal
from .unchanged_cases import matrices_of, twins_of
from .workloads import Workload

_FIRST_STEPS = 5


class WrittenAdamW(optim.Optimizer):
    """As a user would write it."""

    def __init__(self, params: Any) -> None:
        super().__init__(params, {"lr": 1e-3, "betas": (0.9, 0.999), "eps": 1e-8, "weight_decay": 0.01})

    def initial_state(self, group: dict[str, Any]) -> Mapping[str, float]:
        return {"exp_avg": 0, "exp_avg_sq": 0}

    @optim.pure(numbers="lr betas eps weight_decay")
    def rule(self, param: Tensor, grad: Tensor, state: dict[str, Tensor], group: dict[str, Any]) -> None:
        beta1, beta2 = group["betas"]
        mean = state["exp_avg"].lerp_(grad, 1 - beta1) / (1 - beta1 ** state["step"])
        square = state["exp_avg_sq"].lerp_(grad * grad, 1 - beta2) / (1 - beta2 ** state["step"])
        param *= 1 - group["lr"] * group["weight_decay"]
        param -= group["lr"] * mean / (square.sqrt() + group["eps"])


def _inputs(kind: Callable[..., Any], peer: Callable[..., Any], groups: int, lists: int, workload: Workload) -> Inputs:
    """A step reads and writes so many `lists` of the parameters' size."""
    parameters = matrices_of(workload.parameters()) if kind is optim.Muon else workload.parameters()
    workload.lists_made += 1000  # one set is more than the cache holds
    twins = twins_of(parameters)
    ours, theirs = (
        make([{"params": each[at::groups], "lr": 1e-3 * 0.95**at} for at in range(min(groups, len(each)))])
        for make, each in ((kind, parameters), (peer, twins))
    )

    def check() -> None:
        start = flat(twins)
        for _ in range(_FIRST_STEPS):
            ours.step()
            theirs.step()
        found, wanted = flat(parameters) - start, flat(twins) - start
        roundings = _FIRST_STEPS * torch.finfo(workload.dtype).eps * start.norm()
        if not (found - wanted).norm() <= (3e-2 if kind is optim.Muon else 1e-4) * wanted.norm() + roundings:
            raise AssertionError(f"{kind.__name__} has moved the parameters elsewhere than its peer")

    peers = {"built-in" if peer is optim.AdamW else "torch": theirs.step}
    return Inputs(
        ours.step, peers, check, (2 * lists + 1) * sum(each.nbytes for each in parameters), renewal(parameters)
    )


def _case(workloads: str, *arguments: Any) -> Case:
    inputs = functools.partial(_inputs, *arguments)
    return Case(
        inputs, workloads=workloads.split(), can_be_captured=False, first_calls=_FIRST_STEPS, is_interleaved=True
    )


CASES = {
    "Muon": _case("gpt2", optim.Muon, torch.optim.Muon, 2, 2),
    "Adafactor": _case("resnet50 vit_b_16", optim.Adafactor, torch.optim.Adafactor, 2, 1),
    "pure_rule": _case("resnet50 vit_b_16", WrittenAdamW, optim.AdamW, 28, 3),
}
