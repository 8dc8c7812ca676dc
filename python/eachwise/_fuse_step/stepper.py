"""One optimizer's steps: fused where that is known to be right, and else plain."""

import inspect
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import torch

from .. import _binding, _compat, _stats
from . import closures
from .cohorts import is_plain
from .plan import CreatesState, Plan, Planner
from .refusal import Refusal, place_of
from .sandbox import Sandbox
from .shadow import Call

_LONGEST_PAUSE = 64  # in steps, between attempts that have failed
_FREE_NOVELTIES = 64
_STEPS_A_NOVELTY = 64  # a check takes as long as some tens of plain steps


def is_pytorch_s(kind: type) -> bool:
    return getattr(torch.optim, kind.__name__, None) is kind


class Stepper:
    """It holds no reference to its optimizer."""

    def __init__(self, kind: type, plain: Callable[..., Any]) -> None:
        self.name, self._kind, self._plain = f"{kind.__name__}.step", kind, plain
        self._place = place_of(getattr(inspect.unwrap(plain), "__code__", self.step.__code__))
        self._sandbox = Sandbox(plain, kind, self._place, is_pytorch_s(kind))
        self._planner, self.shadow = Planner(self.name, self._sandbox), self._sandbox.shadow
        self._steps = self._failures = self._pause = 0
        self._reason = ""

    def reason_for(self, refusal: Refusal) -> str:
        return f"{refusal.place or self._place}: {refusal.reason}"

    def _refuse_circumstances(self, optimizer: Any) -> None:
        if _binding.load().is_watched() or torch.is_inference_mode_enabled():
            raise Refusal("it runs under a mode or a transform")
        if self._planner.novelties > _FREE_NOVELTIES + self._steps // _STEPS_A_NOVELTY:
            raise Refusal("it goes a new way too often for fusing to pay")
        if not self._sandbox.is_trusted and _compat.has_step_hooks(optimizer):
            cells = [_compat.cell_of_hooked_step(vars(each).get("step")) for each in self._kind.__mro__]
            steps = [inspect.unwrap(cell.cell_contents) for cell in cells if cell is not None]
            if inspect.unwrap(self._plain) in steps[:-1] and steps[-1] is not inspect.unwrap(self._plain):
                raise Refusal("its hooks may run again in its base class's step")

    def plan(self, optimizer: Any, call: Call, only_explains: bool = False) -> Plan:
        self._refuse_circumstances(optimizer)
        try:
            with self._sandbox:
                return self._planner.plan(optimizer, call, only_explains)
        except Exception as error:  # nothing is written yet, and the plain step says best what is wrong
            raise Refusal(f"planning it raises {error!r}") from error

    def call_for(self, optimizer: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> tuple[Call, Any]:
        """With its closure, or None."""
        others = [arg for arg in (*args, *kwargs.values()) if not is_plain(arg) and not isinstance(arg, torch.Tensor)]
        if len(others) > 1 or not all(map(callable, others)):
            raise Refusal("it is given an object, which it might change")
        return Call(self._plain, args, kwargs, self._sandbox.attributes_of(optimizer), {}), next(iter(others), None)

    def step(self, optimizer: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        self._steps += 1
        if self._pause:
            self._pause -= 1
            return self._step_plainly(optimizer, args, kwargs)
        try:
            call, closure = self.call_for(optimizer, args, kwargs)
            if closure is not None:
                self._refuse_circumstances(optimizer)
                with self._sandbox:
                    self._sandbox.open(optimizer, call.attributes)
                    has_grad_mode = closures.grad_mode_for(closure, self.shadow, call, optimizer.param_groups)
                with torch.set_grad_enabled(has_grad_mode):
                    loss = closure()
                step = closures.recording(self._plain, loss)
                given = closures.with_closure(args, kwargs, closure, closures.CALLED)
                call = Call(step, *given, self._sandbox.attributes_of(optimizer), {}, loss)
                args, kwargs = closures.with_closure(args, kwargs, closure, closures.resumed(closure, loss))
            plan = self.plan(optimizer, call)
        except CreatesState:
            self._reason = ""
        except Refusal as refusal:
            self._reason, self._failures = self.reason_for(refusal), min(self._failures + 1, 16)
            self._pause = min(2**self._failures // 8, _LONGEST_PAUSE)
        else:
            self._failures = 0
            return plan.take()
        return self._step_plainly(optimizer, args, kwargs)

    def _step_plainly(self, optimizer: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        entries = len(optimizer.state)
        returned = self._plain(optimizer, *args, **kwargs)
        if not self._reason or len(optimizer.state) != entries:
            self._planner.verdicts.forget()  # a parameter that is new may be treated in a new way
            self._failures = self._pause = 0
        else:
            params = itertools.chain.from_iterable(group["params"] for group in optimizer.param_groups)
            _stats.count_handed_over(self.name, self._reason, len(list(params)))
        return returned
