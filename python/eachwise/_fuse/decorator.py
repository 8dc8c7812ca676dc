"""A fused function's call: sort the arguments, trace, run, and shape the results."""

import functools
import inspect
import itertools
import sys
import traceback
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, overload

import torch
from torch import Tensor

from .. import _binding
from .lowering import Partial
from .per_item import Disagreement, Numbers
from .plan import Plan
from .record import MOST_LISTS, Record
from .stand_in import StandIn
from .tracing import Trace, Untraceable, plain_number, refuse

_MOST_PLANS = 256
_MOST_ITEMS = 1_000_000
_AS_THEY_ARE = (float, int, bool, type(None), str)

Arguments = dict[int | str, Any]
"""By position or keyword. A list holds a tensor or a number for each item."""


def _holds_tensors(value: Any) -> bool:
    return type(value) is list and isinstance(value[0], Tensor)


def _memory_is_shared(arguments: Arguments) -> bool:
    tensors = [tensor for value in arguments.values() if _holds_tensors(value) for tensor in value]
    places = [
        tensor.untyped_storage().data_ptr()
        if type(tensor) in (Tensor, torch.nn.Parameter) and tensor.layout == torch.strided
        else id(tensor)
        for tensor in tensors
    ]
    return len(set(places)) < len(places) or any(isinstance(value, Tensor) for value in arguments.values())


class _Fused:
    def __init__(self, function: Callable[..., Any], packed: bool) -> None:
        self.function, self.packed = function, packed
        self.name = ascii(str(getattr(function, "__name__", "function")))[1:-1]
        self.plans: dict[tuple[Record, tuple[bool, ...], Partial | None], Plan] = {}
        try:
            self.parameters = [
                p.name for p in inspect.signature(function).parameters.values() if p.kind < p.VAR_POSITIONAL
            ]
        except ValueError:
            self.parameters = []

    def name_of(self, key: int | str) -> str:
        return key if isinstance(key, str) else self.parameters[key] if key < len(self.parameters) else f"args[{key}]"

    def sort_arguments(self, args: Sequence[Any], kwargs: dict[str, Any]) -> tuple[Arguments, int | None]:
        """Gives the number of items too; None if there are no lists."""
        arguments: Arguments = {**dict(enumerate(args)), **kwargs}  # type: ignore[dict-item]
        lists: dict[int, list[Any]] = {}  # by the given object's id, so that one list given twice stays one
        leader = None
        for key, value in arguments.items():
            if type(value) in _AS_THEY_ARE or isinstance(value, (Tensor, Mapping, str, bytes)):
                continue
            if not isinstance(value, Iterable) and not isinstance(value, torch.nn.ParameterList):
                arguments[key] = plain_number(value)
                continue
            if id(value) not in lists:
                lists[id(value)] = value if type(value) is list else list(itertools.islice(value, _MOST_ITEMS + 1))
            arguments[key] = listed = lists[id(value)]
            self.check_list(key, listed)
            leader = key if leader is None else leader
            if len(listed) != len(arguments[leader]):
                raise RuntimeError(
                    f"{self.name}: {self.name_of(key)} has {len(listed)} items, but {self.name_of(leader)} has "
                    f"{len(arguments[leader])}; a list holds one tensor or one number for each item"
                )
        return arguments, None if leader is None else len(arguments[leader])

    def check_list(self, key: int | str, listed: list[Any]) -> None:
        if not 0 < len(listed) <= _MOST_ITEMS:
            raise RuntimeError(f"{self.name}: {self.name_of(key)} must have from 1 to {_MOST_ITEMS:,} items")
        if isinstance(listed[0], Tensor):
            return  # the binding checks the rest
        for position, value in enumerate(listed):
            if not isinstance(plain_number(value), (int, float, complex)):
                position, value = (0, listed[0]) if isinstance(value, Tensor) else (position, value)
                raise TypeError(
                    f"{self.name}: {self.name_of(key)}[{position}] is {type(value).__name__}, but a list must hold only tensors or only numbers"
                )

    def trace(self, arguments: Arguments) -> tuple[Trace, Any]:
        trace = Trace()
        args, kwargs = [], {}
        for key, value in arguments.items():
            if isinstance(value, Tensor) or _holds_tensors(value):
                value = StandIn(trace, trace.tensors(value, self.name_of(key)))
            elif type(value) is list:
                value = Numbers(value if all(type(each) is float for each in value) else list(map(plain_number, value)))
            if isinstance(key, str):
                kwargs[key] = value
            else:
                args.append(value)
        if not trace.inputs:
            raise TypeError(f"{self.name}: one of the arguments must be a tensor or a list of tensors")
        if len(trace.inputs) > MOST_LISTS and (
            sum(map(_holds_tensors, trace.inputs)) > MOST_LISTS or len(trace.inputs) > 2 * MOST_LISTS
        ):
            raise ValueError(
                f"{self.name}: the limit is {MOST_LISTS} lists, and {2 * MOST_LISTS} tensor arguments in all"
            )
        try:
            return trace, self.function(*args, **kwargs)
        except Untraceable as error:
            frames = traceback.extract_tb(error.__traceback__)
            ours = (__file__.removesuffix("decorator.py"), torch.__path__[0])
            line = next((frame for frame in reversed(frames) if not frame.filename.startswith(ours)), frames[-1])
            error.args = (f"{self.name}: {error}\n  {line.filename}:{line.lineno}: {line.line}",)
            raise

    def plan_for(self, names: list[str], record: Record, inputs: Sequence[Any], partial: Partial | None) -> Plan:
        key = (
            record,
            tuple([type(given) is list or (isinstance(given, Tensor) and given.dim() > 0) for given in inputs]),
            partial,
        )
        plan = self.plans.get(key)
        if plan is None:
            if len(self.plans) >= _MOST_PLANS:
                self.plans.clear()
            names = [*names, *["reduction"] * (len(inputs) - len(names))]
            plan = self.plans[key] = Plan(self.name, record, inputs, names, self.packed, partial)
        return plan

    def run(self, arguments: Arguments, items: int) -> tuple[Any, list[Any], list[bool]]:
        """Gives what the function returned, each tensor in that for all items, and which of those are reductions."""
        try:
            trace, returned = self.trace(arguments)
            symbols = [each for each in _leaves(returned) if each is not None]
            if (
                not all(isinstance(each, StandIn) and each._trace is trace for each in symbols)
                or len(symbols) > MOST_LISTS
            ):
                refuse(
                    f"{self.name}: this result",
                    f"return None, a tensor, or a tuple or dict of up to {MOST_LISTS} tensors made from the arguments",
                )
            record = Record(tuple(trace.steps), tuple([each._variable for each in symbols]))
            plan = self.plan_for(trace.names, record, trace.inputs, None)
            if _has_dtensors(trace.inputs):
                from . import shards

                results = shards.run(plan, functools.partial(self.plan_for, trace.names), trace.inputs, items)
            else:
                results = plan.run(trace.inputs, items) or []
        except Disagreement as split:
            return self.run_in_parts(arguments, items, split.values)
        stacks = [
            isinstance(result, Tensor) or (reduced and (not spread or _shrank_to_values(result, trace.inputs)))
            for result, reduced, spread in zip(results, plan.reduced, plan.spread, strict=False)
        ]
        return returned, results, stacks

    def run_in_parts(
        self, arguments: Arguments, items: int, labels: Sequence[Any]
    ) -> tuple[Any, list[Any], list[bool]]:
        """Runs together the items that agree on a value. Where they may share memory, their order is kept."""
        parts: dict[Any, list[int]] = {}
        keeps_order = _memory_is_shared(arguments)
        changes = itertools.accumulate((a != b for a, b in itertools.pairwise(labels)), initial=0)
        for item, label in enumerate(changes if keeps_order else labels):
            parts.setdefault(label if label == label else (item, "nan"), []).append(item)
        merged: list[list[Any]] = []
        for part in parts.values():
            sliced = {id(value): [value[item] for item in part] for value in arguments.values() if type(value) is list}
            returned, results, stacks = self.run(
                {key: sliced.get(id(value), value) for key, value in arguments.items()}, len(part)
            )
            merged = merged or [[None] * items for _ in results]
            for whole, result in zip(merged, results, strict=True):
                for item, tensor in zip(part, result, strict=True):
                    whole[item] = tensor
        return returned, merged, stacks

    def __call__(self, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        arguments, items = self.sort_arguments(args, kwargs)
        returned, results, stacks = self.run(arguments, items or 1)
        if returned is None or _binding.load().is_explaining():
            return None
        shaped = (
            result[0] if items is None else _stacked(result) if stack else list(result)
            for result, stack in zip(results, stacks, strict=True)
        )
        return _rebuilt(returned, shaped)


def _has_dtensors(inputs: Sequence[Any]) -> bool:
    module = sys.modules.get("torch.distributed.tensor")
    return module is not None and any(
        isinstance(given[0] if type(given) is list else given, module.DTensor) for given in inputs
    )


def _shrank_to_values(result: Sequence[Tensor], inputs: Sequence[Any]) -> bool:
    """For a result that involves a list of 0-d tensors, which a trace cannot tell from any other list."""
    return not any(map(Tensor.dim, result)) and any(
        any(map(Tensor.dim, given)) for given in inputs if _holds_tensors(given)
    )


def _stacked(values: Tensor | Sequence[Tensor]) -> Tensor:
    return values if isinstance(values, Tensor) else torch.stack([value.to(values[0].device) for value in values])


def _leaves(returned: Any) -> list[Any]:
    parts = (
        returned.values() if isinstance(returned, dict) else returned if isinstance(returned, (tuple, list)) else None
    )
    return [returned] if parts is None else [leaf for part in parts for leaf in _leaves(part)]


def _rebuilt(returned: Any, results: Any) -> Any:
    if isinstance(returned, dict):
        return {key: _rebuilt(part, results) for key, part in returned.items()}
    if isinstance(returned, (tuple, list)):
        return getattr(type(returned), "_make", type(returned))([_rebuilt(part, results) for part in returned])
    return None if returned is None else next(results)


def _forbids_graph_breaks() -> bool:
    from torch._dynamo.symbolic_convert import InstructionTranslator

    return bool(InstructionTranslator.current_tx().one_graph)


# What torch.compiler.assume_constant_result does, without the seconds that importing Dynamo takes.
_forbids_graph_breaks._dynamo_marked_constant = True  # type: ignore[attr-defined]


def _loop(function: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """The definition of a fused call, for torch.compile to trace when it may not leave its graph."""
    lists = [value for value in (*args, *kwargs.values()) if isinstance(value, (list, tuple))]
    if not lists:
        return function(*args, **kwargs)

    def of_item(value: Any, item: int) -> Any:
        return value[item] if isinstance(value, (list, tuple)) else value

    each = [
        function(*[of_item(arg, item) for arg in args], **{key: of_item(arg, item) for key, arg in kwargs.items()})
        for item in range(len(lists[0]))
    ]
    columns = [
        column for column in zip(*[_leaves(returned) for returned in each], strict=True) if column[0] is not None
    ]
    return _rebuilt(
        each[0],
        iter(
            [torch.stack(column) if all(value.dim() == 0 for value in column) else list(column) for column in columns]
        ),
    )


@overload
def fuse(function: Callable[..., Any], /, *, packed: bool = False) -> Callable[..., Any]: ...
@overload
def fuse(*, packed: bool = False) -> Callable[[Callable[..., Any]], Callable[..., Any]]: ...
def fuse(function: Callable[..., Any] | None = None, /, *, packed: bool = False) -> Callable[..., Any]:
    """Makes a function that is written for one tensor run over lists, in one pass over memory.

    The result is that of the function looped over the items, except that 16-bit temporaries stay in float32. With
    `packed=True` they are rounded after each operation, and computed two to an instruction.
    """
    if function is None:
        return functools.partial(fuse, packed=packed)
    if not callable(function):
        raise TypeError(f"fuse: function must be callable, not {type(function).__name__}")
    plain, fused = function, _Fused(function, packed)
    outside_dynamo = torch._disable_dynamo(lambda args, kwargs: fused(args, kwargs))

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        if torch.compiler.is_dynamo_compiling():
            return _loop(plain, args, kwargs) if _forbids_graph_breaks() else outside_dynamo(args, kwargs)
        if any(type(value) is StandIn for value in (*args, *kwargs.values())):
            return plain(*args, **kwargs)  # inside another fused function, it becomes part of that
        return (outside_dynamo if "torch._dynamo" in sys.modules else fused)(args, kwargs)

    call._is_fused = True  # type: ignore[attr-defined]
    return call
