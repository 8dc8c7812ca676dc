"""A record as an operation of the binding."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .. import _binding, _hand_over, _stats
from .catalog import ENTRIES
from .functions import Unsupported
from .lowering import Lowered, Operand, Partial, lower
from .record import INPUT, Record, Variable, replay


def arguments_of(record: Record, variable: Variable) -> list[Variable]:
    _, args, keywords = record.steps[variable]
    return [arg for arg in (*args, *(arg for _, arg in keywords)) if type(arg) is int]


def is_reduction(record: Record, variable: Variable) -> bool:
    function = record.steps[variable][0]
    return callable(function) and ENTRIES[function].function.reduces


def _written_inputs(record: Record) -> set[int]:
    """Those that may be. A cast to the dtype that a tensor already has gives the tensor itself."""
    aliases: list[int | None] = []
    written = set()
    slots = iter(range(len(record.steps)))
    for function, args, _ in record.steps:
        if not callable(function):
            aliases.append(next(slots))
            continue
        entry = ENTRIES[function]
        first = aliases[args[0]] if args and type(args[0]) is int else None
        aliases.append(first if entry.function.rounds or entry.name == "detach" else None)
        if entry.in_place and first is not None:
            written.add(first)
    return written


class _Script:
    """What the binding calls back."""

    def __init__(self, name: str, record: Record, names: list[str], packed: bool, partial: Partial | None) -> None:
        self.name, self.record, self.packed, self.partial = name, record, packed, partial
        self.names = names  # the binding points into these

    def lower(self, item: int, operands: list[tuple[str, str, torch.dtype]]) -> Lowered | None:
        with _hand_over.probing():
            try:
                return lower(self.record, [Operand(*operand) for operand in operands], self.packed, self.partial)
            except Unsupported:
                return None
            except Exception as error:
                _hand_over.raise_with_place(error, self.name, f"item {item}")

    def replay(self, item: int, inputs: list[Any]) -> list[Tensor]:
        try:
            return replay(self.record, inputs)
        except Exception as error:
            _hand_over.raise_with_place(error, self.name, f"item {item}")


class Plan:
    def __init__(
        self,
        name: str,
        record: Record,
        inputs: Sequence[Any],
        names: list[str],
        packed: bool,
        partial: Partial | None = None,
    ) -> None:
        self.script = _Script(name, record, names, packed, partial)
        self.written = _written_inputs(record) if partial is None or partial.is_last else set()

        # Whether each variable has a reduction behind it, and whether it has elements that came past none.
        reduced: list[bool] = []
        spread: list[bool] = []
        given = iter(inputs)
        for variable, step in enumerate(record.steps):
            arguments, reduces = arguments_of(record, variable), is_reduction(record, variable)
            reduced.append(reduces or any(reduced[arg] for arg in arguments))
            spread.append(
                _may_have_elements(next(given))
                if step[0] is INPUT
                else not reduces and any(spread[arg] for arg in arguments)
            )
        self.reduced = [reduced[result] for result in record.results]
        self.spread = [spread[result] for result in record.results]

        parameters = [(each, slot in self.written) for slot, each in enumerate(names)]
        self.operation = _binding.load().traced_operation(name, parameters, self.reduced, self.script)

    def run(self, inputs: Sequence[Any], items: int, all_or_nothing: bool = False) -> list[Any] | None:
        """Each result: a sequence of tensors, or a 1-D tensor of reductions. None if `all_or_nothing` could not be met."""
        listed = [
            [given] * items
            if isinstance(given, Tensor) and (items == 1 or slot in self.written or given.dim() > 0)
            else given
            for slot, given in enumerate(inputs)
        ]
        results = _binding.load().run_traced(self.operation, all_or_nothing, *listed)
        if isinstance(results, str):
            return None if all_or_nothing else self.run_plainly(listed, items, reason=results)
        return list(results)

    def run_plainly(self, inputs: Sequence[Any], items: int, reason: str) -> list[Any]:
        if _binding.load().is_explaining():
            raise RuntimeError(f"explain: this whole call would go to PyTorch ({reason})")
        _stats.count_handed_over(self.script.name, reason, items)
        each = [
            self.script.replay(item, [given[item] if isinstance(given, (list, tuple)) else given for given in inputs])
            for item in range(items)
        ]
        return list(zip(*each, strict=True))


def _may_have_elements(given: Any) -> bool:
    if isinstance(given, Tensor):
        return given.dim() > 0
    return isinstance(given, (list, tuple)) and isinstance(given[0], Tensor)
