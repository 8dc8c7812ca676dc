"""Runs a step whose record has calls that PyTorch makes.

Each such call gets its operands from a pass that writes nothing, and the last pass makes all writes. So it computes
some values again, and a step that is skipped or fails in PyTorch leaves no mark.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .. import _compat
from . import stacks
from .outside import Call
from .parts import Part, run_parts
from .per_item import of_item, of_items
from .procedure import Form, Procedure, procedure_for
from .record import Input, Operation, Variable
from .refusal import Untraceable
from .slices import Memory, slice_of
from .table import trait
from .trace import Trace

_MOST_STACKED = 2**25  # elements of one stack, on each rank


class _Task(NamedTuple):
    """Makes stacks from stacks, each under a key. A pass also takes some of the call's inputs."""

    run: Callable[..., Sequence[Tensor]]
    takes: list[Any]
    gives: list[Any]
    is_pass: bool = False


class _OneProcess:
    """Turns the items' tensors into a stack, and back. `_distributed.spread` does so across ranks."""

    ranks = 1

    def stack(self, tensors: Sequence[Tensor]) -> Tensor:
        return stacks.stack(tensors)

    def unstack(self, stack: Tensor, items: int) -> tuple[Tensor, ...]:
        return stack.unbind()

    def layout_of(self, procedure: Procedure, inputs: list[Any], items: int) -> Any:
        return None


class _Pass:
    def __init__(self, procedure: Procedure, slots: list[int | None]) -> None:
        self.procedure, self.slots = procedure, slots  # among the call's inputs; None for a stack
        self.layouts: list[Any] = []  # the one that it has, once that is known

    def __call__(self, mover: Any, inputs: list[Any], items: int, *given: Tensor) -> list[Tensor]:
        remaining = iter(given)
        own = [mover.unstack(next(remaining), items) if slot is None else inputs[slot] for slot in self.slots]
        self.layouts = self.layouts or [mover.layout_of(self.procedure, own, items)]
        (results,) = run_parts([Part(range(items), self.procedure, own, None, self.layouts[0])])
        return list(map(mover.stack, results))


class Staged:
    """Stands in for the `Procedure` of items that have one shape."""

    needs_shapes = reduces = True

    def __init__(self, whole: Procedure, trace: Trace, layout: Any) -> None:
        """`layout` is the mesh and the placements of the first input, if that is a DTensor."""
        calls = trace.outside or []
        self.record, self.written, self._whole, self._layout = whole.record, whole.written, whole, layout
        self._trace, self._memory = trace, Memory(whole.record.steps)
        self._tasks: list[_Task] = []
        self._made: set[Any] = set()
        self._largest = max(1, trace.facts.shapes(0)[0].numel())

        steps, end = self.record.steps, len(self.record.steps)
        self._check_views(calls)
        self._held = set(trace.facts.placeholders)  # what PyTorch has before any write to it
        for variable, step in enumerate(steps):
            if self._is_view(variable) and step.args[0] in self._held and self._memory.last_write(variable, end) < 0:  # type: ignore[union-attr]
                self._held.add(variable)
        for call in calls:
            like = [trace.inputs[trace.facts.slot(each)] for each in call.results]
            takes = [self._key_for(each, call.position) for each in call.operands.values()]
            self._add(_Task(stacks.on_stacks(call, like), takes, [(v, -1) for v in call.results]))
            self._largest = max(self._largest, *map(Tensor.numel, like))
        inputs = [variable for variable, step in enumerate(steps) if isinstance(step, Input)]
        kept = [inputs[slot] for slot in self.written if inputs[slot] not in self._held]
        kept += [each for each in inputs if steps[each].traits & trait.skips_call]  # type: ignore[union-attr]
        self._add_pass(end, [], kept)
        self._last_uses = {key: index for index, task in enumerate(self._tasks) for key in (*task.gives, *task.takes)}
        del self._trace  # which has the tensors

    def _is_view(self, variable: Variable) -> bool:
        step = self.record.steps[variable]
        if not isinstance(step, Operation):
            return False
        row = step.entry.row
        return bool(row.traits & trait.aliases and row.traits & trait.needs_shapes) and row.name[0] != "_"

    def _check_views(self, calls: Sequence[Call]) -> None:
        """A result of PyTorch's is a copy here, so a write must not show that it would be a view."""
        steps, memory = self.record.steps, self._memory
        uses = [(at, each) for at, step in enumerate(steps) if isinstance(step, Operation) for each in step.variables()]
        uses += [(call.position, each) for call in calls for each in call.operands.values()]
        sources: dict[Variable, list[Variable]] = {}
        for result, source in (pair for call in calls for pair in call.views.items()):
            sources[result] = [source, *sources.get(memory.roots[source], ())]
        for position, variable in uses:
            root = memory.roots[variable]
            if root in sources and (
                memory.last_write(root, len(steps)) >= 0
                or any(memory.last_write(each, position) > root for each in sources[root])
            ):
                name = self._trace.names[self._trace.facts.slot(root)]
                raise Untraceable(f"a write to memory that `{name}` gave a view of", "clone that view")

    def _add(self, task: _Task) -> None:
        self._tasks.append(task)
        self._made.update(task.gives)

    def _key_for(self, variable: Variable, position: int) -> Any:
        """Of the stack that has the variable's value at that position. Adds the tasks that make it."""
        facts, step = self._trace.facts, self.record.steps[variable]
        written_at = self._memory.last_write(variable, position)
        if (key := (variable, written_at)) in self._made:
            return key
        if self._is_view(variable) and written_at < variable:
            assert isinstance(step, Operation)
            integers = {each: of_item([self._trace.inputs[facts.slot(each)]], 0)[0] for each in step.variables()[1:]}
            view = functools.partial(stacks.view_of, step, integers, facts.shapes(variable)[0])
            self._add(_Task(lambda source: [view(source)], [self._key_for(step.args[0], position)], [key]))
        else:
            self._add_pass(position, [key], [])
        self._largest = max(self._largest, facts.shapes(variable)[0].numel())
        return key

    def _add_pass(self, position: int, gives: list[Any], written: list[Variable]) -> None:
        whole, facts = self._whole, self._trace.facts
        cut = slice_of(self.record.steps[:position], self._memory, [each for each, _ in gives], written, self._held)
        slots = [None if each in self._held else facts.slot(each) for each in cut.sources]
        names = tuple("result" if slot is None else whole.names[slot] for slot in slots)
        procedure = procedure_for(whole.name, cut.record, names, Form(is_step=True, is_rough=whole.form.is_rough))
        takes = [self._key_for(each, each + 1) for each in cut.sources if each in self._held]
        self._add(_Task(_Pass(procedure, slots), takes, gives, is_pass=True))

    def call(self, inputs: list[Any], items: int, declines_for: int, only_checks: bool) -> Any:
        if only_checks:
            return ()
        mover: Any = _OneProcess()
        if self._layout is not None:
            from .._distributed.spread import Spread

            mover = Spread(inputs[0][0])
        # A parameter that is listed twice takes two steps in turn.
        size = max(1, _MOST_STACKED // self._largest) * mover.ranks if len(set(map(id, inputs[0]))) == items else 1
        with torch.no_grad(), _compat.no_autocast():
            for rows in (range(items)[first : first + size] for first in range(0, items, size)):
                self._run(mover, inputs if size >= items else of_items(inputs, rows), len(rows))
        return ()

    def _run(self, mover: Any, inputs: list[Any], items: int) -> None:
        found: dict[Any, Tensor] = {}
        for index, task in enumerate(self._tasks):
            context = (mover, inputs, items) if task.is_pass else ()
            found.update(zip(task.gives, task.run(*context, *map(found.__getitem__, task.takes)), strict=True))
            for key in (*task.takes, *task.gives):
                if self._last_uses[key] == index:
                    found.pop(key, None)
