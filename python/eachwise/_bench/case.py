"""What a row of the benchmark consists of."""

import contextlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor

from .workloads import Workload

Run = Callable[[], object]


@dataclass
class Inputs:
    """One set of inputs, and the ways to do the job on it."""

    ours: Run
    peers: dict[str, Run]
    check: Callable[[], None]  # runs ours once, and raises if the result is wrong
    bytes: int  # that the job must move
    renew: Run | None = None  # replaces the tensors that training would allocate anew for each call


@dataclass
class Case:
    inputs: Callable[[Workload], Inputs]
    around_ours: Callable[[], contextlib.AbstractContextManager[object]] = contextlib.nullcontext
    workloads: Sequence[str] = ()  # in place of the suite's
    can_be_captured: bool = True
    slow_peers: Sequence[str] = field(default_factory=tuple)  # run only when asked for
    first_calls: int = 1  # that it takes until all is compiled
    is_interleaved: bool = False  # the contestants take turns, so that the host's drift cancels


def flat(tensors: Sequence[Tensor]) -> Tensor:
    return torch.cat([tensor.detach().reshape(-1) for tensor in tensors]).double()


def assert_matches(actual: Sequence[Tensor], expected: Tensor, roundings: int = 1) -> None:
    """To within that many roundings to the tensors' dtype, and a few to float32, of values near 1."""
    tolerance = roundings * torch.finfo(actual[0].dtype).eps + 4 * torch.finfo(torch.float32).eps
    torch.testing.assert_close(flat(actual), expected, rtol=tolerance, atol=tolerance / 4)
