"""A record as something that the binding can call on lists."""

import functools
from collections.abc import Callable, Container, Sequence
from typing import Any, NamedTuple, NoReturn

import torch
from torch import Tensor

from .. import _binding, _compat
from .catalog import data
from .kinds import Unsupported, typed_steps
from .record import (
    GRAD_ON,
    NUMBER_DTYPES,
    Fixed,
    Input,
    Record,
    Variable,
    alias_source,
    needs_shapes,
    reduces,
    reduces_whole,
)
from .table import Parameter, trait

ANY_REASON = ~0b10 & 0xFFFFFFFF
"""For a call that is to do nothing, rather than hand an item to PyTorch."""

UNLESS_TRACKED = 1 << 8
"""For a call that is to do nothing if autograd must see it."""

UNLESS_DENSE = 0xFFFFFFFF
"""As `ANY_REASON`, and also rather than take items whose tensors differ in shape or strides."""

# How PyTorch's CPU ops refuse what its GPU ops take.
_ONLY_ON_A_GPU = ("ComplexHalf", "\"abs_cpu\" not implemented for 'Bool'")


@functools.cache
def _saturates() -> bool:
    """Whether this torch turns what is too large for float8_e4m3fn into its largest value, and not into NaN."""
    with _compat.unobserved():
        return not torch.tensor(1e3, device="cpu").to(torch.float8_e4m3fn).float().isnan()


class Form(NamedTuple):
    """How a record is to be run."""

    packed: bool = False
    is_step: bool = False  # an optimizer's
    count_at: int | None = None  # the input that counts its steps; all else that it writes is like the first
    # For shards, whose reductions are completed between runs: those that are, with the input that holds each.
    known: tuple[tuple[Variable, int], ...] = ()
    is_partial: bool = False  # nothing is written, and the results stay unrounded
    is_rough: bool = False  # on a GPU, square roots and quotients may be 2 ulps off
    is_detached: bool = False  # it takes tensors that require gradients, which its caller then sees to


class Script:
    """What the binding calls back: for a signature that is new, and for an item that goes to PyTorch."""

    def __init__(self, name: str, record: Record, traits: list[int], form: Form) -> None:
        self.name, self.record, self.traits, self.form = name, record, traits, form

    def place(self, item: int, inputs: Sequence[Any]) -> str:
        return f"item {item}"

    def _raise(self, error: Exception, item: int, inputs: Sequence[Any]) -> NoReturn:
        if type(error) not in (RuntimeError, NotImplementedError, TypeError, ValueError, IndexError):
            raise error
        raise type(error)(f"{self.name}: {self.place(item, inputs)}: {error}") from None

    def typed(
        self, item: int, inputs: list[Any], on_gpu: bool, zero_dims: Container[int] | None
    ) -> tuple[Any, ...] | None:
        kinds = [Fixed(repr(each), type(each)) if type(each) in NUMBER_DTYPES else each for each in inputs]
        form = self.form
        for slot, traits in enumerate(self.traits if form.count_at else ()):
            is_count = slot == form.count_at
            if traits & trait.is_written and (
                kinds[slot] != (torch.float32, False) if is_count else kinds[slot][1] != kinds[0][1]
            ):
                return None
        try:
            steps, results = typed_steps(self.record, kinds, on_gpu, dict(form.known), zero_dims or ())
        except Unsupported:
            return None
        except Exception as error:
            if isinstance(error, NotImplementedError) and any(words in str(error) for words in _ONLY_ON_A_GPU):
                return None
            if zero_dims is None and any(map(needs_shapes, self.record.steps)):  # the guess may be at fault
                return self.typed(item, inputs, on_gpu, range(len(self.record.steps)))
            self._raise(error, item, inputs)
        of_shards = form.is_partial or bool(form.known)
        return steps, results, form.packed, of_shards, form.is_partial, _saturates(), form.is_rough

    def replay(self, item: int, inputs: list[Any]) -> list[Tensor]:
        try:
            return self._replay_step(inputs) if self.form.is_step else self.record.replay(inputs)
        except Exception as error:
            self._raise(error, item, inputs)

    @torch.no_grad()
    def _replay_step(self, inputs: list[Any]) -> list[Tensor]:
        """On copies, so that an error or a skipped step leaves no mark."""
        given, skips = list(inputs), None
        for slot, (value, traits) in enumerate(zip(inputs, self.traits, strict=True)):
            if traits & trait.is_written:
                given[slot] = value.clone()
            elif traits & trait.skips_call:
                skips = value != 0
            elif traits & trait.is_like_tensor and not isinstance(value, Tensor):
                given[slot] = torch.full((), value, dtype=NUMBER_DTYPES[type(value)], device=inputs[0].device)
        results = self.record.replay(given)
        for old, new, traits in zip(inputs, given, self.traits, strict=True):
            if traits & trait.is_written:
                old.copy_(new if skips is None else torch.where(skips, old, new))
        return results


def bind(script: Script, names: Sequence[str], parameters: Sequence[Parameter | None], *options: Any) -> Any:
    """The binding's procedure. Its `call` takes the inputs, their number of items, the reasons for which to decline,
    and whether only to check; it gives the results, or the reason why it did nothing."""
    inputs = [
        (name, traits, -1 if parameter is None else parameter.row, 0 if parameter is None else parameter.position)
        for name, traits, parameter in zip(names, script.traits, parameters, strict=True)
    ]
    return _binding.load().Procedure(script.name, inputs, script, len(script.record.results), *options)


def _input_traits(record: Record, form: Form) -> list[int]:
    """What each input may be, and what the record does to it."""
    anything = trait.takes_tensors | trait.takes_tensor | trait.takes_number | trait.takes_numbers | trait.may_be_on_cpu
    traits: list[int] = []
    slots: dict[Variable, int] = {}
    # The input that a variable may be an alias of, and whether it shares that one's version counter.
    aliases: dict[Variable, tuple[int, bool]] = {}
    tracked = set(record.results)
    for variable, step in enumerate(record.steps):
        if isinstance(step, Input):
            inherited = 0 if step.parameter is None else step.parameter.traits
            graded = trait.is_graded if inherited & trait.must_fit else 0
            slots[variable], aliases[variable] = len(traits), (len(traits), True)
            traits.append(
                anything
                | step.traits
                | inherited & (trait.read_on_host | trait.takes_integers)
                | graded
                | trait.keeps_version
            )
            continue
        name = step.entry.row.name
        if step.mode & GRAD_ON and name != "detach":
            tracked.update(step.variables())
        if (source := alias_source(step)) in aliases:
            slot, has_counter = aliases[source]
            aliases[variable] = slot, has_counter and step.entry.function is not data
        if (target := step.target()) in aliases and not form.is_partial:
            slot, has_counter = aliases[target]
            traits[slot] = (traits[slot] | trait.is_written) & ~(trait.keeps_version if has_counter else 0)
    for variable in tracked & slots.keys() if not (form.is_partial or form.is_detached) else ():
        traits[slots[variable]] |= trait.is_tracked
    return traits


class Procedure:
    """A traced function, or an optimizer's step."""

    def __init__(self, name: str, record: Record, names: tuple[str, ...], form: Form) -> None:
        self.name, self.record, self.names, self.form = name, record, names, form
        traits = _input_traits(record, form)
        self.written = [slot for slot, each in enumerate(traits) if each & trait.is_written]
        self.tracked = [slot for slot, each in enumerate(traits) if each & trait.is_tracked]
        self.needs_shapes = any(map(needs_shapes, record.steps))
        self.reduces = self.needs_shapes or any(map(reduces, record.steps))

        # Whether each variable has a reduction behind it, and whether it has elements that came past none.
        reduced: list[bool] = []
        spread: list[bool] = []
        for step in record.steps:
            sources = [] if isinstance(step, Input) else step.variables()
            reduced.append(reduces_whole(step) or any(reduced[each] for each in sources))
            has_elements = step.has_elements if isinstance(step, Input) else any(spread[each] for each in sources)
            spread.append((has_elements or needs_shapes(step)) and not reduces_whole(step))
        self.reduced = [reduced[result] for result in record.results]
        self.spread = [spread[result] for result in record.results]

        parameters = [step.parameter for step in record.steps if isinstance(step, Input)]
        stacks = sum(is_reduced << index for index, is_reduced in enumerate(self.reduced))
        bound = bind(
            Script(name, record, traits, form), names, parameters, stacks, 0, True, not form.is_step, self.needs_shapes
        )
        self.call: Callable[[list[Any], int, int, bool], Any] = bound.call

    @functools.cached_property
    def detached(self) -> "Procedure":
        return Procedure(self.name, self.record, self.names, self.form._replace(is_detached=True))


procedure_for = functools.lru_cache(maxsize=256)(Procedure)
