"""The lists of tensors that are timed."""

import json
import math
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import torch
from torch import Tensor

from .. import foreach

Shapes = list[list[int]]

# The C++ benchmark reads the same file.
WORKLOADS: dict[str, Shapes] = json.loads((Path(__file__).parent / "model_shapes.json").read_text())
ROW_WIDTHS = [64, 128, 768, 1001, 4096, 4097, 16_384, 131_072]
WORKLOADS |= {
    "odd_views": WORKLOADS["resnet50"],  # as views at odd offsets into flat buffers
    "one_small": [[1000]],
    "one_large": [[2**28]],
}
LISTS = [name for name in WORKLOADS if not name.startswith("one_")]
WORKLOADS |= {"images": [[64, 256, 56, 56]], **{f"rows_{width}": [[16_384, width]] for width in ROW_WIDTHS}}


@dataclass
class Workload:
    """Makes lists of tensors that have one workload's shapes."""

    name: str
    dtype: torch.dtype
    device: torch.device
    lists_made: int = 0

    @property
    def shapes(self) -> Shapes:
        return WORKLOADS[self.name]

    @cached_property
    def lengths(self) -> list[int]:
        return [math.prod(shape) for shape in self.shapes]

    @property
    def list_bytes(self) -> int:
        return sum(self.lengths) * self.dtype.itemsize

    def tensors(self) -> list[Tensor]:
        """A new list of random values between 0.25 and 1, where every function is defined."""
        self.lists_made += 1
        offset = 2 * self.lists_made - 1 if self.name == "odd_views" else 0
        flat = torch.empty(offset + sum(self.lengths), dtype=self.dtype, device=self.device).uniform_(0.25, 1)
        pieces = flat[offset:].split(self.lengths)
        views = [
            piece if len(shape) == 1 else piece.view(shape) for piece, shape in zip(pieces, self.shapes, strict=True)
        ]
        return views if offset else list(foreach.clone(views))

    def parameters(self) -> list[Tensor]:
        """With gradients."""
        parameters = [tensor.requires_grad_() for tensor in map(Tensor.detach, self.tensors())]
        for parameter, gradient in zip(parameters, self.tensors(), strict=True):
            parameter.grad = gradient
        return parameters
