"""Fused functions, beside a chain of PyTorch's list ops and beside torch.compile."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from .._fuse import fuse
from .case import Case, Inputs, assert_matches, flat
from .workloads import Workload


def lion(p: Tensor, g: Tensor, m: Tensor, lr: float) -> None:
    p -= lr * torch.sign(torch.lerp(g, m, 0.9))
    m.lerp_(g, 0.01)


def chained_lion(ps: list[Tensor], gs: list[Tensor], ms: list[Tensor], lr: float) -> None:
    updates = torch._foreach_lerp(gs, ms, 0.9)
    torch._foreach_sign_(updates)
    torch._foreach_add_(ps, updates, alpha=-lr)
    torch._foreach_lerp_(ms, gs, 0.01)


def trust_ratio(p: Tensor, g: Tensor, m: Tensor, lr: float) -> None:
    m.lerp_(g, 0.1)
    p -= lr * p.norm() / m.norm() * m


def chained_trust_ratio(ps: list[Tensor], gs: list[Tensor], ms: list[Tensor], lr: float) -> None:
    torch._foreach_lerp_(ms, gs, 0.1)
    ratios = torch._foreach_div(torch._foreach_norm(ps), torch._foreach_norm(ms))
    torch._foreach_add_(ps, torch._foreach_mul(ms, ratios), alpha=-lr)


def _case(plain: Callable[..., None], chained: Callable[..., None], lists_moved: int) -> Case:
    fused = fuse(plain)
    compiled = functools.cache(lambda: torch.compile(chained, dynamic=False))

    def inputs(workload: Workload) -> Inputs:
        lists = [workload.tensors() for _ in range(3)]
        args: list[Any] = [*lists, 2**-5]

        def check() -> None:
            exact = [[tensor.to(torch.float64, copy=True) for tensor in tensors] for tensors in lists]
            for item in zip(*exact, strict=True):
                plain(*item, args[-1])
            fused(*args)
            for actual, expected in zip(lists, exact, strict=True):
                assert_matches(actual, flat(expected))

        peers = {"torch": lambda: chained(*args), "compile": lambda: compiled()(*args)}
        return Inputs(lambda: fused(*args), dict(peers), check, lists_moved * workload.list_bytes)

    return Case(inputs, slow_peers=["compile"])


CASES = {
    "lion": _case(lion, chained_lion, 5),
    # The first pass reads all three and writes m; the second reads p and m and writes p.
    "trust_ratio": _case(trust_ratio, chained_trust_ratio, 7),
}
