"""A fused function's call: sort the arguments, trace, run, and shape the results."""

from collections.abc import Callable, Sequence
from typing import Any

from torch import Tensor

from .. import _binding
from .._distributed import dtensor_class
from .._keyed import Keyed, is_keyed
from .._stats import count_handed_over
from .._trace.parts import Arguments, Part, Tracer, run_parts, trace_in_parts
from .._trace.per_item import Numbers, agreed, of_item, tensors_in
from .._trace.procedure import UNLESS_TRACKED, Form, procedure_for
from .._trace.record import MOST_LISTS
from .._trace.stand_in import stand_in_class
from .._trace.trace import Trace
from .._trace.watcher import Watcher
from .arguments import Signature
from .gradients import tracked_call
from .results import joined, leaves, rebuilt, structure_of


def _first_twins(columns: list[Any], items: int) -> Sequence[int]:
    """For each column, the first that has the same tensors. They get one stand-in, so that `is` tells the truth."""
    if not 2 <= len(columns) <= MOST_LISTS or not _binding.load().has_twins(columns, items):
        return range(len(columns))
    rows = [list(map(id, of_item(columns, item))) for item in range(items)]
    twins: Sequence[int] = agreed([tuple(map(row.index, row)) for row in rows])
    return twins


def _run_tracked(parts: list[Part]) -> list[Any]:
    if any(part.procedure.written or part.layout is not None for part in parts):
        return run_parts(parts)
    return [
        tracked_call(part.procedure, part.inputs, len(part.items))(part.inputs, len(part.items), 0, False)
        for part in parts
    ]


class Fused:
    """A decorated function, with what its calls share."""

    def __init__(self, function: Callable[..., Any], packed: bool) -> None:
        self.function, self.form = function, Form(packed)
        self.signature = Signature(function)
        self.name = self.signature.name

    def __call__(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        arguments, items, has_dicts = self.signature.sort(dict(enumerate(args), **kwargs))
        if has_dicts:
            return self._call_by_key(arguments, items)
        return self._run(self._parts(arguments, items), arguments, items)

    def _call_by_key(self, arguments: Arguments, items: int | None) -> Any:
        """A dict of tensors is a list, unless the function takes it apart. The first tensors say which to try."""
        first = next(each for each in arguments.values() if is_keyed(each) or tensors_in(each))
        errors = []
        for as_lists in (True, False) if is_keyed(first) else (False, True):
            try:
                if not as_lists:
                    keyed, listed, count, parts = None, arguments, items, self._parts(arguments, items)
                    break
                with (keyed := Keyed(self.name, arguments, self.signature.names.__getitem__)):
                    listed, count, _ = self.signature.sort(keyed.arguments)
                    parts = self._parts(listed, count)
                break
            except Exception as error:
                errors.append(error)
        else:
            raise errors[0]
        if keyed is None:
            return self._run(parts, listed, count)
        with keyed:
            return self._run(parts, listed, count, keyed.by_key)

    def _parts(self, arguments: Arguments, items: int | None) -> list[Part]:
        return self._split(self._trace, arguments, items, structure_of)

    def _split(
        self, trace: Tracer, arguments: Arguments, items: int | None, structure: Callable[[Part], Any]
    ) -> list[Part]:
        watcher = Watcher(arguments.values())
        try:
            parts = trace_in_parts(trace, watcher, arguments, items or 1, structure)
        except Exception:
            self.signature.check_tensors(arguments)
            raise
        if len(parts) > 1 and len(set(map(structure_of, parts))) > 1:
            raise TypeError(
                f"{self.name}: the result's structure differs between items: return the same fields for all of them"
            )
        if watcher.had_effects and any(map(Part.needs_function, parts)):
            raise TypeError(
                f"{self.name}: a torch.autograd.Function cannot be fused beside a random draw or a write to a tensor "
                "from outside: call it outside the function"
            )
        return parts

    def _run_plainly(self, part: Part, arguments: Arguments) -> list[tuple[Tensor, ...]]:
        count_handed_over(self.name, "autograd", len(part.items))
        returned = []
        for item in part.items:
            given = dict(zip(arguments, of_item(list(arguments.values()), item), strict=True))
            args = [given.pop(key) for key in arguments if type(key) is int]
            returned.append(leaves(self.function(*args, **given)))
        return list(zip(*returned, strict=True))

    def _run(
        self,
        parts: list[Part],
        arguments: Arguments,
        items: int | None,
        finish: Callable[[Any], Any] = lambda each: each,
    ) -> Any:
        if any(map(Part.needs_function, parts)) and not _binding.load().is_explaining():
            results = [self._run_plainly(part, arguments) for part in parts]
        else:
            results = run_parts(parts, UNLESS_TRACKED) or _run_tracked(parts)
        if parts[0].returned is None or _binding.load().is_explaining():
            return None
        if items is None:
            return rebuilt(parts[0].returned, (result[0] for result in results[0]))
        columns = enumerate(zip(*results, strict=True))
        return rebuilt(parts[0].returned, (finish(joined(parts, index, column)) for index, column in columns))

    def _trace(self, watcher: Watcher, arguments: Arguments, items: Sequence[int]) -> Part:
        return self._trace_into(Trace(stand_in_class(), watcher, len(items)), arguments, items)

    def _trace_into(self, trace: Trace, arguments: Arguments, items: Sequence[int]) -> Part:
        """The part's `sources` are the keys of the arguments that are its first inputs."""
        trace.facts.positions, firsts = items, []
        given, keys, columns = dict(arguments), [], []
        for key, value in arguments.items():
            if isinstance(value[0] if type(value) is tuple else value, Tensor):
                keys.append(key)
                columns.append(value)
            elif type(value) is tuple:
                given[key] = Numbers(value)
        if not keys:
            raise TypeError(f"{self.name}: one of the arguments must be a tensor or a list of tensors")
        for key, twin in zip(keys, _first_twins(columns, len(items)), strict=False):
            is_first = keys[twin] == key
            firsts += [key] * is_first
            given[key] = trace.stand_in(arguments[key], self.signature.names[key]) if is_first else given[keys[twin]]
        if len(trace.inputs) > MOST_LISTS:
            trace.check_tensor_count()
        args = [given.pop(key) for key in arguments if type(key) is int]
        returned = trace.run(self.name, self.function, *args, **given)
        results = () if returned is None else leaves(returned)
        record = trace.finish(results) if len(results) <= MOST_LISTS else None
        if record is None:
            raise TypeError(
                f"{self.name}: this result cannot be fused: return None, a tensor, or a tuple or dict of up to "
                f"{MOST_LISTS} tensors made from the arguments"
            )
        procedure = procedure_for(self.name, record, tuple(trace.names), self.form)
        part = Part(items, procedure, trace.inputs, returned, None, firsts)
        if trace.applies_function:
            part = part._replace(applies_function=True, may_be_tracked=trace.may_be_tracked())
        if dtensor_class() not in map(type, of_item(trace.inputs, 0)):
            return part
        from .._distributed.procedures import layout_of

        return part._replace(layout=layout_of(procedure, trace.inputs, len(items)))
