"""A step's closure makes the gradients, so it is called before the step is recorded, if the step calls it first too."""

from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import torch

from .mode import run_step
from .recorder import Recorder
from .refusal import Refusal, refusal_for
from .shadow import Call
from .tape import Operation

CALLED = object()
"""Among a step's arguments, in place of a closure that has been called."""


class _Reached(BaseException):
    def __init__(self, has_grad_mode: bool) -> None:
        self.has_grad_mode = has_grad_mode


def _too_early(*_: Any) -> NoReturn:
    raise Refusal("it uses its parameters before it calls the closure")


class _Untouchable:
    __getattr__ = __iter__ = __len__ = __getitem__ = __setitem__ = __contains__ = _too_early


def with_closure(args: Sequence[Any], kwargs: dict[str, Any], closure: Any, other: Any) -> tuple[Any, Any]:
    """The arguments, with another closure."""
    return [other if arg is closure else arg for arg in args], {
        key: other if arg is closure else arg for key, arg in kwargs.items()
    }


def grad_mode_for(closure: Any, shadow: Any, call: Call, groups: Sequence[dict[str, Any]]) -> bool:
    """Runs the step up to its closure, and says whether gradients are on there."""

    def stop(*args: Any, **kwargs: Any) -> NoReturn:
        raise Refusal("it passes arguments to its closure") if args or kwargs else _Reached(torch.is_grad_enabled())

    before = [group | {"params": _Untouchable()} for group in groups]
    after = list(map(dict, before))
    attributes = call.attributes | {"state": _Untouchable(), "param_groups": after}
    shadow.__dict__, recorder = dict(attributes), Recorder(Operation(), _Untouchable(), _too_early)  # type: ignore[arg-type]
    args, kwargs = with_closure(call.args, call.kwargs, closure, stop)
    try:
        run_step(recorder, call.step, (shadow, *args), kwargs)
    except _Reached as reached:
        changed = {
            key
            for old, new in zip((attributes, *before), (vars(shadow), *after), strict=True)
            for key in old | new
            if old.get(key, old) is not new.get(key, new)
        }
        # PyTorch's optimizers note there that they have warned.
        if recorder.last.previous is None and not recorder.counts and all(key.startswith("_warned") for key in changed):
            return reached.has_grad_mode
        raise Refusal("it changes something before it calls the closure") from None
    except Exception as error:
        raise refusal_for(error) from error
    finally:
        shadow.__dict__ = {}
    raise Refusal("it does not call its closure")


def recording(step: Callable[..., Any], loss: Any) -> Callable[..., Any]:
    """The step with a closure that has been called, and must not be called twice."""

    def with_loss(shadow: Any, *args: Any, **kwargs: Any) -> Any:
        losses = [loss]

        def once() -> Any:
            if not losses:
                raise Refusal("it calls its closure more than once")
            return losses.pop()

        given, keywords = with_closure(args, kwargs, CALLED, once)
        return step(shadow, *given, **keywords)

    return with_loss


def resumed(closure: Callable[[], Any], loss: Any) -> Callable[[], Any]:
    """For the plain step, whose first call of the closure has been made for it."""
    losses = [loss]
    return lambda: losses.pop() if losses else closure()
