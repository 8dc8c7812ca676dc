"""The options of a group, and the values that they may have."""

import itertools
import math
import numbers
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NoReturn, TypedDict

import torch
from torch import Tensor

from .._trace.refusal import refuse
from .._trace.stand_in import StandIn

Group = dict[str, Any]

RULE_KEY = "eachwise_rule"


class Features(TypedDict, total=False):
    """What every optimizer takes, beside its rule's own options."""

    max_grad_norm: float | Tensor | None
    skip_nonfinite: bool
    ema_decay: float | Tensor | None
    stochastic_rounding: bool
    rounding_seed: int
    state_dtype: torch.dtype | None
    master_bits: int | None
    offload: bool


class FeaturesAndFused(Features, total=False):
    """For a class whose groups have no `fused`. A new key in them would stop older distributed checkpoints."""

    fused: bool | None


_AT_LEAST_0 = ("a finite number of at least 0", lambda x: 0 <= x < math.inf)
_RANGES: dict[str, tuple[str, Callable[[float], bool]]] = {
    "lr": (_AT_LEAST_0[0], lambda x: -1e-12 <= x < math.inf),  # a schedule that ends at 0 may round to just below it
    **dict.fromkeys("eps weight_decay momentum alpha lr_decay initial_accumulator_value".split(), _AT_LEAST_0),
    **dict.fromkeys("adamw_lr_ratio adamw_eps adamw_weight_decay".split(), _AT_LEAST_0),
    **dict.fromkeys(["dampening", "ns_coefficients"], ("a finite number", math.isfinite)),
    **dict.fromkeys(["betas", "adamw_betas"], ("at least 0 and below 1", lambda x: 0 <= x < 1)),
    "beta2_decay": ("a finite number of at most 0", lambda x: -math.inf < x <= 0),
    "d": ("at least 1", lambda x: x >= 1),
    "": ("a number", lambda _: True),  # for the options of a user's rule
    "max_grad_norm": ("above 0, or None", lambda x: x > 0),
    "ema_decay": ("from 0 to 1, or None", lambda x: 0 <= x <= 1),
}


def check_number(place: str, name: str, value: Any, index: str = "", is_known: bool = True) -> None:
    """`place` names the group, and is empty for a constructor's argument."""
    expected, holds = _RANGES[name if is_known else ""]
    is_number = value.numel() == 1 if isinstance(value, Tensor) else isinstance(value, numbers.Real)
    if not is_number or isinstance(value, bool):
        got = f"a tensor of shape {tuple(value.shape)}" if isinstance(value, Tensor) else repr(value)
        raise ValueError(f"{place}{name}{index} must be a number or a tensor with one element, not {got}")
    if not holds(float(value.detach() if isinstance(value, Tensor) else value)):
        raise ValueError(f"{place}{name}{index} must be {expected}, not {value}")


def check_numbers(place: str, group: Mapping[str, Any], names: Iterable[str]) -> None:
    for name in names:
        if not name.endswith("betas"):
            check_number(place, name, group[name])
            continue
        if not hasattr(group[name], "__len__") or len(group[name]) != 2:
            raise ValueError(f"{place}{name} must be a pair of numbers, not {group[name]!r}")
        for position, beta in enumerate(group[name]):
            check_number(place, name, beta, f"[{position}]")


def check_storage(place: str, group: Mapping[str, Any]) -> None:
    """A group has `master_bits` and `offload` only if it is compact: new keys stop older distributed checkpoints."""
    if (dtype := group["state_dtype"]) not in (None, torch.float32, torch.bfloat16, torch.int8):
        raise ValueError(f"{place}state_dtype must be torch.float32, torch.bfloat16, torch.int8 or None, not {dtype!r}")
    if (bits := group.get("master_bits")) is not None and not (isinstance(bits, numbers.Integral) and bits in (24, 32)):
        raise ValueError(f"{place}master_bits must be 24, 32 or None, not {bits!r}")
    if group.get("offload", False) not in (True, False):
        raise ValueError(f"{place}offload must be True or False, not {group['offload']!r}")


def is_compact(group: Mapping[str, Any]) -> bool:
    """Whether it has 8-bit state, master weights or offload."""
    return group["state_dtype"] is torch.int8 or group.get("master_bits") is not None or bool(group.get("offload"))


def check_features(place: str, group: Mapping[str, Any]) -> None:
    check_numbers(place, group, [name for name in ("lr", "max_grad_norm", "ema_decay") if group.get(name) is not None])
    for name in ("skip_nonfinite", "stochastic_rounding"):
        if group[name] not in (True, False):
            raise ValueError(f"{place}{name} must be True or False, not {group[name]!r}")
    if not isinstance(group["rounding_seed"], numbers.Integral):
        raise ValueError(f"{place}rounding_seed must be an int, not {group['rounding_seed']!r}")
    check_storage(place, group)
    if group.get("differentiable"):
        raise ValueError(f"{place}differentiable=True is not supported: use the class of that name in torch.optim")


def as_operand(value: Any) -> float | Tensor:
    if not isinstance(value, Tensor):
        return float(value)
    return value.reshape(()) if value.dim() else value


def checked_operand(index: int, name: str, value: Any, is_known: bool = True) -> float | Tensor:
    """For an option that may have been set since the last step. Reading a tensor's value would synchronize."""
    if type(value) in (float, int) and (not is_known or _RANGES[name][1](value)):
        return float(value)
    if type(value) is StandIn:  # from the pure rule that calls this one
        return value
    if not (isinstance(value, Tensor) and value.numel() == 1):
        check_number(f"param_groups[{index}]: ", name, value, is_known=is_known)
    return as_operand(value)


def feature_operands(index: int, group: Group) -> dict[str, Any]:
    """The numbers that a step needs for the features that are on. Those may be set anew before any step."""
    operands: dict[str, Any] = {}
    limit, decay = group["max_grad_norm"], group["ema_decay"]
    if type(limit) is float and 0.0 < limit < math.inf:
        operands["max_grad_norm"] = limit
    elif limit is not None and (isinstance(limit, Tensor) or limit != math.inf):  # an infinite one only measures
        operands["max_grad_norm"] = checked_operand(index, "max_grad_norm", limit)
    if decay is not None:
        is_usual = type(decay) is float and 0.0 <= decay <= 1.0
        operands["ema_decay"] = decay if is_usual else checked_operand(index, "ema_decay", decay)
    if group["stochastic_rounding"] or group["state_dtype"] is torch.int8:
        # Neighbouring seeds must not give the streams of neighbouring steps.
        operands["seed"] = (int(group["rounding_seed"]) * 0x9E3779B97F4A7C15 >> 32) & 0xFFFFFFFF
    return operands


class _Options(dict[str, Any]):
    """What a pure rule gets in place of its group."""

    named: tuple[str, ...] = ()

    def __contains__(self, name: Any) -> bool:
        if name not in self.named:
            refuse(f"the option {name!r} in a pure rule", "name it among the `numbers` or the `switches` of `pure`")
        return super().__contains__(name)

    def __missing__(self, name: str) -> NoReturn:
        self.__contains__(name)
        raise KeyError(name)

    def get(self, name: str, otherwise: Any = None) -> Any:
        return self[name] if name in self else otherwise  # noqa: SIM401

    def __setitem__(self, name: str, _: Any) -> NoReturn:
        refuse(f"setting the option {name!r} in a pure rule", "keep that value in the state")


def _frozen(value: Any) -> Any:
    return tuple(map(_frozen, value)) if isinstance(value, (list, tuple)) else value


class Reads:
    """All the options that a pure rule reads."""

    def __init__(self, numbers: tuple[str, ...], switches: tuple[str, ...]) -> None:
        self.numbers, self.switches = numbers, switches
        # Each with its operand's name, whether all from 0 to 1 is in its range, and the operands' names for a pair.
        self._operands = [
            (name, f"group.{name}", name not in ("beta2_decay", "d"), (f"group.{name}[0]", f"group.{name}[1]"))
            for name in numbers
        ]

    def switches_of(self, index: int, group: Group) -> tuple[Any, ...]:
        values = tuple(map(group.get, self.switches, itertools.repeat(...)))
        try:
            hash(values)
        except TypeError:
            values = _frozen(values)
            for name, value in zip(self.switches, values, strict=True):
                if value.__hash__ is None:
                    problem = f"{name} is a switch of a pure rule, so it cannot be {type(value).__name__}"
                    raise TypeError(f"param_groups[{index}]: {problem}") from None
        return values

    def add_operands(self, index: int, group: Group, operands: dict[str, Any]) -> None:
        """One for each number. A tuple or a list may hold several, and None is no operand."""
        for name, operand, takes_fractions, pair in self._operands:
            value = group[name]
            if type(value) is float and 0.0 <= value < 1.0 and takes_fractions:
                operands[operand] = value
                continue
            if type(value) is tuple and len(value) == 2 and takes_fractions:
                first, second = value
                if type(first) is type(second) is float and 0.0 <= first < 1.0 and 0.0 <= second < 1.0:
                    operands[pair[0]], operands[pair[1]] = value
                    continue
            is_known = name in _RANGES and (name == "lr" or (type(group) is dict and RULE_KEY in group))
            if isinstance(value, (tuple, list)) or (is_known and name.endswith("betas")):
                for position, each in enumerate(value):
                    if each is not None:
                        operands[f"{operand}[{position}]"] = checked_operand(index, name, each, is_known)
            elif value is not None or (is_known and name != "adamw_weight_decay"):
                operands[operand] = checked_operand(index, name, value, is_known)

    def options(self, group: Group, operands: Mapping[str, Any]) -> Group:
        found = {name: _frozen(group[name]) for name in self.switches if name in group}
        for name, operand, *_ in self._operands:
            is_one = operand in operands or group[name] is None
            each = () if is_one else (operands.get(f"{operand}[{at}]") for at in range(len(group[name])))
            found[name] = operands.get(operand) if is_one else tuple(each)
        options = _Options(found)
        options.named = self.numbers + self.switches
        return options
