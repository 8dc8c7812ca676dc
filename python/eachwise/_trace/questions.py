"""Answers what a function asks about a tensor, other than its values. Where the items differ, the call is split."""

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from .. import _binding
from .kinds import Kind, outcome_of
from .per_item import Numbers, agreed, tensors_in
from .precision import widen
from .record import (
    AUTOCAST,
    NUMBER_DTYPES,
    Fixed,
    Input,
    Operation,
    Step,
    Variable,
    needs_shapes,
    reduces_whole,
    shaping_arguments,
)
from .table import rows, trait


def per_item(values: list[Any]) -> Any:
    return values[0] if len(values) == 1 else Numbers(values)


def _bits_in(bits: int) -> Iterator[int]:
    while bits:
        yield (bits & -bits).bit_length() - 1
        bits &= bits - 1


@functools.lru_cache(maxsize=4096)
def _shape_after(row: int, keeps: bool, integers: Any, *shapes: torch.Size | None) -> torch.Size:
    return torch.Size(_binding.load().shape_after(row, shapes, integers, keeps))


class Facts:
    """About the variables of a trace. Each is found once, when it or a later one is first asked for."""

    def __init__(self, steps: list[Step], inputs: list[Any]) -> None:
        self._steps, self._inputs = steps, inputs
        self._slots: list[int] = []  # of the latest input
        # Bits by variable: the inputs that one is computed from; and the inputs, views and reductions that shape it.
        self._sources: list[tuple[int, int]] = []
        self._shapes: dict[int, list[torch.Size]] = {}  # by those bits
        self._kinds: list[Kind] = []
        self._aliases: set[Variable] = set()
        self._commons: dict[Variable, torch.dtype] = {}
        self.gave_sizes = False  # or strides, or the number of dimensions
        self.placeholders: set[Variable] = set()  # inputs that stand for the results of calls outside the engine
        self.positions: Sequence[int] = range(_binding.MOST_ITEMS)  # of the trace's items in the call's lists

    def were_asked(self) -> bool:
        """If not, the trace holds for tensors of any shapes, dtypes and devices."""
        return bool(self._sources)

    def _sources_of(self, variable: Variable) -> tuple[int, int]:
        for position, step in enumerate(self._steps[len(self._sources) : variable + 1], len(self._sources)):
            self._slots.append((self._slots[-1] if self._slots else -1) + isinstance(step, Input))
            if isinstance(step, Input):
                is_tensor = bool(tensors_in(self._inputs[self._slots[-1]]))
                self._sources.append((is_tensor << position, is_tensor << position))
                continue
            used = shaping = 0
            out, variables = dict(step.keywords).get("out"), step.variables()
            if out is not None:
                variables.remove(out)
            for each in variables[: 1 if step.entry.row.traits & trait.keeps_layout else None]:
                used, shaping = used | self._sources[each][0], shaping | self._sources[each][1]
            self._sources.append((used, 0 if reduces_whole(step) else 1 << position if needs_shapes(step) else shaping))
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

    def of_sources(self, variable: Variable, name: str) -> list[Any]:
        """An attribute of each input that it is computed from."""
        columns = map(self.argument, _bits_in(self._sources_of(variable)[0]))
        return [agreed(list(map(getattr, tensors, itertools.repeat(name)))) for tensors in columns]

    def device(self, variable: Variable) -> torch.device:
        # Those that are on the CPU beside another device are 0-d.
        return next((each for each in self.of_sources(variable, "device") if each.type != "cpu"), torch.device("cpu"))

    def _by_item(self, row: int, keeps: bool, integers: Sequence[Any], *columns: Sequence[Any]) -> list[torch.Size]:
        items = max(map(len, (integers, *columns)))
        each = [column if len(column) == items else itertools.repeat(column[0]) for column in (integers, *columns)]
        found: list[torch.Size] = []
        try:
            found.extend(map(_shape_after, itertools.repeat(row, items), itertools.repeat(keeps), *each))
        except (RuntimeError, IndexError) as error:
            raise type(error)(f"item {self.positions[len(found)]}: {error}") from None
        return found

    def _own_shapes(self, variable: Variable) -> list[torch.Size]:
        step = self._steps[variable]
        if isinstance(step, Input):
            return list(map(Tensor.size, self.argument(variable)))
        named, keeps = shaping_arguments(step)
        integers = None if named is None else self._inputs[self.slot(named)]
        given = step.by_parameter()
        is_tensor = [type(arg) is int and arg != named and self._sources_of(arg)[0] != 0 for arg in given]
        columns = [self.shapes(arg) if holds else [None] for arg, holds in zip(given, is_tensor, strict=True)]
        return self._by_item(step.entry.row.index, keeps, integers if type(integers) is tuple else [integers], *columns)

    def shapes(self, variable: Variable) -> list[torch.Size]:
        """One for each item, or one for all."""
        shaping, self.gave_sizes = self._sources_of(variable)[1], True
        if shaping not in self._shapes:
            shapes = [torch.Size()]
            for source in _bits_in(shaping):
                others = self._own_shapes(source) if shaping == 1 << source else self.shapes(source)
                if not any(shapes) and len(others) >= len(shapes):
                    shapes = others
                elif others != shapes and any(others):
                    shapes = self._by_item(rows()["mul"].index, False, [None], shapes, others)
            self._shapes[shaping] = shapes
        return self._shapes[shaping]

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
        tensors, self.gave_sizes = self.argument(self.unwidened(variable)), True
        return per_item(list(map(of_tensor, tensors) if tensors else map(of_shape, self.shapes(variable))))

    def _kind_of_input(self, step: Input, given: Any) -> Kind:
        if step.parameter is not None and step.parameter.traits & trait.takes_integers:
            return ...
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
            has_dimensions = agreed(list(map(bool, self.shapes(position)))) if needs_shapes(step) else outcome.kind[1]
            self._kinds.append((outcome.kind[0], has_dimensions))
            self._commons[position] = outcome.common
            self._aliases.update([position] if outcome.is_alias else [])
        return self._kinds[variable]

    def dtype(self, variable: Variable) -> torch.dtype:
        tensors = self.argument(variable)
        kind = (_binding.load().common_kind(tensors) or [agreed([each.dtype for each in tensors])]) if tensors else None
        dtype: torch.dtype = (kind or self._kind(variable))[0]
        return dtype

    def common_dtype(self, variable: Variable) -> torch.dtype:
        """What a step converts its arguments to."""
        self._kind(variable)
        return self._commons[variable]

    def is_alias(self, variable: Variable) -> bool:
        """Whether a cast returns its own argument. An error is left to the call, which names the item."""
        try:
            self._kind(variable)
        except Exception:
            return False
        return variable in self._aliases
