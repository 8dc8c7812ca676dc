"""The table's list operations, each a procedure of one step."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from . import _binding, _compat, _stats
from ._distributed import dtensor_class
from ._keyed import Keyed, is_keyed
from ._trace.procedure import Form, Script, bind
from ._trace.record import Entry, Input, Operation, Record
from ._trace.table import Row, rows, trait

_MISSING = object()

serves_dispatcher = False
"""Whether `enable()` has put them in place of PyTorch's kernels."""


@torch.no_grad()
def _scale_(x: Tensor, factor: Tensor, skip: Tensor | None = None) -> Tensor:
    if not (x.is_floating_point() or x.is_complex()):
        raise RuntimeError(f"a gradient must be floating-point or complex, not {x.dtype}")
    if x.layout != torch.strided or x.element_size() > 2:
        return x.mul_(factor.reshape(()))
    return x.copy_(x.float().mul_(factor.reshape(())))  # mul_ would round the factor to 16 bits first


def _unscale_(x: Tensor, found_inf: Tensor, inv_scale: Tensor) -> Tensor:
    if not x.is_floating_point() or found_inf.dtype != torch.float32 or inv_scale.dtype != torch.float32:
        raise RuntimeError("the gradients must be floating-point, and found_inf and inv_scale float32")
    found_inf.masked_fill_(~x.isfinite().all(), 1.0)
    return _scale_(x, inv_scale)


# PyTorch's function for one item, where that does not have the row's name.
_PER_TENSOR: dict[str, Callable[..., Tensor]] = {
    "max": torch.max,
    "norm": torch.linalg.vector_norm,
    "powsum": _compat.powsum,
    "_scale_": _scale_,
    "_unscale_": _unscale_,
    "_clamp_": torch.no_grad()(lambda x, low, high: x.clamp_(low, high)),
}


class _ListScript(Script):
    def place(self, item: int, inputs: Sequence[Any]) -> str:
        dtypes = ", ".join(str(each[0]) for each in inputs if type(each) is tuple)
        return f"self[{item}]" + (f" ({dtypes})" if dtypes else "")


class ListOperation:
    """`procedure.call` takes a value for each parameter; `__call__` takes PyTorch's arguments."""

    def __init__(self, name: str, row: Row) -> None:
        self.name, self.in_place, parameters = name, name.endswith("_"), row.in_lists()
        is_public, stands_alone = not name.startswith("_"), row.traits & trait.stands_alone
        function: Any = _PER_TENSOR.get(name)
        if function is None and not stands_alone:
            function = getattr(Tensor, row.name + "_") if self.in_place else getattr(torch, row.name)
        self._defaults = [
            (bool if each.traits & trait.takes_flag else int)(each.otherwise)
            if each.otherwise is not None
            else None
            if each.traits & trait.may_be_absent
            else _MISSING
            for each in parameters
        ]
        self._names = [each.names for each in parameters]
        self._positions = {spelling: at for at, each in enumerate(parameters) for spelling in each.names}
        self._required = len(parameters) if stands_alone else self._defaults.count(_MISSING)

        keywords = tuple((each.keywords[0], at) for at, each in enumerate(parameters) if at >= self._required)
        step = Operation(Entry(function, row, self.in_place), tuple(range(self._required)), keywords, 0)
        has_result = not self.in_place and not row.traits & trait.totals
        record = Record((*[Input(True)] * len(parameters), step), (len(parameters),) if has_result else ())
        traits = [each.traits | (trait.is_tracked if is_public else 0) for each in parameters]
        if self.in_place:
            traits[0] = traits[0] & ~trait.takes_number | trait.is_written
        script = _ListScript(name, record, traits, Form())
        self.procedure = bind(
            script, list(map(" ".join, self._names)), parameters, 0, row.traits, False, is_public, False
        )
        self._call = self.procedure.call
        reasons = ["autograd", "subclass", "mode"] + ([] if is_public else ["device"])
        self._declines = sum(1 << _binding.load().reasons.index(each) for each in reasons)

    def attempt(self, *inputs: Any) -> Any:
        """For the steps of clipping, whose caller has another way: None if the engine has not done it."""
        results = self._call([*inputs, *self._defaults[len(inputs) :]], 0, self._declines, False)
        return None if type(results) is str else results

    def __call__(self, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        inputs = [*args, *self._defaults[len(args) :]]
        if kwargs or not self._required <= len(args) <= len(self._names):
            self._bind(inputs, len(args), kwargs)
        first = inputs[0]
        try:
            results = self._call(inputs, 0, self._declines, False)
        except TypeError:
            if not any(map(is_keyed, inputs)):
                raise
            results = None
        if results is None:
            return self._call_by_key(inputs)
        if type(results) is str:
            given = {key: inputs[self._positions[key]] for key in kwargs}
            whole = self._hand_over(results, inputs[: len(args)], given)
            if whole is not NotImplemented:
                return whole
            results = self._call(inputs, 0, 0, False)
        if self.in_place:
            return first if isinstance(first, list) else inputs[0]
        return results[0] if results else ()

    def _call_by_key(self, inputs: list[Any]) -> Any:
        keyed = Keyed(self.name, dict(enumerate(inputs)), lambda position: self._names[position][0])
        with keyed:
            results = self(list(keyed.arguments.values()), {})
        return inputs[0] if self.in_place else keyed.by_key(results)

    def _bind(self, inputs: list[Any], positional: int, kwargs: dict[str, Any]) -> None:
        if positional > len(self._names):
            raise TypeError(f"{self.name}: takes at most {len(self._names)} arguments, but got {positional}")
        given = set(range(positional))
        for key, value in kwargs.items():
            position = self._positions.get(key)
            if position is None:
                raise TypeError(f"{self.name}: there is no argument named '{key}'")
            if position in given:
                raise TypeError(f"{self.name}: the argument '{key}' was given twice")
            given.add(position)
            inputs[position] = value
        for position in range(positional, self._required):
            if inputs[position] is _MISSING:
                raise TypeError(f"{self.name}: the argument '{self._names[position][0]}' is missing")

    def _hand_over(self, reason: str, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        """The result of a call that the binding declined; or NotImplemented, to have it hand over item by item."""
        name, stock = self.name, getattr(torch, f"_foreach_{self.name}", None)
        if stock is None or _binding.load().is_explaining():
            return NotImplemented
        if reason == "subclass":
            if dtensor_class() is None:
                return NotImplemented
            from ._distributed.dtensor import foreach

            return foreach(self, args, kwargs)
        # vmap has no rules for list ops.
        if (reason == "autograd" and not serves_dispatcher) or _compat.is_in_transform():
            return NotImplemented
        try:
            result = stock(*args, **kwargs)  # through autograd or the mode; and if enabled, back to the engine
        except TypeError as error:
            if str(error).startswith(f"_foreach_{name}()"):
                return NotImplemented  # a form that PyTorch lacks, which it says before it does anything
            raise
        if not serves_dispatcher:
            _stats.count_handed_over(name, reason, next(len(v) for v in (*args, *kwargs.values()) if type(v) is tuple))
        return result


class _Operations(dict[str, ListOperation]):
    def __missing__(self, name: str) -> ListOperation:
        row = next(row for row in rows().values() if name in row.list_names)
        return self.setdefault(name, ListOperation(name, row))


operations = _Operations()
"""By name. Looking one up loads the binding."""


def overloads() -> list[tuple[Any, str, str]]:
    """Each overload of PyTorch's list operators, with the procedure for it."""
    found = []
    for name in (name for row in rows().values() for name in row.list_names):
        operator = {"_unscale_": "_amp_foreach_non_finite_check_and_unscale_"}.get(name, name)
        operator = operator if name.startswith("_") else f"_foreach_{name}"
        variants = getattr(torch.ops.aten, operator).overloads() if hasattr(torch.ops.aten, operator) else []
        found += [(operations[name].procedure, operator, "" if each == "default" else each) for each in variants]
    return found
