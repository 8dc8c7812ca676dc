"""eachwise.foreach and clipping, beside PyTorch's."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from .. import foreach
from .._clip import clip_grad_norm_
from .case import Case, Inputs, assert_matches, flat
from .workloads import Workload


def _elementwise(name: str, lists: int, reference: Callable[..., Tensor], *numbers: float) -> Case:
    ours, stock = getattr(foreach, name), getattr(torch, f"_foreach_{name}")

    def inputs(workload: Workload) -> Inputs:
        args: list[Any] = [*(workload.tensors() for _ in range(lists)), *numbers]

        def check() -> None:
            expected = reference(*map(flat, args[:lists]), *numbers)
            assert_matches(ours(*args), expected)

        return Inputs(lambda: ours(*args), {"torch": lambda: stock(*args)}, check, (lists + 1) * workload.list_bytes)

    return Case(inputs)


def _norm(workload: Workload) -> Inputs:
    xs = workload.tensors()

    def check() -> None:
        assert_matches(foreach.norm(xs), torch.stack([x.double().norm() for x in xs]))

    return Inputs(lambda: foreach.norm(xs), {"torch": lambda: torch._foreach_norm(xs)}, check, workload.list_bytes)


def _clip(workload: Workload) -> Inputs:
    parameters = workload.parameters()
    gradients = [parameter.grad for parameter in parameters if parameter.grad is not None]
    # A negative limit flips the signs and keeps the norm, so that every call has to write.
    limit = -float(flat(gradients).norm())

    def check() -> None:
        before = flat(gradients)
        assert_matches([clip_grad_norm_(parameters, limit / 2)], before.norm().reshape(1))
        assert_matches(gradients, before / -2, roundings=2)

    peers = {"torch": lambda: torch.nn.utils.clip_grad_norm_(parameters, limit)}
    return Inputs(lambda: clip_grad_norm_(parameters, limit), dict(peers), check, 3 * workload.list_bytes)


CASES = {
    "add_": _elementwise("add_", 2, torch.add),
    "lerp_": _elementwise("lerp_", 2, torch.lerp, 0.01),
    "mul_": _elementwise("mul_", 1, torch.mul, -1.0),
    "addcmul_": _elementwise("addcmul_", 3, lambda x, a, b, value: x + value * a * b, 0.5),
    "add": _elementwise("add", 1, torch.add, 1.0),
    "norm": Case(_norm),
    "clip_grad_norm_": Case(_clip),
}

_UNARY = """abs acos asin atan ceil cos cosh erf erfc exp expm1 floor frac lgamma log log10 log1p log2 neg reciprocal
    round rsqrt sigmoid sign sin sinh sqrt tan tanh trunc""".split()
UNARY_CASES = {name: _elementwise(name, 1, getattr(torch, name)) for name in _UNARY}
