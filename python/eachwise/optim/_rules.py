"""The built-in optimizers. Where torch.optim has one of the same name, its arguments and state are the same.

`foreach` and `capturable` are accepted and change nothing. Each rule gets its numbers as 0-d tensors, in
float64 on the host; `type_as` ends the part of a formula that the host computes.
"""

import copy
from collections.abc import Mapping
from typing import Any, Unpack

import torch
from torch import Tensor
from torch.optim.optimizer import ParamsT, StateDict

from .. import _compat
from .._distributed import shards_of
from ._optimizer import Optimizer
from ._options import RULE_KEY, Features, FeaturesAndFused, Group, check_numbers
from ._pure import State, pure
from ._slots import STEP, Slot, count_for, filled_like, moment_dtype

Number = float | Tensor

_NUMBERS = "lr betas eps weight_decay momentum dampening alpha lr_decay initial_accumulator_value".split()
_NOT_OPTIONS = ("self", "params", "features", "__class__")


def _is_used(option: Number) -> bool:
    return isinstance(option, Tensor) or option != 0


def direct(grad: Tensor, group: Group) -> None:
    if group["maximize"]:
        grad.neg_()


def _add_decay(update: Tensor, param: Tensor, weight_decay: Tensor) -> None:
    """A decay of 0 adds nothing, even to an infinite parameter."""
    update.copy_(torch.where(weight_decay == 0, update, update + weight_decay * param))


def _follow(average: Tensor, value: Tensor, decay: Tensor) -> None:
    average.lerp_(value, (1 - decay).type_as(average))


def _follow_square(average: Tensor, value: Tensor, decay: Tensor) -> None:
    average.mul_(decay).add_((1 - decay) * value * value)


def _correction(beta: Tensor, step: Tensor) -> Tensor:
    """1 - beta ** step, which would cancel in float32."""
    return -torch.expm1(step * beta.log().type_as(step))


def adam_direction(grad: Tensor, state: State, betas: tuple[Tensor, Tensor], eps: Tensor) -> Tensor:
    beta1, beta2 = betas
    mean, square, step = state["exp_avg"], state["exp_avg_sq"], state["step"]
    _follow(mean, grad, beta1)
    _follow_square(square, grad, beta2)
    if "max_exp_avg_sq" in state:
        square = state["max_exp_avg_sq"].copy_(torch.maximum(state["max_exp_avg_sq"], square))
    spread = square.sqrt() * _correction(beta2, step).rsqrt() + eps.type_as(step)
    direction: Tensor = mean * _correction(beta1, step).reciprocal() / spread
    return direction


class BuiltIn(Optimizer):
    def __init__(self, arguments: dict[str, Any]) -> None:
        """From the `locals()` of a constructor."""
        defaults = {name: value for name, value in arguments.items() if name not in _NOT_OPTIONS}
        defaults[RULE_KEY] = next(kind for kind in reversed(type(self).__mro__) if kind.__base__ is BuiltIn).__name__
        super().__init__(arguments["params"], defaults, **arguments["features"])

    def _check_options(self, place: str, group: Group) -> None:
        super()._check_options(place, group)
        check_numbers(place, group, [name for name in _NUMBERS if name in group])


class Adam(BuiltIn):
    """torch.optim.Adam, with the options of `Optimizer`."""

    def __init__(
        self,
        params: ParamsT,
        lr: Number = 1e-3,
        betas: tuple[Number, Number] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        amsgrad: bool = False,
        *,
        foreach: bool | None = None,
        maximize: bool = False,
        capturable: bool = False,
        differentiable: bool = False,
        fused: bool | None = None,
        decoupled_weight_decay: bool = False,
        **features: Unpack[Features],
    ) -> None:
        super().__init__(locals())

    def initial_state(self, group: Group) -> Mapping[str, float]:
        return {"exp_avg": 0, "exp_avg_sq": 0, **({"max_exp_avg_sq": 0} if group["amsgrad"] else {})}

    @pure(
        numbers="lr betas eps weight_decay",
        switches="maximize decoupled_weight_decay",
        squares="exp_avg_sq max_exp_avg_sq",
    )
    def rule(self, param: Tensor, grad: Tensor, state: State, group: Group) -> None:
        direct(grad, group)
        if group["decoupled_weight_decay"]:
            param *= 1 - group["lr"] * group["weight_decay"]
        else:
            _add_decay(grad, param, group["weight_decay"])
        param -= group["lr"] * adam_direction(grad, state, group["betas"], group["eps"])


class AdamW(Adam):
    """torch.optim.AdamW, with the options of `Optimizer`."""

    def __init__(
        self,
        params: ParamsT,
        lr: Number = 1e-3,
        betas: tuple[Number, Number] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 1e-2,
        amsgrad: bool = False,
        *,
        maximize: bool = False,
        foreach: bool | None = None,
        capturable: bool = False,
        differentiable: bool = False,
        fused: bool | None = None,
        **features: Unpack[Features],
    ) -> None:
        BuiltIn.__init__(self, locals() | {"decoupled_weight_decay": True})

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        for group in self.param_groups:  # it stays AdamW with a checkpoint of Adam, as torch.optim's does
            group["decoupled_weight_decay"] = True


class SGD(BuiltIn):
    """torch.optim.SGD, with the options of `Optimizer`."""

    def __init__(
        self,
        params: ParamsT,
        lr: Number = 1e-3,
        momentum: float = 0,
        dampening: float = 0,
        weight_decay: Number = 0,
        nesterov: bool = False,
        *,
        maximize: bool = False,
        foreach: bool | None = None,
        differentiable: bool = False,
        fused: bool | None = None,
        **features: Unpack[Features],
    ) -> None:
        if nesterov and (momentum <= 0 or dampening != 0):
            raise ValueError(f"nesterov needs a momentum above 0 and no dampening, not {momentum} and {dampening}")
        super().__init__(locals())

    def initial_state(self, group: Group) -> Mapping[str, float]:
        return {"momentum_buffer": 0} if _is_used(group["momentum"]) else {}

    @pure(numbers="lr momentum dampening weight_decay", switches="maximize nesterov", squares=())
    def rule(self, param: Tensor, grad: Tensor, state: State, group: Group) -> None:
        direct(grad, group)
        _add_decay(grad, param, group["weight_decay"])
        if "momentum_buffer" in state:
            velocity = state["momentum_buffer"]
            weight = torch.where(state["step"] == 1, 1.0, (1 - group["dampening"]).type_as(grad))
            velocity.mul_(group["momentum"]).add_(weight * grad)
            grad = grad + group["momentum"] * velocity if group["nesterov"] else velocity
        param -= group["lr"] * grad

    def _pack(self, saved: StateDict) -> None:
        """Only a buffer of None tells torch.optim.SGD not to dampen. A distributed checkpoint needs the tensor."""
        super()._pack(saved)
        dampened = [key for group in saved["param_groups"] if _is_used(group["dampening"]) for key in group["params"]]
        for key in () if _compat.is_distributed_save() else dampened:
            state = saved["state"].get(key, {})
            buffer = state.get("momentum_buffer")
            if buffer is not None and state.get(STEP) == 0 and not shards_of(buffer).any():
                saved["state"][key] = copy.deepcopy(state | {"momentum_buffer": None})


class Adagrad(BuiltIn):
    """torch.optim.Adagrad, with the options of `Optimizer`."""

    _starts_with_state = True

    def __init__(
        self,
        params: ParamsT,
        lr: Number = 1e-2,
        lr_decay: float = 0,
        weight_decay: float = 0,
        initial_accumulator_value: float = 0,
        eps: float = 1e-10,
        foreach: bool | None = None,
        *,
        maximize: bool = False,
        differentiable: bool = False,
        fused: bool | None = None,
        **features: Unpack[Features],
    ) -> None:
        super().__init__(locals())

    def initial_state(self, group: Group) -> Mapping[str, float]:
        return {"sum": group["initial_accumulator_value"]}

    @pure(numbers="lr lr_decay weight_decay eps", switches="maximize", squares="sum")
    def rule(self, param: Tensor, grad: Tensor, state: State, group: Group) -> None:
        direct(grad, group)
        _add_decay(grad, param, group["weight_decay"])
        state["sum"] += grad * grad
        rate = group["lr"].type_as(param) / (1 + (state["step"] - 1) * group["lr_decay"].type_as(param))
        param -= rate * grad / (state["sum"].sqrt() + group["eps"])

    def _pack(self, saved: StateDict) -> None:
        """Adds the first state of each parameter that has none yet: torch.optim.Adagrad cannot step without."""
        super()._pack(saved)
        for group, packed in zip(self.param_groups, saved["param_groups"], strict=True):
            for param, key in zip(group["params"], packed["params"], strict=True):
                if param.requires_grad and not saved["state"].get(key):
                    first = Slot(self.initial_state(group)["sum"], moment_dtype(param, group, param.dtype))
                    total = filled_like(param, first)
                    saved["state"][key] = {STEP: count_for(param, 0), "sum": total}


class RMSprop(BuiltIn):
    """torch.optim.RMSprop, with the options of `Optimizer`."""

    def __init__(
        self,
        params: ParamsT,
        lr: Number = 1e-2,
        alpha: float = 0.99,
        eps: float = 1e-8,
        weight_decay: float = 0,
        momentum: float = 0,
        centered: bool = False,
        capturable: bool = False,
        foreach: bool | None = None,
        maximize: bool = False,
        differentiable: bool = False,
        **features: Unpack[FeaturesAndFused],
    ) -> None:
        super().__init__(locals())

    def initial_state(self, group: Group) -> Mapping[str, float]:
        wanted = {"square_avg": True, "momentum_buffer": _is_used(group["momentum"]), "grad_avg": group["centered"]}
        return {name: 0 for name, is_wanted in wanted.items() if is_wanted}

    def _too_fine_for_8_bits(self, group: Group) -> tuple[str, ...]:
        return ("square_avg", "grad_avg") if group["centered"] else ()  # whose difference it divides by

    @pure(numbers="lr alpha eps weight_decay momentum", switches="maximize", squares="square_avg")
    def rule(self, param: Tensor, grad: Tensor, state: State, group: Group) -> None:
        direct(grad, group)
        _add_decay(grad, param, group["weight_decay"])
        variance = state["square_avg"]
        _follow_square(variance, grad, group["alpha"])
        if "grad_avg" in state:
            _follow(state["grad_avg"], grad, group["alpha"])
            # Rounding, above all of 16-bit state, can take the difference below 0.
            variance = (variance - state["grad_avg"].square()).clamp_min(0.0)
        update = grad / (variance.sqrt() + group["eps"])
        if "momentum_buffer" in state:
            update = state["momentum_buffer"].mul_(group["momentum"]).add_(update)
        param -= group["lr"] * update


class Lion(BuiltIn):
    """Moves each element by the learning rate, against the sign of a blend of its gradient and its momentum."""

    def __init__(
        self,
        params: ParamsT,
        lr: Number = 1e-4,
        betas: tuple[Number, Number] = (0.9, 0.99),
        weight_decay: float = 0,
        *,
        maximize: bool = False,
        **features: Unpack[FeaturesAndFused],
    ) -> None:
        super().__init__(locals())

    def initial_state(self, group: Group) -> Mapping[str, float]:
        return {"exp_avg": 0}

    @pure(numbers="lr betas weight_decay", switches="maximize", squares=())
    def rule(self, param: Tensor, grad: Tensor, state: State, group: Group) -> None:
        direct(grad, group)
        beta1, beta2 = group["betas"]
        param *= 1 - group["lr"] * group["weight_decay"]
        param -= group["lr"] * state["exp_avg"].lerp(grad, (1 - beta1).type_as(grad)).sign()
        _follow(state["exp_avg"], grad, beta2)


class Lamb(BuiltIn):
    """AdamW's update, scaled for each tensor to the learning rate times that tensor's norm.

    With `always_adapt=False`, the update of a group without weight decay is not scaled.
    """

    def __init__(
        self,
        params: ParamsT,
        lr: Number = 1e-3,
        betas: tuple[Number, Number] = (0.9, 0.999),
        eps: float = 1e-6,
        weight_decay: float = 1e-2,
        *,
        maximize: bool = False,
        always_adapt: bool = True,
        **features: Unpack[FeaturesAndFused],
    ) -> None:
        # Groups have the key only where it is False, since a new one would stop older distributed checkpoints.
        super().__init__({name: value for name, value in locals().items() if name != "always_adapt" or not value})

    def initial_state(self, group: Group) -> Mapping[str, float]:
        return {"exp_avg": 0, "exp_avg_sq": 0}

    @pure(numbers="lr betas eps weight_decay", switches="maximize always_adapt", squares="exp_avg_sq")
    def rule(self, param: Tensor, grad: Tensor, state: State, group: Group) -> None:
        direct(grad, group)
        update = adam_direction(grad, state, group["betas"], group["eps"])
        _add_decay(update, param, group["weight_decay"])
        size, length = param.norm(), update.norm()
        trust = torch.where((size > 0) & (length > 0), size / length, 1.0)
        if not group.get("always_adapt", True):
            trust = torch.where(group["weight_decay"] == 0, 1.0, trust)
        param -= group["lr"].type_as(param) * trust * update
