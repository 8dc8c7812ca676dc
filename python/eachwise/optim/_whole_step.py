"""What a step does to one parameter, around its rule. It is traced, so all of it becomes one pass over memory."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from .._fuse.precision import round_stochastically, widen
from ._options import Group
from ._rule import State
from ._runs import MOMENT
from ._state import AVERAGE, STEP

_CLIP_GUARD = 1e-6  # as in torch.nn.utils.clip_grad_norm_
_STREAMS_A_STEP = 32  # one for each tensor that a step can store; resumed runs rely on it
_PLACES_APART = 0x9E3779B1  # the golden section of 2^32, which spreads the parameters' counters most evenly


def _gradient(given: dict[str, Any], param: Tensor) -> Tensor:
    """A copy, unscaled and clipped."""
    factor = None
    if "max_grad_norm" in given:
        norm = given["norm"]
        factor = (given["max_grad_norm"].type_as(norm) / (norm + _CLIP_GUARD)).clamp_max(1.0)
    if "grad_scale" in given:
        factor = given["grad_scale"].reciprocal() if factor is None else factor / given["grad_scale"]
    grad: Tensor = given["grad"].type_as(param)
    return grad.clone() if factor is None else grad * factor.type_as(param)


def _store(given: dict[str, Any], values: dict[str, Any]) -> None:
    if "seed" not in given:
        for name, value in values.items():
            given[name].copy_(value)
        return
    place = given["position"] * _PLACES_APART + given["offset"]
    streams = given[STEP].long() * _STREAMS_A_STEP + given["seed"]
    for index, (name, value) in enumerate(values.items()):
        stored = given[name]
        stored.copy_(stored._call(round_stochastically, (value, stored, place, streams + index)))


def whole_step(rule: Callable[[Tensor, Tensor, State, Group], Any], group: Group, given: dict[str, Any]) -> None:
    """`given` has a stand-in for each operand of a batch."""
    param = given["param"]._call(widen, (given["param"],))
    if AVERAGE in given:  # NaN marks one that has not started
        average = given[AVERAGE]
        started = torch.where(average != average, given["param"].type_as(average), average)
    given[STEP].add_(1)
    moments = {name.removeprefix(MOMENT): name for name in given if name.startswith(MOMENT)}
    state = {name: given[operand].type_as(param) for name, operand in moments.items()}
    state[STEP] = given[STEP].type_as(param).clone()

    passed = dict(state)
    if rule(param, _gradient(given, param), state, group) is not None:
        raise TypeError("rule must change the parameter and its state in place, and return None")
    if unknown := state.keys() ^ {STEP, *moments}:
        raise KeyError(f"rule added or removed the state {unknown.pop()!r}: initial_state says what state there is")

    # An entry that the rule has replaced may be the very tensor that another is about to be stored in.
    values = {name: value if value is passed[name] else value.clone() for name, value in state.items()}
    _store(given, {"param": param, **{operand: values[name] for name, operand in moments.items()}})
    if AVERAGE in given:
        average.copy_(started.lerp_(given["param"].type_as(average), (1 - given["ema_decay"]).type_as(average)))
