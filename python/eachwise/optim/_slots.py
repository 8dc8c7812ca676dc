"""A parameter's state: its count, and slots that are kept in the parameter's layout, on its device or offloaded."""

import math
import numbers
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import torch
from torch import Size, Tensor

from .. import _compat
from .._distributed import is_dtensor, shards_of
from . import _codes, _pinned
from ._codes import CODES, SCALES
from ._masters import HALVES, LOW_BITS, LOW_DTYPES
from ._options import Group

STEP, AVERAGE = "step", "ema"

First = float | Callable[[Tensor], Any]
"""What a moment is filled with; or a function of the parameter that gives that, a tensor, or None for no moment."""

_CONVERTED_AT_ONCE = 2**18  # elements, so that a conversion's temporaries take a few megabytes


def place_of(group: int, position: int) -> str:
    return f'param_groups[{group}]["params"][{position}]'


def average_dtype(parameter: Tensor) -> torch.dtype:
    """In 16 bits, an average with a decay near 1 would never move."""
    wide = torch.complex64 if parameter.is_complex() else torch.float32
    return wide if parameter.dtype.itemsize < wide.itemsize else parameter.dtype


def moment_dtype(parameter: Tensor, group: Group, otherwise: torch.dtype) -> torch.dtype:
    """Of one that is not coded."""
    if parameter.is_complex():
        return otherwise
    return average_dtype(parameter) if group["state_dtype"] is torch.int8 else group["state_dtype"] or otherwise


class Moment(NamedTuple):
    """A tensor that a rule keeps."""

    first: First
    is_signed: bool | None  # None if that is not known
    may_be_coded: bool
    shape: Size | None = None  # if it is known not to be the parameter's


Moments = Mapping[str, Moment]


class Slot(NamedTuple):
    """A tensor of state: a moment, its codes or its scales, the average, or a master weight's low bits."""

    first: First  # NaN for the average, which then starts from the weights that the first step finds
    dtype: torch.dtype
    is_offloaded: bool = False
    shape: Size | None = None  # for scales
    own_shape: Size | None = None  # for a moment that lacks the parameter's


def moments_for(parameter: Tensor, moments: Moments) -> Moments:
    """Those that this parameter has. One that still starts from a function gets a tensor from it."""
    found = {}
    for name, moment in moments.items():
        if not callable(moment.first):
            found[name] = moment
            continue
        with _compat.unobserved(), torch.no_grad():
            given = moment.first(torch.empty(parameter.shape, dtype=average_dtype(parameter), device="meta"))
        if isinstance(given, numbers.Real):
            found[name] = moment._replace(first=float(given))
        elif isinstance(given, Tensor) and (given.shape == parameter.shape or not parameter.is_complex()):
            shape = None if given.shape == parameter.shape else given.shape
            found[name] = moment._replace(may_be_coded=False, shape=shape)
        elif isinstance(given, Tensor):
            raise TypeError(f"the state {name!r} of a complex parameter must have that parameter's shape")
        elif given is not None:
            got = type(given).__name__
            raise TypeError(f"initial_state: the function for {name!r} must give a tensor, a number or None, not {got}")
    return found


def beside(parameter: Tensor, slot: Slot) -> Tensor:
    """What the slot is laid out and sharded as. One number is a plain tensor on every rank."""
    if slot.own_shape is None:
        return parameter
    if not (is_dtensor(parameter) and slot.own_shape):
        blank: Tensor = shards_of(parameter).new_empty(()).expand(slot.own_shape)
        return blank
    from .._distributed import dtensor

    return dtensor.blank_beside(parameter, slot.own_shape)  # type: ignore[arg-type]


def holds(state: Mapping[str, Any], moment: str) -> bool:
    return state.get(moment) is not None or state.get(moment + CODES) is not None


def blocks_of(shape: Size, dtype: torch.dtype, spec: Any) -> Size | None:
    """The shape of a parameter's scales, if its state can be coded. All ranks give the same answer."""
    scales = None if dtype.is_complex else _codes.scales_shape(shape)
    if scales is None or spec is None:
        return scales
    from .._distributed import dtensor

    return scales if dtensor.keeps_blocks_whole(spec, scales) else None


def offloads(parameter: Tensor, group: Group) -> bool:
    return bool(group.get("offload")) and parameter.device.type in _pinned.DEVICES


def slots_of(parameter: Tensor, group: Group, moments: Moments) -> dict[str, Slot]:
    """For the moments that `moments_for` gave."""
    slots, away, scales = {}, offloads(parameter, group), None
    if group["state_dtype"] is torch.int8:
        scales = blocks_of(parameter.shape, parameter.dtype, *_compat.specs_of([parameter]))
    for name, moment in moments.items():
        if moment.shape is not None:
            slots[name] = Slot(moment.first, average_dtype(parameter), own_shape=moment.shape)
            continue
        if scales is None or not moment.may_be_coded:
            slots[name] = Slot(moment.first, moment_dtype(parameter, group, parameter.dtype), away)
            continue
        code, scale = _codes.of_constant(moment.first, moment.is_signed)
        slots[name + CODES] = Slot(code, torch.int8, away)
        # Scales stay on the device: four bytes at a time would take as long to cross the bus as their block.
        slots[name + SCALES] = Slot(scale, torch.float32, False, scales)
    if group["ema_decay"] is not None:
        slots[AVERAGE] = Slot(math.nan, average_dtype(parameter), away)
    if group.get("master_bits") and parameter.dtype in HALVES:
        slots[LOW_BITS] = Slot(0, LOW_DTYPES[group["master_bits"]], away)
    return slots


def placed_like(parameter: Tensor, value: Tensor) -> Tensor:
    if not is_dtensor(parameter):
        return value.detach().full_tensor() if is_dtensor(value) and not value.dim() else value.detach()  # type: ignore[attr-defined]
    from .._distributed import dtensor

    return dtensor.placed_like(value.detach(), parameter)  # type: ignore[arg-type]


def sharded_like(parameter: Any, shard: Tensor, shape: Size | None = None) -> Tensor:
    if not is_dtensor(parameter):
        return shard
    whole = parameter if shape is None else torch.empty(shape, device="meta")
    sharded: Tensor = _compat.dtensor_of(shard, parameter.device_mesh, parameter.placements, whole)
    return sharded


def _empty(parameter: Tensor, slot: Slot) -> Tensor:
    """Beside the parameter's shard. On a rank that its mesh leaves out, DTensor's own ops give one on the CPU."""
    parameter = beside(parameter, slot)
    shard = shards_of(parameter)
    if slot.shape is not None:
        sizes = [own * blocks // whole for own, blocks, whole in zip(shard.shape, slot.shape, parameter.shape)]  # noqa: B905
        return sharded_like(parameter, torch.empty(sizes, dtype=slot.dtype, device=shard.device), slot.shape)
    if not slot.is_offloaded:
        return sharded_like(parameter, torch.empty_like(shard, dtype=slot.dtype, requires_grad=False))
    pair = _pinned.empty(torch.empty_like(shard, dtype=slot.dtype, device="meta"), shard.device)
    return _pinned.register(*(sharded_like(parameter, each) for each in pair))


def write(target: Tensor, value: Tensor) -> Tensor:
    """For tensors that are placed alike. A shard's shape means nothing on a rank that the mesh leaves out."""
    if (source := shards_of(value)).numel():
        shards_of(target if source.is_cpu else _pinned.on_device(target)).copy_(source)
    return target


def copy_like(parameter: Tensor, value: Tensor, slot: Slot) -> Tensor:
    return write(_empty(parameter, slot), placed_like(beside(parameter, slot), _pinned.on_device(value)))


def has_nan(value: Tensor) -> bool:
    return bool(shards_of(value).isnan().any())


def count_for(parameter: Tensor, steps: float | Tensor) -> Tensor:
    """On the device, so that a step can be skipped or captured."""
    count = torch.empty((), dtype=torch.float32, device=parameter.device)
    return count.copy_(steps.detach().reshape(())) if isinstance(steps, Tensor) else count.fill_(steps)


def fill_for(parameter: Tensor, value: float) -> complex:
    return complex(value, value) if parameter.is_complex() else value


def filled_like(parameter: Tensor, slot: Slot) -> Tensor:
    if callable(slot.first):
        return copy_like(parameter, slot.first(parameter.detach().to(average_dtype(parameter), copy=True)), slot)
    filled = _empty(parameter, slot)
    shards_of(_pinned.on_device(filled)).fill_(fill_for(parameter, slot.first))
    return filled


def fits(parameter: Tensor, value: Tensor, slot: Slot) -> bool:
    """Whether it is where the slot should be, and laid out as that. Its shape and dtype are checked elsewhere."""
    if (_pinned.alias_of(value) is not None) != slot.is_offloaded:
        return False
    if _pinned.on_device(value).device != parameter.device:
        return False
    if slot.shape is not None or slot.own_shape is not None:
        return value.is_contiguous()
    return is_dtensor(parameter) or value.stride() == torch.empty_like(parameter, device="meta").stride()


def can_hold(parameter: Tensor, value: Any, slot: Slot) -> bool:
    """Whether a step would take it as that slot."""
    parameter = beside(parameter, slot)
    return (
        isinstance(value, Tensor)
        and (value.dtype, value.shape) == (slot.dtype, parameter.shape if slot.shape is None else slot.shape)
        and all(getattr(parameter, name, None) == getattr(value, name, None) for name in ("device_mesh", "placements"))
        and fits(parameter, value, slot)
    )


def _pieces(*tensors: Tensor) -> Iterator[tuple[Tensor, ...]]:
    """Of a moment's values, codes and scales: a few rows of their shards at a time."""
    shards = [shards_of(_pinned.on_device(each)) for each in tensors]
    if not shards[0].numel():
        return iter(())
    if shards[0].dim() == 1:
        shards = [each.unflatten(0, (len(shards[2]), -1)) for each in shards]
    rows = max(_CONVERTED_AT_ONCE // shards[0][0].numel(), 1)
    return zip(*(each.split(rows) for each in shards), strict=True)


def decoded(parameter: Tensor, codes: Tensor, scales: Tensor, slot: Slot) -> Tensor:
    """Beside the codes if they are whole and the parameter is not, since its shards may cut their blocks."""
    is_whole = is_dtensor(parameter) and not is_dtensor(codes)
    values = torch.empty_like(codes, dtype=slot.dtype) if is_whole else _empty(parameter, slot)
    for target, some_codes, some_scales in _pieces(values, codes, scales):
        target.copy_(_codes.decode(some_codes.to(target.device), some_scales.to(target.device)))
    return copy_like(parameter, values, slot) if is_whole else values


def _encoded(parameter: Tensor, values: Tensor, is_signed: bool | None, slots: list[Slot]) -> list[Tensor]:
    made = [_empty(parameter, slot) for slot in slots]
    for given, codes, scales in _pieces(placed_like(parameter, _pinned.on_device(values)), *made):
        found = _codes.encode(given.to(codes.device), scales, is_signed)
        codes.copy_(found[0])
        scales.copy_(found[1])
    return made


def conversions(parameter: Tensor, state: Group, moments: Moments, slots: dict[str, Slot]) -> Group:
    """New entries for those that have another form than their slots, and None for each entry that they replace."""
    changes: Group = {}
    for name, moment in moments.items():
        pair = [name + CODES, name + SCALES]
        if name in slots and state.get(pair[0]) is not None:
            changes[name] = decoded(parameter, state[pair[0]], state[pair[1]], slots[name])
            changes |= dict.fromkeys(pair)
        elif name not in slots and state.get(name) is not None:
            made = _encoded(parameter, state[name], moment.is_signed, [slots[each] for each in pair])
            changes |= {**dict(zip(pair, made, strict=True)), name: None}
    low, slot = state.get(LOW_BITS), slots.get(LOW_BITS)
    if low is not None and slot is not None and low.dtype != slot.dtype:
        low, more = shards_of(placed_like(parameter, _pinned.on_device(low))), HALVES[parameter.dtype][0] - 8
        low = low.short() << more if slot.dtype is torch.int16 else low >> more
        changes[LOW_BITS] = write(_empty(parameter, slot), low)
    return changes
