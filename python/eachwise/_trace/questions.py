"""Answers what a function asks about a tensor, other than its values. Where the items differ, the call is split."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from .. import _binding
from .kinds import Kind, outcome_of
from .per_item import Numbers, agreed, tensors_in
from .precision import widen
from .record import AUTOCAST, NUMBER_DTYPES, Fixed, Input, Operation, Step, Variable, reduces
from .table import trait


def per_item(values: list[Any]) -> Any:
    return values[0] if len(values) == 1 else Numbers(values)


class Facts:
    """About the variables of a trace. Each is found once, when it or a later one is first asked for."""

    def __init__(self, steps: list[Step], inputs: list[Any]) -> None:
        self._steps, self._inputs = steps, inputs
        self._slots: list[int] = []  # of the latest input
        # Bits by slot: the inputs that a variable is computed from, and those that give it its shape.
        self._sources: list[tuple[int, int]] = []
        self._kinds: list[Kind] = []
        self._aliases: set[Variable] = set()

    def _sources_of(self, variable: Variable) -> tuple[int, int]:
        for step in self._steps[len(self._sources) : variable + 1]:
            slot = (self._slots[-1] if self._slots else -1) + isinstance(step, Input)
            used = shaping = 1 << slot if isinstance(step, Input) else 0
            if isinstance(step, Operation):
                out = dict(step.keywords).get("out")
                variables = step.variables()
                if out is not None:
                    variables.remove(out)
                for each in variables[: 1 if step.entry.row.name == "to" else None]:
                    used, shaping = used | self._sources[each][0], shaping | self._sources[each][1]
            self._slots.append(slot)
            self._sources.append((used, 0 if reduces(step) else shaping))
        return self._sources[variable]

    def slot(self, variable: Variable) -> int:
        self._sources_of(variable)
        return self._slots[variable]

    def argument(self, variable: Variable) -> Sequence[Tensor]:
        """Its tensors: one for each item, or one for all. None for an intermediate result."""
        return tensors_in(self._inputs[self.slot(variable)]) if isinstance(self._steps[variable], Input) else ()

    def unwidened(self, variable: Variable) -> Variable:
        """An optimizer's rule gets its parameter widened, and that still stands for the user's own tensor."""
        step = self._steps[variable]
        found: Variable = step.args[0] if isinstance(step, Operation) and step.entry.function is widen else variable
        return found

    def _tensors(self, slots: int) -> list[Sequence[Tensor]]:
        given = (self._inputs[slot] for slot in range(slots.bit_length()) if slots >> slot & 1)
        return list(filter(None, map(tensors_in, given)))

    def of_sources(self, variable: Variable, name: str) -> list[Any]:
        """An attribute of each input that it is computed from."""
        columns = self._tensors(self._sources_of(variable)[0])
        return [agreed(list(map(getattr, tensors, itertools.repeat(name)))) for tensors in columns]

    def device(self, variable: Variable) -> torch.device:
        # Those that are on the CPU beside another device are 0-d.
        return next((each for each in self.of_sources(variable, "device") if each.type != "cpu"), torch.device("cpu"))

    def shapes(self, variable: Variable) -> list[torch.Size]:
        """One for each item, or one for all."""
        shapes = [torch.Size()]
        for tensors in self._tensors(self._sources_of(variable)[1]):
            others = list(map(Tensor.size, tensors))
            if not any(shapes) and len(others) >= len(shapes):
                shapes = others
            elif others != shapes and any(others):
                pairs = [
                    (shapes[i % len(shapes)], others[i % len(others)]) for i in range(max(len(shapes), len(others)))
                ]
                shapes = [torch.broadcast_shapes(*pair) for pair in pairs]
        return shapes

    def have_one_shape(self, first: Variable, second: Variable) -> bool:
        if self._sources_of(first)[1] == self._sources_of(second)[1]:
            return True
        a, b = self.shapes(first), self.shapes(second)
        return a * len(b) == b if len(a) == 1 else a == b * len(a) if len(b) == 1 else a == b

    def keeps_shape(self, variable: Variable) -> bool:
        """Whether a step's `out` has the shape of its result. PyTorch raises if an input has not."""
        step = self._steps[variable]
        assert isinstance(step, Operation)
        out = dict(step.keywords)["out"]
        return step.variables().count(out) > 1 or self.have_one_shape(variable, out)

    def measure(self, variable: Variable, of_tensor: Callable[[Tensor], int], of_shape: Callable[[Any], int]) -> Any:
        tensors = self.argument(self.unwidened(variable))
        return per_item(list(map(of_tensor, tensors) if tensors else map(of_shape, self.shapes(variable))))

    def elements_an_item(self) -> Any:
        """Of the items that the engine takes, whose tensors all have one shape or none."""
        inputs = list(filter(None, map(tensors_in, self._inputs)))
        leader = next((tensors for tensors in inputs if any(map(Tensor.dim, tensors))), inputs[0])
        return per_item(list(map(Tensor.numel, leader)))

    def _kind_of_input(self, step: Input, given: Any) -> Kind:
        if tensors := tensors_in(given):
            return _binding.load().common_kind(given) or agreed([(each.dtype, each.dim() > 0) for each in tensors])
        kind = agreed(list(map(type, given))) if type(given) is tuple else type(given)
        return (NUMBER_DTYPES[kind], False) if step.traits & trait.is_like_tensor else Fixed(repr(kind(1)), kind)

    def _kind(self, variable: Variable) -> Kind:
        for position in range(len(self._kinds), variable + 1):
            step = self._steps[position]
            if isinstance(step, Input):
                self._kinds.append(self._kind_of_input(step, self._inputs[self.slot(position)]))
                continue
            outcome = outcome_of(step, self._kinds, bool(step.mode & AUTOCAST) and self.device(position).type == "cuda")
            self._kinds.append(outcome.kind)
            self._aliases.update([position] if outcome.is_alias else [])
        return self._kinds[variable]

    def dtype(self, variable: Variable) -> torch.dtype:
        tensors = self.argument(variable)
        kind = (_binding.load().common_kind(tensors) or [agreed([each.dtype for each in tensors])]) if tensors else None
        dtype: torch.dtype = (kind or self._kind(variable))[0]
        return dtype

    def is_alias(self, variable: Variable) -> bool:
        """Whether a cast returns its own argument. An error is left to the call, which names the item."""
        try:
            self._kind(variable)
        except Exception:
            return False
        return variable in self._aliases
