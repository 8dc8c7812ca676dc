"""Finds the dtypes of a record's steps, by having PyTorch run each on small samples.

That gives a step's dtype, its errors, and whether it returns its own argument, with no copy of PyTorch's rules here.
"""

import functools
import warnings
from collections.abc import Container, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .. import _compat
from .record import AUTOCAST, NUMBER_DTYPES, Fixed, Input, Operation, Record, Variable, needs_shapes, reduces_whole
from .table import rows, trait

Kind = Any
"""A tensor as (dtype, whether it has dimensions); a number as a `Fixed` like it; an option as it is; and a list of
integers as `...`."""

_FLOAT8 = (torch.float8_e4m3fn, torch.float8_e5m2)
# These take no 0-d tensors, which the engine checks. Each has the integers that suit the samples.
_OF_VECTORS = {"cat": (0,), "dot": (), "layer_norm": (2,), "rms_norm": (2,)}


class Outcome(NamedTuple):
    kind: tuple[torch.dtype, bool]
    common: torch.dtype  # what the arguments are converted to
    is_alias: bool  # of its first argument


class TypedStep(NamedTuple):
    """As `step` in src/graph/record.hpp. An argument is a variable, a (number, dtype), or None."""

    row: int
    arguments: list[Any]
    common: torch.dtype
    result: torch.dtype
    is_zero_dim: bool
    target: int
    in_place: bool


class Unsupported(Exception):
    """The engine lacks something here, so the item goes to PyTorch."""


def _sample(kind: Kind) -> Any:
    if type(kind) is tuple:
        return torch.ones([2] if kind[1] else [], dtype=kind[0], device="cpu")
    return kind.value if type(kind) is Fixed else kind


def _promoted(step: Operation, samples: Mapping[int, Any]) -> torch.dtype:
    deciding = [
        samples[arg] if isinstance(arg, int) else arg.value
        for parameter, arg in zip(step.entry.row.parameters, step.by_parameter(), strict=True)
        if type(arg) in (int, Fixed) and not parameter.traits & trait.is_unpromoted
    ]
    joined: Tensor = functools.reduce(
        lambda a, b: _sample((torch.result_type(a, b), a.dim() > 0 or getattr(b, "ndim", 0) > 0)),
        sorted(deciding, key=lambda each: not isinstance(each, Tensor)),
    )
    return joined.dtype


@functools.lru_cache(maxsize=1024)
def _try(step: Operation, kinds: tuple[Kind, ...], default_dtype: torch.dtype) -> Outcome:
    """The step's variables count from 0, in the order of `kinds`."""
    with _compat.unobserved(), warnings.catch_warnings(action="ignore"):
        integers = _OF_VECTORS.get(step.entry.row.name, 0)
        if integers != 0:
            kinds = tuple((kind[0], True) if type(kind) is tuple else kind for kind in kinds)
        samples = {at: integers if kind is ... else _sample(kind) for at, kind in enumerate(kinds)}
        result = step.run(samples, lambda _: True)
        if step.entry.in_place or step.entry.row.traits & trait.compares:
            common = _promoted(step, samples)
        else:
            without_out = step._replace(keywords=tuple(each for each in step.keywords if each[0] != "out"))
            common = (result if without_out == step else without_out.run(samples, lambda _: True)).dtype
    is_alias = step.entry.row.name == "detach" or (bool(step.args) and step.args[0] == 0 and result is samples[0])
    return Outcome((result.dtype, result.dim() > 0), common, is_alias)


def outcome_of(step: Operation, kinds: Sequence[Kind], on_gpu: bool) -> Outcome:
    """`kinds` has one for each earlier variable. Raises what PyTorch would.

    Whether the result of a step with shapes has dimensions is left to the caller.
    """
    if step.entry.row.traits & trait.aliases:
        dtype, has_dimensions = kinds[step.args[0]]
        dtype = step.args[1] if step.entry.row.name == "view_dtype" else dtype
        return Outcome((dtype, has_dimensions), dtype, False)
    if step.entry.row.traits & trait.differentiates:
        dtypes, tensors = dict(step.keywords), [kinds[each] for each in step.variables() if type(kinds[each]) is tuple]
        return Outcome((dtypes["result"], any(each[1] for each in tensors)), dtypes["common"], False)
    if step.entry.row.traits & trait.stands_alone:
        return Outcome(kinds[0], kinds[0][0], False)
    numbered: dict[Variable, int] = {}

    def numbered_anew(arg: Any) -> Any:
        return numbered.setdefault(arg, len(numbered)) if type(arg) is int else arg

    args = tuple(map(numbered_anew, step.args))
    keywords = tuple([(key, numbered_anew(arg)) for key, arg in step.keywords])
    alone = Operation(step.entry, args, keywords, step.mode & AUTOCAST if on_gpu else 0)
    return _try(alone, tuple(map(kinds.__getitem__, numbered)), torch.get_default_dtype())


def _typed_argument(arg: Any, words: list[str], positions: Sequence[int]) -> Any:
    if type(arg) is int:
        return positions[arg]
    if arg in words:
        return words.index(arg), torch.int64
    if type(arg) is not Fixed:
        return None
    if arg.kind is complex or (arg.kind is int and float(arg.value) != arg.value):
        raise Unsupported
    return float(arg.value), NUMBER_DTYPES[arg.kind]


def typed_steps(
    record: Record, inputs: Sequence[Kind], on_gpu: bool, known: Mapping[Variable, int], zero_dims: Container[int]
) -> tuple[list[TypedStep], list[int]]:
    """The steps and the results, with one variable for all aliases. `known` has the inputs that replace some steps,
    and `zero_dims` the positions of those with shapes that give a 0-d tensor."""
    typed: list[TypedStep] = []
    kinds: list[Kind] = []
    positions: list[int] = []  # of the record's variables among the engine's
    slots, new = iter(range(len(inputs))), len(inputs)
    for variable, step in enumerate(record.steps):
        if isinstance(step, Input):
            positions.append(next(slots))
            kinds.append(inputs[positions[-1]])
            continue
        row, written = step.entry.row, step.target()
        if not row.traits & trait.moves and any(
            type(kinds[each]) is tuple and kinds[each][0] in _FLOAT8 for each in step.variables()
        ):
            raise Unsupported
        kind, common, is_alias = outcome_of(step, kinds, on_gpu)
        if needs_shapes(step) and not reduces_whole(step):
            kind = kind[0], inputs[known[variable]][1] if variable in known else len(typed) not in zero_dims
        given = zip(step.by_parameter(), row.parameters, strict=True)
        arguments = [_typed_argument(arg, parameter.words, positions) for arg, parameter in given]
        if variable in known:
            row, arguments = rows()["clone"], [known[variable]]
        target = positions[written] if written is not None else positions[step.args[0]] if is_alias else new
        new += target == new
        typed.append(TypedStep(row.index, arguments, common, kind[0], not kind[1], target, written is not None))
        positions.append(target)
        kinds.append(kind)
    return typed, [positions[result] for result in record.results]
