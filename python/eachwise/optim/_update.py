"""The second pass of a step: traces the rule for a batch, and runs it."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from .._fuse.arguments import holds_tensors
from .._fuse.parts import Part, trace_in_parts
from .._fuse.plan import NUMBER_DTYPES, Plan
from .._fuse.record import MOST_INPUTS, MOST_LISTS
from .._fuse.refusal import Untraceable
from .._fuse.stand_in import StandIn
from .._fuse.tracing import Trace
from .._loaded import is_dtensor, shards_of
from ._batches import Batch
from ._options import as_operand
from ._plans import StepPlan, plan_for
from ._rule import Traceable
from ._runs import Run
from ._whole_step import whole_step

_traced_once: dict[Any, StepPlan] = {}  # as many as the built-in rules have combinations of switches and features


def _example(operand: Any) -> Any:
    """What answers a rule's questions about an operand."""
    if isinstance(operand, Tensor) or holds_tensors(operand):
        return operand
    return _number_example(NUMBER_DTYPES[type(operand[0] if type(operand) is list else operand)])


@functools.cache
def _number_example(dtype: torch.dtype) -> Tensor:
    return torch.ones((), dtype=dtype, device="cpu")


def _trace(rule: Traceable, batch: Batch, operands: dict[Any, Any], items: Sequence[int]) -> Part:
    with torch.no_grad():
        trace = Trace(len(items), most_inputs=MOST_INPUTS if rule.reads is None else 0)
        given = {name: StandIn(trace, trace.input(_example(each), name)) for name, each in operands.items()}
        if sum(map(holds_tensors, trace.inputs)) > MOST_LISTS:
            raise ValueError(f"{rule.name}: initial_state names too many tensors: a step takes {MOST_LISTS} in all")
        group = batch.run.group
        if rule.reads is not None:
            group = rule.reads.options(group, given)
        elif isinstance(group.get("lr"), Tensor):
            group = group | {"lr": as_operand(group["lr"])}
        try:
            whole_step(rule.function, group, given)
        except Untraceable as error:
            error.add_place(rule.name)
            raise
    inputs = [*operands.values(), *trace.inputs[len(operands) :]]
    plan = plan_for(rule.name, trace.finish([]), trace.names, len(operands), inputs)
    return Part(items, plan, inputs, None, _runner(batch))


def _runner(batch: Batch) -> Callable[..., Any]:
    return StepPlan.run if batch.layout is None else functools.partial(_run_on_shards, batch.layout)


def _run_on_shards(layout: Any, plan: StepPlan, inputs: list[Any], items: int) -> None:
    shards = list(map(shards_of, inputs))
    if is_left_out := layout[0].get_coordinate() is None:  # the counts advance, and the shards' shapes mean nothing
        for slot, given in enumerate(inputs):
            if type(given) is list and is_dtensor(given[0]):
                shards[slot] = [each.new_empty(0) for each in shards[slot]]
    if is_left_out or not plan.reduces:
        plan.run(shards, items)
    else:
        from .._fuse.shards import run_on_shards

        if _strides(shards[0]) != _strides(shards[1]):
            shards[1] = list(map(_laid_out_like, shards[0], shards[1]))
        if isinstance(declined := run_on_shards(layout, plan.variant, plan, shards, items), str):
            raise RuntimeError(f"{plan.script.name}: a rule with reductions needs dense, plain shards ({declined})")
    torch.autograd.graph.increment_version(inputs[0])


def _strides(tensors: list[Tensor]) -> list[Any]:
    return list(map(Tensor.stride, tensors))


def _laid_out_like(param: Tensor, grad: Tensor) -> Tensor:
    return grad if grad.stride() == param.stride() else torch.empty_like(param, dtype=grad.dtype).copy_(grad)


def known_plan(rule: Traceable, run: Run, operands: dict[str, Any]) -> StepPlan | None:
    return _traced_once.get((rule.name, run.switches, *operands))


def prepare(rule: Traceable, batch: Batch) -> list[Part]:
    """Nothing runs yet, so a rule that cannot be traced changes no parameter."""
    operands = batch.operands
    items = len(operands["param"])
    if rule.reads is None:
        return trace_in_parts(functools.partial(_trace, rule, batch), operands, items)  # type: ignore[arg-type]
    plan: Plan | None = known_plan(rule, batch.run, operands)
    if plan is None:
        plan = _trace(rule, batch, operands, range(items)).plan
        _traced_once[rule.name, batch.run.switches, *operands] = plan  # type: ignore[assignment]
    return [Part(range(items), plan, list(operands.values()), None, _runner(batch))]
