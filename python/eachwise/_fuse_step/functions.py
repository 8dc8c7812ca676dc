"""PyTorch's functions as a tape holds them: one object for each, however it was spelled."""

import functools
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from .refusal import Refusal

# Elementwise, though PyTorch does not tag them so.
_UNTAGGED = frozenset("copy data detach empty_like fill full_like masked_fill ones_like to zero zeros_like".split())
# Whether these raise depends on their operands' values, and a step may count on catching that.
_MAY_RAISE = re.compile(r"linalg_(?!vector_norm|norm|matrix_norm|qr)|cholesky|svd|inverse|pinverse|lu|geqrf")
_ARITHMETIC = re.compile(r"(add|r?sub|mul|r?div|pow|addc...|lerp|clamp(_m..)?|fill|masked_fill)_?|fused_\w+")
_MODULES = re.compile(r"torch(\.(_C(\._\w+)?|_tensor|functional|nn\.functional))?")


@dataclass(frozen=True, eq=False)
class Function:
    name: str
    run: Callable[..., Any]  # on real tensors, and on the tracer's stand-ins
    is_elementwise: bool = False

    @functools.cached_property
    def takes_floats(self) -> bool:
        """Whether an integer is as good as a float, beside a floating-point tensor."""
        return bool(_ARITHMETIC.fullmatch(self.name))


def marker(name: str) -> Function:
    """For a step that the schedule takes itself."""
    return Function(name, NotImplementedError)


INPUT, CAPTURE, READ = marker("input"), marker("capture"), marker("read")
TOTALS = {name: marker(name) for name in ("sum", "amax", "amin", "norm", "mean")}
"""Reductions over one value from each parameter."""

FIRST_TERM = Function("clone", lambda x: x.clone(), True)
"""`0 + x`, with which a sum starts."""

REVERSED_DIVISION = Function("rdiv", lambda x, number: number / x, True)


def _is_elementwise(name: str) -> bool:
    name = name.removesuffix("_")
    packet = getattr(torch.ops.aten, name, None)
    tags = {tag for overload in packet.overloads() for tag in getattr(packet, overload).tags} if packet else set()
    is_tagged = torch.Tag.pointwise in tags and not tags & {torch.Tag.nondeterministic_seeded, torch.Tag.reduction}
    return is_tagged or name in _UNTAGGED


def _checked(name: str) -> str:
    if _MAY_RAISE.match(name):
        raise Refusal(f"`{name}` may raise for some values")
    return name


@functools.cache
def method(name: str) -> Function:
    if not callable(getattr(Tensor, name)):
        return Function(name, lambda x: getattr(x, name), _is_elementwise(name))
    return Function(
        _checked(name), lambda x, /, *args, **kwargs: getattr(x, name)(*args, **kwargs), _is_elementwise(name)
    )


@functools.cache
def function(given: Callable[..., Any]) -> Function:
    name = getattr(given, "__name__", type(given).__name__)
    if not _MODULES.fullmatch(getattr(given, "__module__", None) or ""):
        raise Refusal(f"`{name}` is not one of PyTorch's functions on tensors")
    return Function(_checked(name), given, _is_elementwise(name))
