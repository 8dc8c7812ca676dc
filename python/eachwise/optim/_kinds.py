"""Where a group's parameters differ in their slots, they go by kind.

That is so with 8-bit state, master weights, offload, and state that a function starts.
"""

import functools
import itertools
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .. import _binding, _compat
from .._distributed import dtensor_class
from . import _pinned
from ._codes import CODES, SCALES, scales_shape
from ._masters import HALVES, LOW_BITS, LOW_DTYPES
from ._options import Group
from ._slots import AVERAGE, STEP, Moments, blocks_of, moments_for

_LONGEST_REGULAR_BLOCK = 4096
_PLAIN = frozenset([Tensor, torch.nn.Parameter])


class Kind(NamedTuple):
    is_coded: bool = False
    is_regular: bool = False  # its blocks are short runs of memory. Others take more passes, and would hold it up
    is_coded_bfloat16: bool = False
    master: tuple[torch.dtype, torch.dtype] | None = None  # the dtypes of the parameter and of its low bits
    is_offloaded: bool = False
    moments: tuple[tuple[str, bool], ...] = ()  # those that have the parameter's shape, and whether each is coded
    own_shapes: tuple[str, ...] = ()  # the others


@functools.lru_cache(maxsize=256)
def _known(*question: Any) -> list[Any]:
    """Room for its answer. Asking each tensor for its shape in Python would take as long as the step on the GPU."""
    return []


def _kind(param: Tensor, spec: Any, moments: Moments, in_8_bits: bool, bits: int | None, away: Sequence[str]) -> Kind:
    moments = moments_for(param, moments)
    may_be_coded = in_8_bits and any(each.may_be_coded for each in moments.values())
    scales = blocks_of(param.shape, param.dtype, spec) if may_be_coded else None
    return Kind(
        scales is not None,
        scales is not None and param.is_contiguous() and param.numel() <= _LONGEST_REGULAR_BLOCK * scales.numel(),
        scales is not None and param.dtype == torch.bfloat16,
        (param.dtype, LOW_DTYPES[bits]) if bits and param.dtype in HALVES else None,
        param.device.type in away,
        tuple((name, scales is not None and each.may_be_coded) for name, each in moments.items() if each.shape is None),
        tuple(name for name, each in moments.items() if each.shape is not None),
    )


def kinds_of(
    groups: list[Sequence[Tensor]], group: Group, moments: Moments, asker: Any
) -> list[tuple[Kind, list[bytes]]] | None:
    """Each kind, with a byte for each parameter of each group that says whether it is of it; None if one is no tensor.

    `asker` tells apart the functions that the moments start from.
    """
    away = _pinned.DEVICES if group.get("offload") else ()
    options = group["state_dtype"] is torch.int8, group.get("master_bits"), away
    are_plain = not dtensor_class() or _PLAIN.issuperset(map(type, itertools.chain(*groups)))
    specs = () if are_plain else [tuple(_compat.specs_of(params)) for params in groups]
    try:
        forms = list(map(_binding.load().forms_of, groups))
    except TypeError:
        return None
    if not (
        known := _known(options, asker, *moments, *(each.may_be_coded for each in moments.values()), *forms, *specs)
    ):
        kinds = [
            [_kind(param, spec, moments, *options) for param, spec in zip(each, _compat.specs_of(each), strict=True)]
            for each in groups
        ]
        # Coded ones go first: all later batches are checked before they run, which takes longer for those.
        distinct = sorted(dict.fromkeys(itertools.chain(*kinds)), key=operator.itemgetter(0, 1), reverse=True)
        known.append([(kind, [bytes(map(kind.__eq__, each)) for each in kinds]) for kind in distinct])
    found: list[tuple[Kind, list[bytes]]] = known[0]
    return found


def _dtype_of(kind: Kind, name: str) -> torch.dtype | None:
    """None if the slot takes any."""
    if kind.master and name == LOW_BITS:
        return kind.master[1]
    return torch.int8 if name.endswith(CODES) else torch.float32 if name.endswith(SCALES) else None


@functools.lru_cache(maxsize=256)
def names_of(kind: Kind, has_average: bool) -> tuple[tuple[str, ...], tuple[torch.dtype | None, ...]]:
    """Its state's; and the dtypes of the first few, which the binding checks against the parameter."""
    names = [STEP, *(name + CODES if is_coded else name for name, is_coded in kind.moments)]
    names += [AVERAGE] * has_average + [LOW_BITS] * (kind.master is not None)
    dtypes = tuple(_dtype_of(kind, name) for name in (names[:1] if kind.is_offloaded else names))
    return (*names, *(name + SCALES for name, is_coded in kind.moments if is_coded), *kind.own_shapes), dtypes


def _fits(kind: Kind, moments: Moments, param: Tensor, name: str, value: Tensor) -> bool:
    shape = scales_shape(param.shape) if name.endswith(SCALES) else param.shape
    shape = moments_for(param, {name: moments[name]})[name].shape if name in kind.own_shapes else shape
    return (value.shape, value.device) == (shape, param.device) and _dtype_of(kind, name) in (None, value.dtype)


def as_operands(
    kind: Kind, params: Sequence[Tensor], state: dict[str, Any], moments: Moments, asker: Any
) -> list[Any] | None:
    """Takes a column for each name that the binding has not checked. None if one does not fit its slot."""
    if not state:
        return []
    if kind.is_offloaded:
        state = {
            name: each if name.endswith(SCALES) or name in kind.own_shapes else tuple(map(_pinned.alias_of, each))
            for name, each in state.items()
        }
    try:
        known = _known(kind, asker, *state, *map(_binding.load().forms_of, (params, *state.values())))
    except TypeError:  # one has no alias
        return None
    if not known:
        items = ((name, *each) for name, column in state.items() for each in zip(params, column, strict=True))
        known.append(all(_fits(kind, moments, param, name, value) for name, param, value in items))
    return list(state.values()) if known[0] else None
