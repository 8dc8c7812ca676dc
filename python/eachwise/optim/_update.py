"""The second pass of a step: a rule, traced with all that a step does around it, to make one pass over memory."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .._distributed.fsdp import refuse_flat_shards
from .._trace.parts import Part, trace_in_parts
from .._trace.per_item import holds_tensors
from .._trace.precision import round_stochastically, widen
from .._trace.procedure import Form, Procedure, procedure_for
from .._trace.record import MOST_INPUTS, MOST_LISTS
from .._trace.stand_in import stand_in_class
from .._trace.table import trait
from .._trace.trace import Trace
from .._trace.watcher import Watcher
from ._batches import MOMENT, Batch
from ._options import Group, Reads, as_operand
from ._slots import AVERAGE, STEP

State = dict[str, Tensor]

SKIP = "skip"
"""The operand that calls a step off from the device."""

_CLIP_GUARD = 1e-6  # as in torch.nn.utils.clip_grad_norm_
_STREAMS_A_STEP = 32  # one for each tensor that a step can store; resumed runs rely on it
_PLACES_APART = 0x9E3779B1  # the golden section of 2^32, which spreads the parameters' counters most evenly


class Traceable(NamedTuple):
    name: str
    function: Callable[[Tensor, Tensor, State, Group], Any]
    reads: Reads | None  # None for a user's rule, which is traced in each step so that nothing that it reads goes stale
    procedures: dict[Any, Procedure]  # a built-in rule's, by its switches and operands


# By identity: functools.wraps would copy an attribute to a user's wrapper.
_MARKED: dict[Any, Traceable] = {}


def traced_once(numbers: str, switches: str = "") -> Callable[[Callable[..., None]], Callable[..., None]]:
    """For a rule that reads only these options, and nothing of `self`. `maximize` is applied for it."""
    reads = Reads(tuple(numbers.split()), ("maximize", *switches.split()))

    def mark(rule: Callable[..., None]) -> Callable[..., None]:
        def directed(param: Tensor, grad: Tensor, state: State, options: Group) -> None:
            rule(None, param, grad.neg_() if options["maximize"] else grad, state, options)

        @functools.wraps(rule)
        def within_another(self: Any, param: Tensor, grad: Tensor, state: State, group: Group) -> None:
            numbers: dict[str, Any] = {}
            reads.add_operands(0, group, numbers)
            operands = {
                name: torch.tensor(value, dtype=torch.float64, device="cpu") if type(value) is float else value
                for name, value in numbers.items()
            }
            directed(param, grad, state, reads.options(group, operands))

        _MARKED[within_another] = Traceable(rule.__qualname__.partition(".")[0], directed, reads, {})
        return within_another

    return mark


def traceable(optimizer: Any) -> Traceable:
    rule = optimizer.rule
    return _MARKED.get(getattr(rule, "__func__", None)) or Traceable(
        ascii(type(optimizer).__name__)[1:-1], rule, None, {}
    )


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


def _whole_step(rule: Traceable, group: Group, given: dict[str, Any]) -> None:
    """What a step does to one parameter. `given` has a stand-in for each operand of a batch."""
    param = given["param"]._call(widen, (given["param"],))
    if AVERAGE in given:  # NaN marks one that has not started
        average = given[AVERAGE]
        started = torch.where(average != average, given["param"].type_as(average), average)
    given[STEP].add_(1)
    moments = {name.removeprefix(MOMENT): name for name in given if name.startswith(MOMENT)}
    state = {name: given[operand].type_as(param) for name, operand in moments.items()}
    state[STEP] = given[STEP].type_as(param).clone()

    passed = dict(state)
    grad = _gradient(given, param)
    param._trace.asks_dtypes = rule.reads is None
    returned = rule.function(param, grad, state, group)
    param._trace.asks_dtypes = False
    if returned is not None:
        raise TypeError("rule must change the parameter and its state in place, and return None")
    if unknown := state.keys() ^ {STEP, *moments}:
        raise KeyError(f"rule added or removed the state {unknown.pop()!r}: initial_state says what state there is")

    # An entry that the rule has replaced may be the very tensor that another is about to be stored in.
    values = {name: value if value is passed[name] else value.clone() for name, value in state.items()}
    _store(given, {"param": param, **{operand: values[name] for name, operand in moments.items()}})
    if AVERAGE in given:
        average.copy_(started.lerp_(given["param"].type_as(average), (1 - given["ema_decay"]).type_as(average)))


def _trace(rule: Traceable, batch: Batch, watcher: Watcher, operands: dict[str, Any], items: Sequence[int]) -> Part:
    trace = Trace(stand_in_class(), watcher, len(items), most_inputs=MOST_INPUTS if rule.reads is None else 0)
    trace.asks_dtypes, trace.facts.positions = False, items
    traits = {SKIP: trait.holds_one_value | trait.skips_call}
    given = {
        name: trace.stand_in(each, name, traits.get(name, trait.is_like_tensor)) for name, each in operands.items()
    }
    if sum(map(holds_tensors, trace.inputs)) > MOST_LISTS:
        raise ValueError(f"{rule.name}: initial_state names too many tensors: a step takes {MOST_LISTS} in all")
    group = batch.run.group
    if rule.reads is not None:
        group = rule.reads.options(group, given)
    elif isinstance(group.get("lr"), Tensor):
        group = group | {"lr": as_operand(group["lr"])}
    with torch.no_grad():
        trace.run(rule.name, _whole_step, rule, group, given)
    procedure = procedure_for(
        rule.name, trace.finish([]), tuple(trace.names), Form(is_step=True, count_at=list(operands).index(STEP))
    )
    if batch.layout is None or not procedure.needs_shapes:
        return Part(items, procedure, trace.inputs, None, batch.layout)
    from .._distributed.procedures import layout_of

    return Part(items, procedure, trace.inputs, None, layout_of(procedure, trace.inputs, len(items)))


def parts_of(
    rule: Traceable, batches: list[Batch], norm: Any, grad_scale: Tensor | None, found_inf: Tensor | None
) -> list[Part]:
    """Nothing runs yet, so a rule that cannot be traced changes no parameter."""
    parts, watcher = [], None
    for batch in batches:
        operands, items = batch.operands, len(batch.operands["param"])
        skip = norm.skips if norm and batch.run.group["skip_nonfinite"] else found_inf
        for name, cell in (
            ("norm", norm.unrounded if "max_grad_norm" in operands else None),
            ("grad_scale", grad_scale),
            (SKIP, skip),
        ):
            if cell is not None:
                operands[name] = cell if cell.device == batch.device else cell.to(batch.device)
        key = (batch.run.switches, *operands)
        if procedure := rule.procedures.get(key):
            traced = [Part(range(items), procedure, list(operands.values()), None, batch.layout)]
        else:
            operands["grad"] = tuple(operands["grad"])
            watcher = watcher or Watcher([value for each in batches for value in each.operands.values()])
            traced = trace_in_parts(functools.partial(_trace, rule, batch), watcher, operands, items, lambda _: None)
            if rule.reads is not None:
                rule.procedures[key] = traced[0].procedure
        for part in traced:
            if part.procedure.reduces:
                refuse_flat_shards(batch.run.parameters, "a rule's reductions and views")
        parts += traced
    return parts
