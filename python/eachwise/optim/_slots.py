"""A parameter's state: its count, and slots that are kept in the parameter's layout and on its device."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .._distributed import is_dtensor, shards_of
from ._options import Group, check_state_dtype

STEP, AVERAGE = "step", "ema"


def place_of(group: int, position: int) -> str:
    return f'param_groups[{group}]["params"][{position}]'


def average_dtype(parameter: Tensor) -> torch.dtype:
    """In 16 bits, an average with a decay near 1 would never move."""
    wide = torch.complex64 if parameter.is_complex() else torch.float32
    return wide if parameter.dtype.itemsize < wide.itemsize else parameter.dtype


def moment_dtype(parameter: Tensor, group: Group, otherwise: torch.dtype) -> torch.dtype:
    return otherwise if parameter.is_complex() else group["state_dtype"] or otherwise


class Slot(NamedTuple):
    """A tensor of state that is shaped as its parameter: a moment of the rule's, or the average."""

    first: float  # NaN for the average, which then starts from the weights that the first step finds
    dtype: torch.dtype


def slots_of(parameter: Tensor, group: Group, initial: Mapping[str, float]) -> dict[str, Slot]:
    slots = {name: Slot(first, moment_dtype(parameter, group, parameter.dtype)) for name, first in initial.items()}
    return slots if group["ema_decay"] is None else slots | {AVERAGE: Slot(math.nan, average_dtype(parameter))}


def placed_like(parameter: Tensor, value: Tensor) -> Tensor:
    if not is_dtensor(parameter):
        return value.detach()
    from .._distributed import dtensor

    return dtensor.placed_like(value.detach(), parameter)  # type: ignore[arg-type]


def _empty_like(parameter: Tensor, dtype: torch.dtype) -> Tensor:
    """Beside the parameter's shard. On a rank that its mesh leaves out, DTensor's own ops give one on the CPU."""
    empty = torch.empty_like(shards_of(parameter), dtype=dtype, requires_grad=False)
    if not is_dtensor(parameter):
        return empty
    from .._distributed import dtensor

    return dtensor.sharded_like(empty, parameter)  # type: ignore[arg-type]


def write(target: Tensor, value: Tensor) -> Tensor:
    """For tensors that are placed alike. A shard's shape means nothing on a rank that the mesh leaves out."""
    if shards_of(value).numel():
        shards_of(target).copy_(shards_of(value))
    return target


def copy_like(parameter: Tensor, value: Tensor, dtype: torch.dtype) -> Tensor:
    return write(_empty_like(parameter, dtype), placed_like(parameter, value))


def has_nan(value: Tensor) -> bool:
    return bool(shards_of(value).isnan().any())


def count_for(parameter: Tensor, steps: float | Tensor) -> Tensor:
    """On the device, so that a step can be skipped or captured."""
    count = torch.empty((), dtype=torch.float32, device=parameter.device)
    return count.copy_(steps.detach().reshape(())) if isinstance(steps, Tensor) else count.fill_(steps)


def fill_for(parameter: Tensor, value: float) -> complex:
    return complex(value, value) if parameter.is_complex() else value


def filled_like(parameter: Tensor, value: float, dtype: torch.dtype) -> Tensor:
    filled = _empty_like(parameter, dtype)
    shards_of(filled).fill_(fill_for(parameter, value))
    return filled


def check_shapes(place: str, parameter: Tensor, state: Any, names: list[str]) -> None:
    """Of those entries that are there."""
    if not isinstance(state, Mapping):
        raise ValueError(f"the state of {place} must be a dict, not {type(state).__name__}")
    for name in names:
        value = state.get(name)
        if value is not None and (not isinstance(value, Tensor) or value.shape != parameter.shape):
            got = f"has shape {tuple(value.shape)}" if isinstance(value, Tensor) else f"is {type(value).__name__}"
            raise ValueError(
                f"the state {name!r} of {place} {got}, but the parameter has shape {tuple(parameter.shape)}"
            )
    steps = state.get(STEP, 0)
    if not (steps.numel() == 1 if isinstance(steps, Tensor) else isinstance(steps, (int, float))):
        raise ValueError(f"the state {STEP!r} of {place} must be one number")


def check_gradient(place: str, parameter: Tensor, gradient: Tensor) -> None:
    if gradient.layout != torch.strided:
        raise RuntimeError(
            f"the gradient of {place} is sparse, which is not supported: use a dense one, or torch.optim.SparseAdam"
        )
    if (gradient.shape, gradient.device) != (parameter.shape, parameter.device):
        raise RuntimeError(
            f"the gradient of {place} has shape {tuple(gradient.shape)} on {gradient.device}, "
            f"but the parameter has shape {tuple(parameter.shape)} on {parameter.device}"
        )


def _fits(parameter: Tensor, value: Tensor) -> bool:
    if value.device != parameter.device:
        return False
    return is_dtensor(parameter) or value.stride() == torch.empty_like(parameter, device="meta").stride()


def can_hold(parameter: Tensor, value: Tensor) -> bool:
    """Whether a step would take it as that parameter's state."""
    same = ("shape", "device_mesh", "placements")
    return all(getattr(parameter, name, None) == getattr(value, name, None) for name in same) and _fits(
        parameter, value
    )


def changes_for(parameter: Tensor, group: Group, initial: Mapping[str, float], state: Group, in_step: bool) -> Group:
    """The entries that are missing or do not fit, as they should be."""
    changes = {}
    steps = state.get(STEP)
    # A rule may start its state at step 1, as SGD's does when it is given momentum.
    if steps is None or (initial and all(state.get(name) is None for name in initial)):
        changes[STEP] = count_for(parameter, int(any(state.get(name) is not None for name in initial)))
    elif not isinstance(steps, Tensor) or steps.dim() or (steps.dtype, steps.device) != (torch.float, parameter.device):
        changes[STEP] = count_for(parameter, steps)
    for name, slot in slots_of(parameter, group, initial).items():
        if (value := state.get(name)) is None:
            starts_now = name == AVERAGE and in_step
            changes[name] = copy_like(parameter, parameter, slot.dtype) if starts_now else filled_like(parameter, *slot)
        elif not _fits(parameter, value):
            changes[name] = copy_like(parameter, value, value.dtype)
    return changes


def complete(parameter: Tensor, group: Group, initial: Mapping[str, float], state: Group) -> None:
    """Adds what is missing, ahead of a step. Weights may yet be loaded, so the average does not start."""
    if any(state.get(name) is None for name in (STEP, *slots_of(parameter, group, initial))):
        with torch.inference_mode(False), torch.no_grad():
            state.update(changes_for(parameter, group, initial, state, in_step=False))


def settle(groups: list[Group], initials: list[Mapping[str, float]], states: dict[Tensor, Any]) -> None:
    """Gives each parameter that has a gradient all of its state. If this raises, it has changed nothing."""
    stepped = []
    for index, (group, initial) in enumerate(zip(groups, initials, strict=True)):
        check_state_dtype(f"param_groups[{index}]: ", group)
        if reserved := {STEP, AVERAGE}.intersection(initial):
            raise ValueError(f"initial_state must not name {reserved.pop()!r}, which the optimizer keeps itself")
        for position, parameter in enumerate(group["params"]):
            if not isinstance(parameter, Tensor):
                raise TypeError(f"{place_of(index, position)} must be a tensor, not {type(parameter).__name__}")
            if parameter.grad is not None:
                check_gradient(place_of(index, position), parameter, parameter.grad)
                check_shapes(place_of(index, position), parameter, states.get(parameter, {}), [*initial, AVERAGE])
                stepped.append((parameter, group, initial))
    if any(parameter.is_cuda for parameter, _, _ in stepped) and torch.cuda.is_current_stream_capturing():
        raise RuntimeError(
            "the optimizer's state cannot be created while a CUDA graph is captured, since each replay would reset it: "
            "take one step before the capture"
        )
    with torch.inference_mode(False), torch.no_grad():
        changes = [changes_for(*each, states.get(each[0], {}), in_step=True) for each in stepped]
    for (parameter, _, _), changed in zip(stepped, changes, strict=True):
        if not isinstance(states.get(parameter), dict):
            states[parameter] = dict(states.get(parameter, {}))
        states[parameter].update(changed)
