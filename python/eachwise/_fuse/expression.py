"""Builds the list of nodes that the binding turns into an expression graph."""

from collections.abc import Callable
from typing import Any

import torch

Node = tuple[str, torch.dtype, tuple[int, ...], float]
"""An op's name, its dtype, the positions of its arguments, and a constant's value or an operand's slot."""

_COMPARISONS = {"eq", "ne", "lt", "le", "gt", "ge", "isfinite", "logical_and", "logical_or", "logical_not"}


def widened(dtype: torch.dtype) -> torch.dtype:
    return torch.float32 if dtype in (torch.float16, torch.bfloat16) else dtype


def _operator(name: str, reflected: bool = False) -> Callable[["Expr", "Expr | float"], "Expr"]:
    return lambda a, b: apply(name, b, a) if reflected else apply(name, a, b)


class Expr:
    """A node. A number beside it in an operator or a function becomes a constant of its dtype."""

    def __init__(self, nodes: list[Node], name: str, dtype: torch.dtype, *args: "Expr", payload: float = 0) -> None:
        self.nodes, self.dtype, self.position = nodes, dtype, len(nodes)
        nodes.append((name, dtype, tuple(arg.position for arg in args), payload))

    def constant(self, value: float, dtype: torch.dtype | None = None) -> "Expr":
        return Expr(self.nodes, "constant", dtype or self.dtype, payload=value)

    def to(self, dtype: torch.dtype) -> "Expr":
        return self if dtype == self.dtype else Expr(self.nodes, "cast", dtype, self)

    def reduce(self, name: str, accumulator: torch.dtype, *order: "Expr") -> "Expr":
        return Expr(self.nodes, name, accumulator, self, *order)

    def __neg__(self) -> "Expr":
        return apply("neg", self)

    __add__, __radd__ = _operator("add"), _operator("add", reflected=True)
    __sub__, __rsub__ = _operator("sub"), _operator("sub", reflected=True)
    __mul__, __rmul__ = _operator("mul"), _operator("mul", reflected=True)
    __truediv__, __rtruediv__ = _operator("div"), _operator("div", reflected=True)
    __lt__, __le__, __gt__, __ge__ = _operator("lt"), _operator("le"), _operator("gt"), _operator("ge")


def apply(name: str, *args: Any) -> Expr:
    """One of the engine's functions, by its name in src/ops.hpp."""
    values = args[1:] if name == "where" else args
    like = next(arg for arg in values if isinstance(arg, Expr))
    dtype = torch.bool if name in _COMPARISONS else like.dtype.to_real() if name == "abs" else like.dtype
    return Expr(like.nodes, name, dtype, *(arg if isinstance(arg, Expr) else like.constant(arg) for arg in args))
