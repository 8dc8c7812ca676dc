"""A pure function's calls, which reuse a trace for as long as their signature and its guards hold."""

import enum
import functools
import inspect
import itertools
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .. import _binding, _compat
from .._trace import symbols
from .._trace.parts import Arguments, Part
from .._trace.per_item import of_items, tensors_in
from .._trace.purity import check_pure, is_constant
from .._trace.stand_in import stand_in_class
from .._trace.trace import Trace
from .._trace.watcher import Watcher
from .call import Fused
from .gradients import tracked_call
from .results import rebuilt, structure_of

_MOST_SIGNATURES, _MOST_VARIANTS = 1024, 8


class Shortcut(NamedTuple):
    """All that `call_known` of the binding needs for a call without lists."""

    call: Callable[..., Any]
    inputs: list[Any]
    arguments: list[tuple[int, int]]  # the slots that take an argument, each with its position
    gives_tuple: bool  # or else a tensor, or None
    kept: Any  # the objects that its key names by their addresses


class _Variant(NamedTuple):
    parts: list[Part]  # without any argument's tensors
    guards: symbols.Guards
    kept: Any

    def parts_for(self, arguments: Arguments) -> list[Part] | None:
        """None if the function would go another way with these floats."""
        try:
            holds = symbols.hold(self.guards, arguments)
            return [_bound(part, arguments, len(self.parts) > 1) for part in self.parts] if holds else None
        except ArithmeticError:
            return None


def _bound(part: Part, arguments: Arguments, is_split: bool) -> Part:
    inputs = list(part.inputs)
    for slot, formula in part.sources:
        inputs[slot] = of_items([formula(arguments)], part.items)[0] if is_split else formula(arguments)
    return part._replace(inputs=inputs)


def _remember(known: dict[Any, Any], key: Any, value: Any) -> None:
    if len(known) >= _MOST_SIGNATURES:
        known.clear()
    known[key] = value


def _kept(values: Sequence[Any]) -> list[Any]:
    return [each for each in values if not tensors_in(each)]


def _is_fixed(value: Any) -> bool:
    """Whether an argument that is no tensor, list or number can be known by its identity."""
    if callable(value):
        return (inspect.isroutine(value) and not inspect.ismethod(value)) or isinstance(value, (type, enum.Enum))
    return is_constant(value) or isinstance(value, (torch.memory_format, torch.layout))


class Pure(Fused):
    def __init__(self, function: Callable[..., Any], packed: bool) -> None:
        super().__init__(function, packed)
        self._variants: dict[Any, list[_Variant]] = {}
        self._shortcuts: dict[bytes, Shortcut] = {}

    def __call__(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        binding, values = _binding.load(), (*args, *kwargs.values(), *kwargs, Pure) if kwargs else args
        if (results := binding.call_known(self._shortcuts, values)) is not NotImplemented:
            return results
        arguments, items, has_dicts = self.signature.sort(dict(enumerate(args), **kwargs))
        if has_dicts:
            return self._call_by_key(arguments, items)
        variant, parts = self._variant_for(arguments, items)
        if items is None and all(map(operator.is_, values, arguments.values())):
            self._add_shortcut(values, list(arguments), variant, parts[0])
        return self._run(parts, arguments, items)

    def _add_shortcut(self, values: tuple[Any, ...], keys: list[Any], variant: _Variant, bound: Part) -> None:
        """If each input is an argument or a constant, and the result is plain."""
        (part,), positions = variant.parts, {self._getter(key): at for at, key in enumerate(keys)}
        returned, key = part.returned, _binding.load().signature_of(values, True)
        is_plain = all(isinstance(each, Tensor) for each in (returned if type(returned) is tuple else [returned]))
        if key is None or variant.guards or part.applies_function or not (is_plain or returned is None):
            return
        if all(formula in positions for _, formula in part.sources):
            is_tracked = any(getattr(bound.inputs[slot], "requires_grad", False) for slot in part.procedure.tracked)
            call = tracked_call(part.procedure, bound.inputs, 1) if is_tracked else part.procedure.call
            arguments = [(slot, positions[formula]) for slot, formula in part.sources]
            _remember(
                self._shortcuts, key, Shortcut(call, part.inputs, arguments, type(returned) is tuple, _kept(values))
            )

    @staticmethod
    @functools.lru_cache(maxsize=1024)
    def _getter(key: Any) -> symbols.Formula:
        return operator.itemgetter(key)

    def _parts(self, arguments: Arguments, items: int | None) -> list[Part]:
        return self._variant_for(arguments, items)[1]

    def _variant_for(self, arguments: Arguments, items: int | None) -> tuple[_Variant, list[Part]]:
        values, keys = tuple(arguments.values()), []
        for with_sizes in (False, True):
            keys.append((_binding.load().signature_of(values, with_sizes), *arguments))
            for variant in self._variants.get(keys[-1], ()):
                if parts := variant.parts_for(arguments):
                    return variant, parts
        parts, guards, gave_sizes = self._traced(arguments, items)
        variant = _Variant(list(map(_without_arguments, parts)), guards, _kept(values))
        # The order of parts that write depends on which memory they share.
        if keys[0][0] is not None and not (len(parts) > 1 and any(part.procedure.written for part in parts)):
            key = keys[gave_sizes or len(parts) > 1]
            _remember(self._variants, key, [variant, *self._variants.get(key, ())][:_MOST_VARIANTS])
        return variant, parts

    def _traced(self, arguments: Arguments, items: int | None) -> tuple[list[Part], symbols.Guards, bool]:
        check_pure(self.name, self.function, "pass that as an argument, or leave out pure=True")
        for key, value in arguments.items():
            if not (isinstance(value, (Tensor, tuple)) or _is_fixed(value)):
                raise TypeError(
                    f"{self.name}: it is said to be pure, but {self.signature.names[key]} is a {type(value).__name__}, "
                    "which may change: pass its tensors and numbers, or leave out pure=True"
                )
        guards: symbols.Guards = []
        floats: Arguments = {
            key: symbols.Symbol(each, self._getter(key), guards)
            for key, each in arguments.items()
            if type(each) is float
        }
        traces: list[Trace] = []

        def trace(watcher: Watcher, given: Arguments, positions: Sequence[int]) -> Part:
            traces.append(Trace(stand_in_class(), watcher, len(positions)))
            traces[-1].is_pure = True
            part = self._trace_into(traces[-1], given | floats, positions)
            return part._replace(sources=[*enumerate(map(self._getter, part.sources)), *traces[-1].sources])

        # Parts that are joined share each column, which must then have one source.
        split = functools.partial(
            self._split, trace, arguments, items, lambda part: (structure_of(part), *part.sources)
        )
        try:
            parts = split()
        except Exception:
            if not floats:
                raise
            floats = {key: float(each) for key, each in floats.items()}  # as `torch.tensor` needs them, for one
            parts = split()
        return parts, guards, any(each.facts.gave_sizes for each in traces)


def _without_arguments(part: Part) -> Part:
    slots = dict(part.sources)
    with _compat.unobserved():
        leaf = torch.empty(0, device="cpu")
    inputs = [None if slot in slots else each for slot, each in enumerate(part.inputs)]
    return part._replace(inputs=inputs, returned=rebuilt(part.returned, itertools.repeat(leaf)))
