"""Turns a record into that of its backward pass, which computes the forward's values again from the inputs.

The table of operations has each step's derivatives. Here they are chained, summed over what was broadcast, and carried
back through views.
"""

import functools
import itertools
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Size, Tensor

from .catalog import VIEWS, entries
from .precision import out_of_blocks
from .questions import Facts
from .record import (
    GRAD_OFF,
    GRAD_ON,
    Entry,
    Fixed,
    Input,
    Operation,
    Record,
    Step,
    Variable,
    alias_source,
    needs_shapes,
    reduces,
    renumbered,
    shaping_arguments,
)
from .table import rows, trait

_MOST_STEPS = 1000  # a longer backward pass would take too long to compile
_MOST_SLICES = 15  # with the gaps around them, the pieces of one `cat`
_FLOATS = (torch.float16, torch.bfloat16, torch.float32, torch.float64)
_WITHOUT_GRADIENT = ("detach", "zeros_like", "ones_like", "empty_like", "full_like")


class NeedsAutograd(Exception):
    """PyTorch must record this call itself."""


class Backward(NamedTuple):
    record: Record  # its inputs are the forward's, and then the `extras`
    extras: tuple[int | Size, ...]  # the cotangent of the result at that position, or integers
    slots: tuple[int, ...]  # of the inputs whose gradients it gives
    is_differentiable: tuple[bool, ...]  # for each of the forward's results


def _without_writes(record: Record, inputs: list[Any]) -> tuple[list[Step], list[Variable]]:
    """The steps and results, with each write made to a copy. What is written must have no other name."""
    facts, steps, new = Facts(list(record.steps), inputs), list[Step](), dict[Variable, Variable]()
    shared: set[Variable] = set()
    for variable, step in enumerate(record.steps):
        if isinstance(step, Operation):
            target, source = step.target(), alias_source(step)
            if source is not None and step.entry.row.name != "to":
                shared.update([source, variable])
            elif source is not None and facts.is_alias(variable):
                shared.add(variable)
            step = renumbered(step, new)
            if target is not None:
                if target in shared or not step.entry.in_place or isinstance(record.steps[target], Input):
                    raise NeedsAutograd
                steps.append(Operation(entries()[Tensor.clone], step.args[:1], (), GRAD_ON))
                step = step._replace(args=(len(steps) - 1, *step.args[1:]))
                new[target] = len(steps)
        new[variable] = len(steps)
        steps.append(step)
    return steps, [new[each] for each in record.results]


@functools.cache
def _derivative(entry: Entry, position: int) -> Entry | None:
    row = rows().get(f"_{entry.row.name}{entry.convention}'{position}")
    return None if row is None else Entry(NotImplemented, row, False)


class _Writer:
    def __init__(self, record: Record, inputs: list[Any], needs: Sequence[bool]) -> None:
        self.needs = needs
        self.forward, self.results = _without_writes(record, inputs)
        self.steps, self.inputs, self.facts = list(self.forward), inputs, Facts(self.forward, inputs)
        self.extras: list[int | Size] = []
        self.origins = list(itertools.accumulate((isinstance(step, Operation) for step in self.forward), initial=0))
        self.flows: set[Variable] = set()  # the variables that require gradients
        self.terms: dict[Variable, list[Variable]] = defaultdict(list)  # of each one's cotangent
        # More terms, which are zero outside a range of one dimension: its start and end, and what lies there.
        self.slices: dict[Variable, dict[int, list[tuple[int, int, Variable]]]] = defaultdict(lambda: defaultdict(list))
        for variable, step in enumerate(self.forward):
            if self._flows(variable, step):
                if self.facts.dtype(variable) not in _FLOATS:
                    raise NeedsAutograd
                self.flows.add(variable)

    def shape(self, variable: Variable) -> Size:
        return self.facts.shapes(variable)[0]

    def _sources(self, step: Operation) -> list[tuple[int, Variable]]:
        """Its arguments that require gradients, by position."""
        given = step.by_parameter()[: 1 if step.entry.row.traits & trait.keeps_layout else None]
        return [(at, each) for at, each in enumerate(given) if type(each) is int and each in self.flows]

    def _flows(self, variable: Variable, step: Step) -> bool:
        if isinstance(step, Input):
            return self.needs[self.facts.slot(variable)]
        sources, row = self._sources(step), step.entry.row
        if not sources or row.name in _WITHOUT_GRADIENT:
            return False
        if not step.mode & GRAD_ON:
            # PyTorch keeps the earlier history through these.
            if (
                row.traits & trait.aliases
                or self.facts.is_alias(variable)
                or (step.entry.in_place and not sources[0][0])
            ):
                raise NeedsAutograd
            return False
        dtype = self.facts.dtype(variable)
        if not (dtype.is_floating_point or dtype.is_complex):
            return False
        is_view = row.name in VIEWS and row.name != "view_dtype"
        if not is_view and any(_derivative(step.entry, at) is None for at, _ in sources):
            raise NeedsAutograd
        return True

    def add(self, function: Any, *args: Any, **keywords: Any) -> Variable:
        entry = function if isinstance(function, Entry) else entries()[function]
        given = zip(args, entry.row.parameters, strict=False)
        args = tuple(self.extra(arg, Input(False, each)) if type(arg) is Size else arg for arg, each in given)
        self.steps.append(Operation(entry, args, tuple(keywords.items()), GRAD_OFF))
        return len(self.steps) - 1

    def extra(self, value: int | Size, step: Input) -> Variable:
        self.extras.append(value)
        self.steps.append(step)
        return len(self.steps) - 1

    def slice(self, source: Variable, dim: int, start: int, end: int) -> Variable:
        return self.add(VIEWS["slice"], source, Size([dim, start, end, 1]))

    def _joined(self, variable: Variable, dim: int, pieces: list[tuple[int, int, Variable]]) -> Variable:
        """Joins ranges that are in order and apart, with zeros between them."""
        parts, size = [], self.shape(variable)[dim]
        for (_, gap, _), (start, _, piece) in itertools.pairwise([(0, 0, None), *pieces, (size, size, None)]):
            parts += [self.add(torch.zeros_like, self.slice(variable, dim, gap, start))] if gap < start else []
            parts += [] if piece is None else [piece]
        if len(parts) == 1:
            return parts[0]
        integers = self.extra(Size([dim]), Input(False, rows()["cat"].parameters[-1]))
        return self.add(VIEWS["cat"], *parts, integers=integers)

    def cotangent(self, variable: Variable) -> Variable | None:
        terms = self.terms.pop(variable, [])
        for dim, pieces in self.slices.pop(variable, {}).items():
            layers: list[list[tuple[int, int, Variable]]] = []
            for piece in sorted(pieces):
                room = (each for each in layers if each[-1][1] <= piece[0] and len(each) < _MOST_SLICES)
                if (layer := next(room, None)) is None:
                    layers.append(layer := [])
                layer.append(piece)
            terms += [self._joined(variable, dim, layer) for layer in layers]
        return functools.reduce(functools.partial(self.add, Tensor.add), terms) if terms else None

    def _add_term(self, source: Variable, term: Variable, shape: Size) -> None:
        """Of a shape that the source is broadcast to."""
        own = self.shape(source)
        added = len(shape) - len(own)
        dims = Size([dim for dim, size in enumerate(shape) if size != 1 and (dim < added or own[dim - added] == 1)])
        if shape and not own:
            term = self.add(Tensor.sum, term)
        else:
            term = self.add(Tensor.sum, term, dims, Fixed("True", bool)) if dims else term
            term = self.add(out_of_blocks, term, source) if added else term
        self.terms[source].append(term)

    def _through_view(self, variable: Variable, step: Operation, cotangent: Variable) -> None:
        name, source, shape = step.entry.row.name, step.args[0], self.shape(variable)
        named = shaping_arguments(step)[0]
        integers: Any = None if named is None else self.inputs[self.facts.slot(named)]
        if name == "cat":
            dim, end = integers[0] % len(shape), 0
            for piece in step.args:
                length = 0 if self.shape(piece) == (0,) else self.shape(piece)[dim]
                if piece in self.flows:
                    own = self.slice(cotangent, dim, end, end + length) if length else self.add(torch.zeros_like, piece)
                    if length and self.facts.dtype(piece) != self.facts.dtype(variable):
                        own = self.add(Tensor.to, own, self.facts.dtype(piece))
                    self.terms[piece].append(own)
                end += length
        elif name == "expand":
            self._add_term(source, cotangent, shape)
        elif name == "transpose":
            self.terms[source].append(self.add(step.entry, cotangent, named))
        elif name == "permute":
            inverse = sorted(range(len(shape)), key=lambda at: Size(integers)[at] % len(shape))
            self.terms[source].append(self.add(step.entry, cotangent, Size(inverse)))
        elif name in ("slice", "select"):
            dim = integers[0] % len(self.shape(source))
            indices = range(self.shape(source)[dim])
            taken = indices[slice(*integers[1:])] if name == "slice" else indices[integers[1] :][:1]
            if taken and taken.step == 1:
                piece = cotangent if name == "slice" else self.add(VIEWS["unsqueeze"], cotangent, Size([dim]))
                self.slices[source][dim].append((taken.start, taken.stop, piece))
            else:
                self.terms[source].append(zeros := self.add(torch.zeros_like, source))
                self.add(Tensor.copy_, self.add(step.entry, zeros, named), cotangent)
        else:
            self.terms[source].append(self.add(out_of_blocks, cotangent, source))

    def through(self, variable: Variable, step: Operation, cotangent: Variable) -> None:
        row, given = step.entry.row, step.by_parameter()
        if row.name in VIEWS:
            return self._through_view(variable, step, cotangent)
        shape = self.shape(given[0] if reduces(step) or needs_shapes(step) else variable)
        named, keeps = shaping_arguments(step)
        if reduces(step) and not keeps and self.shape(variable):
            assert named is not None
            dims = self.inputs[self.facts.slot(named)]
            reduced = {dim % len(shape) for dim in ([dims] if type(dims) is int else dims)}
            kept = Size([1 if dim in reduced else size for dim, size in enumerate(shape)])
            cotangent = self.add(VIEWS["reshape"], cotangent, kept)
        if row.traits & trait.keeps_layout:
            given[1:] = [None] * (len(given) - 1)
        if step.entry.in_place:
            given[0] = self.forward[given[0]].args[0]
        origin, common = Fixed(str(self.origins[variable]), int), self.facts.common_dtype(variable)
        for at, source in self._sources(step):
            dtypes = {"common": common, "result": self.facts.dtype(source)}
            self._add_term(source, self.add(_derivative(step.entry, at), *given, origin, cotangent, **dtypes), shape)


def backward_of(record: Record, inputs: list[Any], needs: Sequence[bool], has_cotangent: Sequence[bool]) -> Backward:
    """For one item. `needs` says which of its inputs require gradients."""
    if len(record.steps) > _MOST_STEPS:
        raise NeedsAutograd
    writer = _Writer(record, inputs, needs)
    for index, result in enumerate(writer.results):
        if has_cotangent[index] and result in writer.flows:
            writer.terms[result].append(writer.extra(index, Input(True)))
    gradients: dict[int, Variable] = {}
    for variable, step in reversed(list(enumerate(writer.forward))):
        if (cotangent := writer.cotangent(variable)) is None:
            continue
        if isinstance(step, Input):
            gradients[writer.facts.slot(variable)] = cotangent
        else:
            writer.through(variable, step, cotangent)
    made = Record(tuple(writer.steps), tuple(gradients.values()))
    return Backward(
        made, tuple(writer.extras), tuple(gradients), tuple(each in writer.flows for each in writer.results)
    )
