"""What an optimizer's next step would do."""

import weakref
from collections.abc import Sequence
from typing import Any

import torch
from torch.optim import Optimizer

from .. import _binding
from ..optim import Optimizer as OwnOptimizer
from .refusal import Refusal
from .stages import Frame, Passes
from .switch import inner_optimizers, is_switched_on, plain_step_of, stepper_for


def optimizer_of(step: Any) -> Optimizer | None:
    """From its bound method, or from the function that a scheduler puts in its place."""
    held = [cell.cell_contents for cell in getattr(step, "__closure__", None) or ()]
    found = [getattr(step, "__self__", None), *(each() for each in held if isinstance(each, weakref.ref))]
    optimizers = (each for each in found if isinstance(each, Optimizer) and not isinstance(each, OwnOptimizer))
    return next(optimizers, None) if getattr(step, "__name__", "") == "step" else None


def _describe(frame: Frame) -> list[Any]:
    """What passes between stages is allocated, and never written."""
    groups = []
    for stage in frame.program.schedule.stages:
        if isinstance(stage, Passes):
            for name in set(stage.inputs) - frame.values.keys():
                frame.values[name] = tuple(frame.program.specs[name][form].empty() for form in frame.cohort.form_of)
            groups += _binding.load().explain(lambda: stage.run(frame))[0]  # noqa: B023
        for name in stage.dead:
            frame.values.pop(name, None)
    return groups


def explain_step(
    optimizer: Any, args: Sequence[Any], kwargs: dict[str, Any]
) -> tuple[list[Any], dict[int, str], list[str]]:
    """The binding's groups; the reason for each parameter that takes the plain step; and what else runs in PyTorch."""
    if inner := inner_optimizers(optimizer):
        found = [explain_step(each, args, kwargs) for each in inner]
        own = f"what {type(optimizer).__name__} does around the optimizer that it wraps runs in PyTorch"
        return [x for each in found for x in each[0]], found[0][1], [*(x for each in found for x in each[2]), own]
    params = range(sum(len(group["params"]) for group in optimizer.param_groups))
    if not is_switched_on(optimizer):
        return [], dict.fromkeys(params, "neither fuse_step nor enable applies to this optimizer"), []
    plain = plain_step_of(type(optimizer))
    stepper = plain and stepper_for(optimizer, plain)
    if not stepper:
        return [], dict.fromkeys(params, "its class has a `__del__`, which would run for a copy"), []
    try:
        call, closure = stepper.call_for(optimizer, args, kwargs)
        if closure is not None:
            raise TypeError("explain: a closure would be called: call it yourself, and leave it out")
        plan = stepper.plan(optimizer, call, only_explains=True)
    except Refusal as refusal:
        return [], dict.fromkeys(params, stepper.reason_for(refusal)), []
    notes = [note for frame in plan.frames for note in frame.program.schedule.left_to_pytorch]
    notes += [
        f"{read.places[-1]}: Python waits for this value" for frame in plan.frames for read in frame.program.reads
    ]
    if any(course.creates_state for course in plan.courses):
        notes.append("the next step creates state, and so runs in PyTorch; the passes are those that it would need")
    with torch.no_grad():
        return [group for frame in plan.frames for group in _describe(frame)], {}, list(dict.fromkeys(notes))
