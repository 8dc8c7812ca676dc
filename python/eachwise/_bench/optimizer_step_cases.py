"""Clipping, AdamW and an average in one step, beside PyTorch's fastest way to do the three."""

import functools
import random
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from .. import foreach, optim
from .case import Case, Inputs, Run, assert_matches, flat
from .workloads import Workload

MAX_NORM, DECAY = 1.0, 0.999


def stock_step(parameters: Sequence[Tensor], lr: float, capturable: bool, has_average: bool = True) -> Run:
    """Its averages have the parameters' dtype, which moves fewer bytes than ours do for 16 bits."""
    optimizer = torch.optim.AdamW(parameters, lr=lr, fused=True, capturable=capturable)
    values = [parameter.detach() for parameter in parameters]
    averages = [value.clone() for value in values]

    def step() -> None:
        torch.nn.utils.clip_grad_norm_(parameters, MAX_NORM)
        optimizer.step()
        if has_average:
            torch._foreach_lerp_(averages, values, 1 - DECAY)

    return step


def bytes_moved(parameters: Sequence[Tensor], has_average: bool = True) -> int:
    """Reads the gradient twice, and reads and writes the parameter, both moments and a float32 average."""
    return sum(parameter.numel() * (8 * parameter.element_size() + 8 * has_average) for parameter in parameters)


def _gradients(parameters: list[Tensor]) -> list[Tensor]:
    return [parameter.grad for parameter in parameters if parameter.grad is not None]


def renewal(parameters: list[Tensor]) -> Callable[[], None]:
    def renew() -> None:
        order = random.sample(parameters, len(parameters))  # so that the allocator gives no addresses twice
        for parameter, gradient in zip(order, foreach.clone(_gradients(order)), strict=True):
            parameter.grad = gradient

    return renew


def _inputs(has_average: bool, workload: Workload) -> Inputs:
    parameters, lr = workload.parameters(), 2**-5
    optimizer = optim.AdamW(parameters, lr=lr, max_grad_norm=MAX_NORM, ema_decay=DECAY if has_average else None)

    def check() -> None:
        start = flat(parameters)
        exact = start.clone().requires_grad_()
        exact.grad = flat(_gradients(parameters))
        torch.nn.utils.clip_grad_norm_([exact], MAX_NORM)
        torch.optim.AdamW([exact], lr=lr).step()
        optimizer.step()
        assert_matches(parameters, exact.detach())
        if has_average:
            assert_matches(optimizer.ema_parameters(), start.lerp(flat(parameters), 1 - DECAY))
        means = flat([optimizer.state[parameter]["exp_avg"] for parameter in parameters])
        torch.testing.assert_close(means, exact.grad / 10, rtol=max(torch.finfo(workload.dtype).eps, 1e-5), atol=1e-7)

    peers = {"torch": stock_step(parameters, lr, workload.device.type == "cuda", has_average)}
    return Inputs(optimizer.step, peers, check, bytes_moved(parameters, has_average), renewal(parameters))


CASES = {
    "clip_adamw_ema": Case(functools.partial(_inputs, True)),
    "clip_adamw": Case(functools.partial(_inputs, False)),
}
