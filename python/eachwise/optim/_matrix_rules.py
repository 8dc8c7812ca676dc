"""The built-in optimizers that treat a parameter as a matrix."""

import math
import numbers
from collections.abc import Mapping
from typing import Any, Unpack

import torch
from torch import Tensor
from torch.optim.optimizer import ParamsT

from .._trace.per_item import agreed
from ._optimizer import Optimizer
from ._options import FeaturesAndFused, Group, check_number, check_numbers
from ._pure import State, pure
from ._rules import BuiltIn, Number, adam_direction, direct
from ._slots import First, place_of

_MOST_ITERATIONS = 99  # as in torch.optim


def _refuse_complex(optimizer: Optimizer, name: str) -> None:
    """For the group that was just added, which is then taken out again."""
    for position, param in enumerate(optimizer.param_groups[-1]["params"]):
        if param.is_complex():
            optimizer.param_groups.pop()
            raise TypeError(f"{place_of(len(optimizer.param_groups), position)} is complex, which {name} does not take")


def _orthogonalized(matrices: Tensor, coefficients: tuple[float, float, float], steps: int) -> Tensor:
    """By Newton-Schulz iterations, on the smaller of the two Gram matrices. No norm may be above 1."""
    (a, b, c), is_tall = coefficients, matrices.size(1) > matrices.size(2)
    for _ in range(steps):
        transposed = matrices.mT
        gram = transposed @ matrices if is_tall else matrices @ transposed
        # On processors with bfloat16 instructions, PyTorch's baddbmm is wrong for an alpha of 0.
        factor = torch.baddbmm(gram, gram, gram, beta=b, alpha=c) if c else gram * b
        matrices = torch.baddbmm(matrices, *((matrices, factor) if is_tall else (factor, matrices)), beta=a)
    return matrices


class Muon(BuiltIn):
    """torch.optim.Muon for a whole model, with the options of `Optimizer`.

    A parameter is a matrix with a row for each entry of its first dimension. Vectors take AdamW.

    Args:
        use_muon: False gives AdamW to all of a group. Such a group may name `betas` and `eps` without the prefix.
        experts: the first dimension counts matrices, each of which is orthogonalized by itself.
        adamw_lr_ratio: AdamW's rate over `lr`, so that it follows a schedule.
        adamw_weight_decay: by default `weight_decay`.
    """

    _needs_shapes = True

    def __init__(
        self,
        params: ParamsT,
        lr: Number = 1e-3,
        weight_decay: float = 0.1,
        momentum: float = 0.95,
        nesterov: bool = True,
        ns_coefficients: tuple[float, float, float] = (3.4445, -4.775, 2.0315),
        eps: float = 1e-7,
        ns_steps: int = 5,
        adjust_lr_fn: str | None = None,
        *,
        use_muon: bool = True,
        experts: bool = False,
        adamw_lr_ratio: float = 1.0,
        adamw_betas: tuple[Number, Number] = (0.9, 0.95),
        adamw_eps: float = 1e-8,
        adamw_weight_decay: float | None = None,
        **features: Unpack[FeaturesAndFused],
    ) -> None:
        super().__init__(locals())

    def _check_options(self, place: str, group: Group) -> None:
        super()._check_options(place, group)
        check_numbers(place, group, [name for name in group if name.startswith("adamw_") and group[name] is not None])
        coefficients, steps, adjustment = group["ns_coefficients"], group["ns_steps"], group["adjust_lr_fn"]
        if not isinstance(coefficients, (tuple, list)) or len(coefficients) != 3:
            raise ValueError(f"{place}ns_coefficients must be three numbers, not {coefficients!r}")
        for position, value in enumerate(coefficients):
            check_number(place, "ns_coefficients", value, f"[{position}]")
        if not isinstance(steps, numbers.Integral) or not 0 <= int(steps) <= _MOST_ITERATIONS:
            raise ValueError(f"{place}ns_steps must be an int from 0 to {_MOST_ITERATIONS}, not {steps!r}")
        if adjustment not in (None, "original", "match_rms_adamw"):
            raise ValueError(f"{place}adjust_lr_fn must be 'original', 'match_rms_adamw' or None, not {adjustment!r}")
        if "betas" in group:
            raise ValueError(f"{place}Muon has no betas: give adamw_betas, or momentum")

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        if isinstance(param_group, dict) and not param_group.get("use_muon", self.defaults["use_muon"]):
            for name in param_group.keys() & {"betas", "eps"}:
                if f"adamw_{name}" not in param_group:
                    param_group[f"adamw_{name}"] = param_group.pop(name)
        super().add_param_group(param_group)
        _refuse_complex(self, "Muon")

    def initial_state(self, group: Group) -> Mapping[str, First]:
        least = 2 + bool(group["experts"]) if group["use_muon"] else math.inf  # of a matrix's dimensions
        return {
            "momentum_buffer": lambda param: 0 if param.dim() >= least else None,
            **dict.fromkeys(["exp_avg", "exp_avg_sq"], lambda param: 0 if param.dim() < least else None),
        }

    @pure(
        numbers="lr weight_decay momentum eps adamw_lr_ratio adamw_betas adamw_eps adamw_weight_decay",
        switches="nesterov ns_coefficients ns_steps adjust_lr_fn use_muon experts",
        squares="exp_avg_sq",
    )
    def rule(self, param: Tensor, grad: Tensor, state: State, group: Group) -> None:
        if "momentum_buffer" not in state:
            rate, decay = group["lr"] * group["adamw_lr_ratio"], group["adamw_weight_decay"]
            param *= 1 - rate * (group["weight_decay"] if decay is None else decay)
            param -= rate * adam_direction(grad, state, group["adamw_betas"], group["adamw_eps"])
            return
        average = state["momentum_buffer"].lerp_(grad, (1 - group["momentum"]).type_as(grad))
        update = (grad.lerp(average, group["momentum"].type_as(grad)) if group["nesterov"] else average).bfloat16()

        shape, first = tuple(map(int, param.shape)), int(bool(group["experts"]))
        rows, columns = shape[first], math.prod(shape[first + 1 :])
        norm = update.norm(dim=tuple(range(first, len(shape))), keepdim=True).bfloat16()
        matrices = (update / norm.clamp_min(group["eps"])).reshape(math.prod(shape[:first]), rows, columns)
        update = _orthogonalized(matrices, group["ns_coefficients"], group["ns_steps"]).reshape(shape)

        is_matched = group["adjust_lr_fn"] == "match_rms_adamw"
        ratio = 0.2 * math.sqrt(max(rows, columns)) if is_matched else math.sqrt(max(1, rows / max(columns, 1)))
        param *= 1 - group["lr"] * group["weight_decay"]
        param -= group["lr"] * ratio * update.type_as(param)


def _root_mean_square(x: Tensor) -> Tensor:
    result: Tensor = x.norm() / x.numel() ** 0.5
    return result


class Adafactor(BuiltIn):
    """torch.optim.Adafactor, with the options of `Optimizer`."""

    _needs_shapes = True

    def __init__(
        self,
        params: ParamsT,
        lr: Number = 1e-2,
        beta2_decay: float = -0.8,
        eps: tuple[float | None, float] = (None, 1e-3),
        d: float = 1.0,
        weight_decay: float = 0.0,
        *,
        foreach: bool | None = None,
        maximize: bool = False,
        **features: Unpack[FeaturesAndFused],
    ) -> None:
        super().__init__(locals())

    def _check_options(self, place: str, group: Group) -> None:
        Optimizer._check_options(self, place, group)
        check_numbers(place, group, ["lr", "beta2_decay", "d", "weight_decay"])
        if not isinstance(group["eps"], (tuple, list)) or len(group["eps"]) != 2:
            raise ValueError(
                f"{place}eps must be a pair of numbers, the first of which may be None, not {group['eps']!r}"
            )
        for position, value in enumerate(group["eps"]):
            if position or value is not None:
                check_number(place, "eps", value, f"[{position}]")

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        super().add_param_group(param_group)
        _refuse_complex(self, "Adafactor")

    def initial_state(self, group: Group) -> Mapping[str, First]:
        def zeros(*shape: int) -> Tensor:
            return torch.zeros(shape, device="cpu")

        return {
            "row_var": lambda param: zeros(*param.shape[:-1], 1) if param.dim() > 1 else None,
            "col_var": lambda param: zeros(*param.shape[:-2], 1, param.size(-1)) if param.dim() > 1 else None,
            "variance": lambda param: None if param.dim() > 1 else 0,
        }

    @pure(numbers="lr beta2_decay eps d weight_decay", switches="maximize master_bits", squares="variance")
    def rule(self, param: Tensor, grad: Tensor, state: State, group: Group) -> None:
        direct(grad, group)
        step, (least, least_size) = state["step"], group["eps"]
        if least is None:  # PyTorch takes that of the dtype in which the parameter is stored
            stored = agreed([each.dtype for each in param._own_tensors()])  # type: ignore[attr-defined]
            least = torch.finfo(param.dtype if group.get("master_bits") else stored).eps
        weight = step ** group["beta2_decay"].type_as(step)
        rate = _root_mean_square(param).clamp_min(least_size.type_as(step)) * step.rsqrt().clamp_max(
            group["lr"].type_as(step)
        )

        squares = grad * grad
        if "variance" in state:
            variance = state["variance"].lerp_(squares, weight)
        else:
            rows = state["row_var"].lerp_(squares.mean(-1, keepdim=True), weight)
            columns = state["col_var"].lerp_(squares.mean(-2, keepdim=True), weight)
            variance = rows * columns / rows.mean(-2, keepdim=True).clamp_min(least)
        update = grad * variance.clamp_min(least * least).rsqrt()
        param *= 1 - group["lr"] * group["weight_decay"]
        param -= rate / (_root_mean_square(update) / group["d"].type_as(step)).clamp_min(1) * update
