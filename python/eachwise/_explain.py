"""What a call would do."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch

from . import _binding, foreach


@dataclass(frozen=True)
class Pass:
    policy: str
    bytes: int
    kernels: list[str]  # one for each launch
    source: str


@dataclass(frozen=True)
class Group:
    device: str
    dtypes: list[torch.dtype]
    items: int
    elements: int
    passes: list[Pass]


@dataclass(frozen=True, repr=False)
class Explanation:
    groups: list[Group]
    fallbacks: dict[int, str]  # the reason, by list position

    @property
    def launches(self) -> int:
        return sum(len(each.kernels) for group in self.groups for each in group.passes)

    @property
    def bytes(self) -> int:
        return sum(each.bytes for group in self.groups for each in group.passes)

    def __repr__(self) -> str:
        lines = [f"groups: {len(self.groups)}, launches: {self.launches}, bytes: {self.bytes:,}"]
        lines += [f"item {item} goes to PyTorch: {reason}" for item, reason in self.fallbacks.items()]
        for group in self.groups:
            dtypes = ", ".join(str(dtype).removeprefix("torch.") for dtype in group.dtypes)
            lines.append(f"\ngroup on {group.device} ({dtypes}): {group.items:,} items, {group.elements:,} elements")
            for each in group.passes:
                lines.append(f"  pass: {len(each.kernels)} launches, {each.bytes:,} bytes, {each.policy}")
                lines += [f"    {line}" for line in each.source.splitlines() if line]
        return "\n".join(lines)


def explain(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Explanation:
    """What `function(*args, **kwargs)` would do: its groups, their policies, bytes and generated source.

    Nothing is compiled, launched or written. `function` is one of `eachwise.foreach`, or made by `eachwise.fuse`.
    """
    if getattr(foreach, getattr(function, "__name__", ""), None) is not function and not hasattr(function, "_is_fused"):
        raise TypeError(
            f"explain: function must be one of eachwise.foreach, or made by eachwise.fuse, not {function!r}"
        )
    groups, fallbacks = _binding.load().explain(lambda: function(*args, **kwargs))
    return Explanation([Group(*group[:4], [Pass(*each) for each in group[4]]) for group in groups], dict(fallbacks))  # type: ignore[call-arg]
