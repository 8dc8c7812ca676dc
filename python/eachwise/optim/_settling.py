"""Creates the state that is missing, and repairs what does not fit its slots."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from .._distributed import shards_of
from . import _masters, _pinned
from ._codes import CODES, SCALES, scales_shape
from ._masters import LOW_BITS, LOW_DTYPES
from ._options import Group, check_storage
from ._slots import (
    AVERAGE,
    STEP,
    Moments,
    average_dtype,
    conversions,
    copy_like,
    count_for,
    filled_like,
    fits,
    holds,
    moments_for,
    place_of,
    placed_like,
    sharded_like,
    slots_of,
)


def check_shapes(place: str, parameter: Tensor, state: Any, moments: Moments) -> None:
    """Of those entries that are there; and the dtypes of those that are not floating-point numbers alone."""
    if not isinstance(state, Mapping):
        raise ValueError(f"the state of {place} must be a dict, not {type(state).__name__}")

    def check(name: str, shape: Any, *dtypes: torch.dtype) -> None:
        value = state.get(name)
        if value is not None and (not isinstance(value, Tensor) or value.shape != shape):
            got = f"has shape {tuple(value.shape)}" if isinstance(value, Tensor) else f"is {type(value).__name__}"
            blocks = "" if shape == parameter.shape else f", which takes {shape and tuple(shape)}"
            raise ValueError(
                f"the state {name!r} of {place} {got}, but the parameter has shape {tuple(parameter.shape)}{blocks}"
            )
        if value is not None and dtypes and value.dtype not in dtypes:
            raise ValueError(f"the state {name!r} of {place} is {value.dtype}, but must be {dtypes[0]}")

    for name, moment in moments.items():
        check(name, parameter.shape if moment.shape is None else moment.shape)
        check(name + CODES, parameter.shape, torch.int8)
        check(name + SCALES, scales_shape(parameter.shape), torch.float32)
        for there, missing in ((name + CODES, name + SCALES), (name + SCALES, name + CODES)):
            if state.get(there) is not None and state.get(missing) is None:
                raise ValueError(f"the state of {place} has {there!r}, but no {missing!r}")
    check(AVERAGE, parameter.shape)
    check(LOW_BITS, parameter.shape, *LOW_DTYPES.values())
    steps = state.get(STEP, 0)
    if not (steps.numel() == 1 if isinstance(steps, Tensor) else isinstance(steps, (int, float))):
        raise ValueError(f"the state {STEP!r} of {place} must be one number")


def _check_gradient(place: str, parameter: Tensor, gradient: Tensor) -> None:
    if gradient.layout != torch.strided:
        raise RuntimeError(
            f"the gradient of {place} is sparse, which is not supported: use a dense one, or torch.optim.SparseAdam"
        )
    if (gradient.shape, gradient.device) != (parameter.shape, parameter.device):
        raise RuntimeError(
            f"the gradient of {place} has shape {tuple(gradient.shape)} on {gradient.device}, "
            f"but the parameter has shape {tuple(parameter.shape)} on {parameter.device}"
        )


def master_of(parameter: Tensor, group: Group, state: Group) -> Tensor:
    """A new tensor, in float32 or wider."""
    low = state.get(LOW_BITS) if group.get("master_bits") and parameter.dtype in _masters.HALVES else None
    if low is None or not shards_of(parameter).numel():
        return sharded_like(parameter, shards_of(parameter).detach().to(average_dtype(parameter), copy=True))
    shard, low = shards_of(parameter).detach(), shards_of(placed_like(parameter, _pinned.on_device(low)))
    return sharded_like(parameter, _masters.join(shard, low.to(shard.device), shard.dtype, low.dtype))


def changes_for(parameter: Tensor, group: Group, moments: Moments, state: Group, in_step: bool) -> Group:
    """The entries that are missing or do not fit, as they should be; and None for those that are to go."""
    slots = slots_of(parameter, group, moments)
    changes = conversions(parameter, state, moments, slots)
    steps, has_moments = state.get(STEP), any(holds(state, name) for name in moments)
    # A rule may start its state at step 1, as SGD's does when it is given momentum.
    if steps is None or (moments and not has_moments):
        changes[STEP] = count_for(parameter, int(has_moments))
    elif not isinstance(steps, Tensor) or steps.dim() or (steps.dtype, steps.device) != (torch.float, parameter.device):
        changes[STEP] = count_for(parameter, steps)
    for name, slot in slots.items():
        if name in changes:
            continue
        if (value := state.get(name)) is None and name == AVERAGE and in_step:
            first = master_of(parameter, group, state) if LOW_BITS in state else parameter
            changes[name] = copy_like(parameter, first, slot)
        elif value is None:
            changes[name] = filled_like(parameter, slot)
        elif not fits(parameter, value, slot):
            changes[name] = copy_like(parameter, value, slot._replace(dtype=value.dtype))
    return changes


def repair(wanted: list[tuple[Tensor, Group, Moments]], states: dict[Tensor, Any], in_step: bool) -> None:
    """Outside a step, weights may yet be loaded, so the average does not start. If this raises, nothing has changed."""
    with torch.inference_mode(False), torch.no_grad():
        changes = [changes_for(*each, states.get(each[0], {}), in_step) for each in wanted]
    for (parameter, _, _), changed in zip(wanted, changes, strict=True):
        if not isinstance(states.get(parameter), dict):
            states[parameter] = dict(states.get(parameter, {}))
        states[parameter].update(changed)
        for name in [name for name, value in changed.items() if value is None]:
            del states[parameter][name]


def settle(groups: list[Group], all_moments: list[Moments], states: dict[Tensor, Any]) -> None:
    """Gives each parameter that has a gradient all of its state. If this raises, it has changed nothing."""
    stepped = []
    for index, (group, moments) in enumerate(zip(groups, all_moments, strict=True)):
        check_storage(f"param_groups[{index}]: ", group)
        if reserved := {STEP, AVERAGE}.intersection(moments):
            raise ValueError(f"initial_state must not name {reserved.pop()!r}, which the optimizer keeps itself")
        for position, parameter in enumerate(group["params"]):
            if not isinstance(parameter, Tensor):
                raise TypeError(f"{place_of(index, position)} must be a tensor, not {type(parameter).__name__}")
            if parameter.grad is not None:
                _check_gradient(place_of(index, position), parameter, parameter.grad)
                own = moments_for(parameter, moments)
                check_shapes(place_of(index, position), parameter, states.get(parameter, {}), own)
                stepped.append((parameter, group, own))
    if any(parameter.is_cuda for parameter, _, _ in stepped) and torch.cuda.is_current_stream_capturing():
        raise RuntimeError(
            "the optimizer's state cannot be created while a CUDA graph is captured, since each replay would reset it: "
            "take one step before the capture"
        )
    repair(stepped, states, in_step=True)
