"""PyTorch's fused optimizers, each as one elementwise operation, so that groups that differ in numbers share a launch.

Like those kernels they compute in float32 or wider, and round once. What depends only on options comes as a number.
"""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from .counts import across_lanes
from .functions import Function
from .refusal import Refusal


class _Update:
    """What the three share: unscaling, maximizing, and a step that is called off from the device."""

    def __init__(self, param: Tensor, grad: Tensor, maximize: bool, grad_scale: Any, found_inf: Any) -> None:
        self.dtype = torch.promote_types(param.dtype, torch.float32)
        self.skips = None if found_inf is None else found_inf == 1
        self.param, self.grad = param.to(self.dtype), grad.to(self.dtype)
        if grad_scale is not None:
            self.grad = self.grad / grad_scale
            self.store(grad, self.grad)
        if maximize:
            self.grad = -self.grad

    def store(self, tensor: Tensor, value: Tensor) -> None:
        tensor.copy_(value if self.skips is None else torch.where(self.skips, tensor.to(self.dtype), value))


def _adam(param: Tensor, grad: Tensor, mean: Tensor, square: Tensor, peak: Any, step: Tensor, /, *given: Any) -> None:
    lr, beta1, rest1, log1, beta2, rest2, log2, eps, decay, is_decoupled, *shared = given
    update = _Update(param, grad, *shared)
    value, grad, count = update.param, update.grad, step.to(update.dtype)
    if decay is not None:
        value, grad = (value - value * decay * lr, grad) if is_decoupled else (value, grad + value * decay)
    first = mean.to(update.dtype) * beta1 + grad * rest1
    second = square.to(update.dtype) * beta2 + grad * grad * rest2
    update.store(mean, first)
    update.store(square, second)
    if peak is not None:
        second = torch.maximum(peak.to(update.dtype), second)
        update.store(peak, second)
    # 1 - beta^step would cancel in float32; this does not.
    rate, scale = (count * log1).expm1().reciprocal() * lr, (-(count * log2).expm1()).rsqrt()
    update.store(param, value + first * rate / (second.sqrt() * scale + eps))


def _sgd(param: Tensor, grad: Tensor, buffer: Any, /, *given: Any) -> None:
    lr, decay, momentum, rest, nesterov, *shared = given
    update = _Update(param, grad, *shared)
    grad = update.grad if decay is None else update.grad + update.param * decay
    if buffer is not None:
        velocity = buffer.to(update.dtype) * momentum + grad * rest
        update.store(buffer, velocity)
        grad = grad + velocity * momentum if nesterov else velocity
    update.store(param, update.param - grad * lr)


def _adagrad(param: Tensor, grad: Tensor, total: Tensor, step: Tensor, /, *given: Any) -> None:
    lr, lr_decay, decay, eps, *shared = given
    update = _Update(param, grad, *shared)
    grad = update.grad if decay is None else update.grad + update.param * decay
    squares = total.to(update.dtype) + grad * grad
    update.store(total, squares)
    rate = ((step.to(update.dtype) - 1) * lr_decay + 1).reciprocal() * lr
    update.store(param, update.param - grad * rate / (squares.sqrt() + eps))


_ADAM, _SGD, _ADAGRAD = (Function(f"fused{each.__name__}", each, True) for each in (_adam, _sgd, _adagrad))


def _log(beta: float) -> float:
    return math.log(beta) if beta > 0 else -1e4


def _record(recorder: Any, called: Function, lists: list[Any], given: list[Any], options: dict[str, Any]) -> None:
    shared = options["maximize"], options.get("grad_scale"), options.get("found_inf")
    for tensors in zip(*(each or [None] * len(lists[0]) for each in lists), strict=True):
        if len({each.dtype for each in tensors[:3] if each is not None}) > 1 or not tensors[0].is_floating_point():
            raise Refusal("a fused kernel has operands of several dtypes")
        recorder.record(called, (*tensors, *given, *shared), None)


def _decay(options: dict[str, Any]) -> Any:
    return options["weight_decay"] if options["weight_decay"] != 0 else None


def _adam_call(is_decoupled: bool) -> Callable[..., None]:
    def record(recorder: Any, *lists: Any, **options: Any) -> None:
        betas = [float(beta) if isinstance(beta, Tensor) else beta for beta in (options["beta1"], options["beta2"])]
        of_betas = [each for beta in betas for each in (beta, 1 - beta, across_lanes(_log, beta))]
        given = [options["lr"], *of_betas, options["eps"], _decay(options), is_decoupled]
        _record(recorder, _ADAM, [*lists[:4], options["amsgrad"] and lists[4], lists[5]], given, options)

    return record


def _sgd_call(recorder: Any, *lists: Any, **options: Any) -> None:
    if options["is_first_step"]:
        raise Refusal("it creates state")
    of_momentum = [options["momentum"], 1 - options["dampening"]] if lists[2] else [None, None]
    _record(recorder, _SGD, list(lists), [options["lr"], _decay(options), *of_momentum, options["nesterov"]], options)


def _adagrad_call(recorder: Any, *lists: Any, **options: Any) -> None:
    _record(
        recorder, _ADAGRAD, list(lists), [options["lr"], options["lr_decay"], _decay(options), options["eps"]], options
    )


CALLS: dict[str, Callable[..., None]] = {
    "_fused_adam_": _adam_call(is_decoupled=False),
    "_fused_adamw_": _adam_call(is_decoupled=True),
    "_fused_sgd_": _sgd_call,
    "_fused_adagrad_": _adagrad_call,
}
