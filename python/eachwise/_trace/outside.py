"""Calls that the engine has no row for, such as matrix products. PyTorch makes them between the engine's passes.

In the record, each result of such a call is one more input, whose placeholder has its shape and no values.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .. import _compat
from .per_item import Numbers, Shapes, agreed
from .record import Variable
from .refusal import refuse


class Call(NamedTuple):
    function: Callable[..., Any]
    leaves: list[Any]  # of its arguments and keywords, with None for each tensor
    structure: Any
    operands: dict[int, Variable]  # by position among the leaves
    position: int  # in the record
    results: list[Variable]
    views: dict[Variable, Variable]  # the results that share memory with an operand, and that operand

    def run(self, tensors: Sequence[Tensor], function: Callable[..., Any] | None = None) -> Any:
        leaves = list(self.leaves)
        for position, tensor in zip(self.operands, tensors, strict=True):
            leaves[position] = tensor
        args, kwargs = _compat.tree_unflatten(leaves, self.structure)
        return (function or self.function)(*args, **kwargs)


def _constant(value: Any) -> Any:
    return value.one() if type(value) is Numbers else agreed(value.values) if type(value) is Shapes else value


def _on_copy(function: Callable[..., Any]) -> Callable[..., Any]:
    def on_copy(target: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        function(copy := target.clone(), *args, **kwargs)
        return copy

    return on_copy


def _tried(name: str, call: Call, samples: list[Tensor]) -> tuple[list[Tensor], Any]:
    try:
        with _compat.unobserved():
            results, structure = _compat.tree_flatten(call.run(samples))
    except (RuntimeError, TypeError, ValueError, IndexError) as error:
        shapes = ", ".join(str(tuple(each.shape)) for each in samples)
        refuse(f"`{name}` of the shapes {shapes}", f"its result's shape must follow from those, but: {error}")
    if not results or not all(isinstance(each, Tensor) and each.layout == torch.strided for each in results):
        refuse(f"`{name}`", "it does not give dense tensors")
    if any(map(_compat.version_of, samples)):
        refuse(f"`{name}`", "it writes to an argument; compute a new tensor")
    return results, structure


def call_outside(trace: Any, function: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """Records the call, for items of one shape and dtype, and gives stand-ins for its results."""
    name, kwargs = getattr(function, "__name__", str(function)), dict(kwargs)
    target = kwargs.pop("out", None)
    if function is Tensor.__setitem__ or (name.endswith("_") and not name.endswith("__")) or kwargs.get("inplace"):
        target, function = args[0], _on_copy(function)
    if target is not None and not isinstance(target, Tensor):
        refuse(f"`{name}` with several `out`", "use its results")

    given, structure = _compat.tree_flatten((tuple(args), kwargs))
    operands = {at: trace.variable_of(each) for at, each in enumerate(given) if isinstance(each, Tensor)}
    leaves = [None if at in operands else _constant(each) for at, each in enumerate(given)]
    facts = trace.facts
    agreed(facts.shapes(0))
    forms = [(agreed(facts.shapes(each)), facts.dtype(each)) for each in operands.values()]
    with _compat.unobserved(), torch.inference_mode(False):
        samples = [torch.empty(shape, dtype=dtype, device="meta") for shape, dtype in forms]
    call = Call(function, leaves, structure, operands, len(trace.steps), [], {})
    results, structure = _tried(name, call, samples)

    sources, stand_ins = dict(zip(map(_compat.storage_id, samples), operands.values(), strict=True)), []
    for result in results:
        device = facts.device(0) if result.is_meta else result.device
        with _compat.unobserved():
            placeholder = torch.empty((), dtype=result.dtype, device=device).expand(result.shape)
        stand_ins.append(trace.stand_in(placeholder, name))
        call.results.append(stand_ins[-1]._variable)
        if (source := sources.get(_compat.storage_id(result))) is not None:
            call.views[call.results[-1]] = source
    trace.outside.append(call)
    trace.facts.placeholders.update(call.results)
    returned = _compat.tree_unflatten(stand_ins, structure)
    if target is None:
        return returned
    if target.shape != returned.shape:
        refuse(f"`{name}`", "it changes its target's shape; compute a new tensor")
    return target.copy_(returned)
