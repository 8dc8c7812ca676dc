"""With 8-bit state, master weights or offload, a group's parameters differ in their slots, and go by kind."""

import functools
import itertools
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Size, Tensor

from .. import _compat
from .._distributed import dtensor_class
from . import _pinned
from ._codes import CODES, SCALES, scales_shape
from ._masters import HALVES, LOW_BITS, LOW_DTYPES
from ._options import Group
from ._slots import AVERAGE, STEP, Moments, blocks_of

_FORM, _DTYPE = operator.attrgetter("shape", "dtype", "device"), operator.attrgetter("dtype")
_PLACE = operator.attrgetter("shape", "device")
_LONGEST_REGULAR_BLOCK = 4096


class Kind(NamedTuple):
    is_coded: bool = False
    is_regular: bool = False  # its blocks are short runs of memory. Others take more passes, and would hold it up
    master: tuple[torch.dtype, torch.dtype] | None = None  # the dtypes of the parameter and of its low bits
    is_offloaded: bool = False


@functools.lru_cache(maxsize=4096)
def _kind(options: tuple[Any, ...], form: tuple[Size, torch.dtype, torch.device], is_dense: bool, spec: Any) -> Kind:
    (is_coded, master_bits, offloaded_devices), (shape, dtype, device) = options, form
    scales = blocks_of(shape, dtype, spec) if is_coded else None
    return Kind(
        scales is not None,
        scales is not None and is_dense and shape.numel() <= _LONGEST_REGULAR_BLOCK * scales.numel(),
        (dtype, LOW_DTYPES[master_bits]) if master_bits and dtype in HALVES else None,
        device.type in offloaded_devices,
    )


def kinds_of(params: Sequence[Tensor], group: Group, moments: Moments) -> list[Kind]:
    is_coded = group["state_dtype"] is torch.int8 and any(each.may_be_coded for each in moments.values())
    options = is_coded, group.get("master_bits"), _pinned.DEVICES if group.get("offload") else ()
    specs = _compat.specs_of(params) if dtensor_class() else itertools.repeat(None)
    return list(map(_kind, itertools.repeat(options), map(_FORM, params), map(Tensor.is_contiguous, params), specs))


def names_of(kind: Kind, moments: Moments, has_average: bool) -> tuple[tuple[str, ...], int]:
    """Its state's, and how many of them come before the scales."""
    coded = [name for name, each in moments.items() if kind.is_coded and each.may_be_coded]
    names = [STEP, *(name + CODES if name in coded else name for name in moments)]
    names += [AVERAGE] * has_average + [LOW_BITS] * (kind.master is not None)
    return (*names, *(name + SCALES for name in coded)), len(names)


@functools.lru_cache(maxsize=4096)
def _form_of_scales(place: tuple[Size, torch.device]) -> tuple[Any, ...]:
    return scales_shape(place[0]), torch.float32, place[1]


def as_operands(kind: Kind, params: Sequence[Tensor], state: dict[str, Any]) -> list[Any] | None:
    """Takes a column for each name but the count. None if one does not fit in a way that the binding cannot tell."""
    places = list(map(_PLACE, params)) if kind.is_coded or kind.is_offloaded else []
    scales = list(map(_form_of_scales, places)) if kind.is_coded else []
    columns = []
    for name, column in state.items():
        if name.endswith(SCALES):
            if list(map(_FORM, column)) != scales:
                return None
        elif kind.is_offloaded:
            column = tuple(map(_pinned.alias_of, column))
            if any(each is None for each in column) or list(map(_PLACE, column)) != places:
                return None
        dtype = torch.int8 if name.endswith(CODES) else kind.master[1] if kind.master and name == LOW_BITS else None
        if dtype is not None and set(map(_DTYPE, column)) != {dtype}:
            return None
        columns.append(column)
    return columns
