"""What a call would do."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch

from . import _binding, foreach
from ._fuse_step.explanation import explain_step, optimizer_of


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
    notes: list[str] = field(default_factory=list)  # what else of an optimizer's step is left to PyTorch

    @property
    def launches(self) -> int:
        return sum(len(each.kernels) for group in self.groups for each in group.passes)

    @property
    def bytes(self) -> int:
        return sum(each.bytes for group in self.groups for each in group.passes)

    def __repr__(self) -> str:
        lines = [f"groups: {len(self.groups)}, launches: {self.launches}, bytes: {self.bytes:,}"]
        if not self.groups and len(self.fallbacks) > 1 and len(reasons := set(self.fallbacks.values())) == 1:
            lines.append(f"all {len(self.fallbacks):,} items go to PyTorch: {reasons.pop()}")
        else:
            lines += [f"item {item} goes to PyTorch: {reason}" for item, reason in self.fallbacks.items()]
        lines += self.notes
        for group in self.groups:
            dtypes = ", ".join(str(dtype).removeprefix("torch.") for dtype in group.dtypes)
            lines.append(f"\ngroup on {group.device} ({dtypes}): {group.items:,} items, {group.elements:,} elements")
            for each in group.passes:
                lines.append(f"  pass: {len(each.kernels)} launches, {each.bytes:,} bytes, {each.policy}")
                lines += [f"    {line}" for line in each.source.splitlines() if line]
        return "\n".join(lines)


def explain(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Explanation:
    """What `function(*args, **kwargs)` would do: its groups, their policies, bytes and generated source.

    `function` is one of `eachwise.foreach`, made by `eachwise.fuse`, or the `step` of an optimizer that is given to
    `eachwise.fuse_step`. Nothing is written; and nothing is compiled or launched, unless a step branches on values.
    """
    notes: list[str] = []
    is_listed = getattr(foreach, getattr(function, "__name__", ""), None) is function
    if is_listed or hasattr(function, "_is_fused"):
        groups, fallbacks = _binding.load().explain(lambda: function(*args, **kwargs))
    elif (optimizer := optimizer_of(function)) is not None:
        groups, fallbacks, notes = explain_step(optimizer, args, kwargs)
    else:
        raise TypeError(
            "explain: function must be one of eachwise.foreach, or made by eachwise.fuse, or the step of an optimizer "
            f"that is not eachwise's own, not {function!r}"
        )
    described = [Group(*group[:4], [Pass(*each) for each in group[4]]) for group in groups]  # type: ignore[call-arg]
    return Explanation(described, dict(fallbacks), notes)
