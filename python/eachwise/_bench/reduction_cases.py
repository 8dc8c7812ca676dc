"""Reductions of single tensors, beside PyTorch's."""

from collections.abc import Callable

import torch
from torch import Tensor

from .._fuse import fuse
from .case import Case, Inputs, assert_matches, flat
from .workloads import Workload


def _case(reduction: Callable[[Tensor], Tensor]) -> Case:
    fused = fuse(reduction)

    def inputs(workload: Workload) -> Inputs:
        xs = workload.tensors()

        def check() -> None:
            assert_matches([fused(xs)], flat([reduction(x.double()) for x in xs]))

        return Inputs(lambda: fused(xs), {"torch": lambda: [reduction(x) for x in xs]}, check, workload.list_bytes)

    return Case(inputs)


CASES = {"sum": _case(torch.sum), "max": _case(torch.max), "norm": _case(torch.linalg.vector_norm)}
