"""The second pass of a step: a rule, traced with all that a step does around it, to make one pass over memory."""

import functools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .. import _binding
from .._distributed.fsdp import refuse_flat_shards
from .._trace.parts import Part, trace_in_parts
from .._trace.per_item import holds_tensors, of_items
from .._trace.precision import noise, round_stochastically, widen
from .._trace.procedure import Form, procedure_for
from .._trace.record import MOST_INPUTS, MOST_LISTS, needs_shapes
from .._trace.staged import Staged
from .._trace.stand_in import stand_in_class
from .._trace.table import trait
from .._trace.trace import Trace
from .._trace.watcher import Watcher
from . import _codes, _masters
from ._batches import MOMENT, Batch
from ._codes import CODES, SCALES
from ._kinds import Kind
from ._options import Group, as_operand
from ._pure import State, Traceable
from ._slots import AVERAGE, STEP

SKIP = "skip"
"""The operand that calls a step off from the device."""

_LOW_BITS = MOMENT + _masters.LOW_BITS
_CLIP_GUARD = 1e-6  # as in torch.nn.utils.clip_grad_norm_
_NOTE_ON_NUMBERS = ". A pure rule's `numbers` are tensors too, and its `switches` are not"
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


def _weight(given: dict[str, Any], kind: Kind) -> Any:
    """The master weight if there is one, and else the parameter."""
    return given["param"] if kind.master is None else _masters.join(given["param"], given[_LOW_BITS], *kind.master)


def _load(rule: Traceable, given: dict[str, Any], param: Tensor) -> State:
    state = {}
    for operand in given:
        name = operand.removeprefix(MOMENT).removesuffix(CODES)
        if operand.endswith(CODES):
            values = _codes.decode(given[operand], given[MOMENT + name + SCALES], rule.is_signed(name))
            state[name] = values.clone().type_as(param)  # a write to a view would take memory
        elif operand.startswith(MOMENT) and not operand.endswith(SCALES) and operand != _LOW_BITS:
            state[name] = given[operand].type_as(param)
    return state


def _store(rule: Traceable, batch: Batch, given: dict[str, Any], values: dict[str, Any]) -> None:
    """`values` has the parameter first, and then the moments, by their operands' names."""
    master, at_random = batch.kind.master, batch.run.group["stochastic_rounding"]
    if at_random or batch.kind.is_coded:
        place = given["position"] * _PLACES_APART + given["offset"]
        streams = given[STEP].long() * _STREAMS_A_STEP + given["seed"]
    for index, (name, value) in enumerate(values.items()):
        if name + CODES in given:
            is_signed, scales = rule.is_signed(name.removeprefix(MOMENT)), given[name + SCALES]
            found = _codes.encode(value, scales, is_signed, noise(given["param"], place, streams + index))
            given[name + CODES].copy_(found[0])
            scales.copy_(found[1])
        elif name == "param" and master is not None:
            found = _masters.split(value, *master, noise(given[name], place, streams) if at_random else None)
            given[name].copy_(found[0])
            given[_LOW_BITS].copy_(found[1])
        elif name == "param" and at_random and batch.kind.is_coded_bfloat16:  # has no time to hash each element
            given[name].copy_(_masters.without_low_bits(value, noise(given[name], place, streams)))
        elif at_random:
            given[name].copy_(given[name]._call(round_stochastically, (value, given[name], place, streams + index)))
        else:
            given[name].copy_(value)


def _whole_step(rule: Traceable, batch: Batch, group: Group, given: dict[str, Any]) -> bool:
    """What a step does to one parameter. `given` has a stand-in for each operand of the batch.

    Says whether the batch is sharded, and the rule itself has views, dimensions or state of another shape.
    """
    param = given["param"]._call(widen, (given["param"],))
    if batch.kind.master is not None:
        param.copy_(_weight(given, batch.kind))
    if AVERAGE in given:  # NaN marks one that has not started
        average = given[AVERAGE]
        started = torch.where(average != average, _weight(given, batch.kind).type_as(average), average)
    given[STEP].add_(1)
    moments = _load(rule, given, param)
    state = {**moments, STEP: given[STEP].type_as(param).clone()}

    passed, trace = dict(state), param._trace
    grad = _gradient(given, param)
    first = len(trace.steps)
    if rule.reads is None:
        trace.asks_dtypes, trace.most_inputs = True, MOST_INPUTS
    else:
        trace.is_pure, trace.note_on_values = True, _NOTE_ON_NUMBERS
    trace.outside = []
    returned = rule.function(param, grad, state, group)
    trace.asks_dtypes, trace.most_inputs, trace.is_pure = False, 0, False
    has_shapes = batch.layout is not None and (batch.kind.own_shapes or any(map(needs_shapes, trace.steps[first:])))
    if returned is not None:
        raise TypeError("rule must change the parameter and its state in place, and return None")
    if unknown := state.keys() ^ passed.keys():
        raise KeyError(f"rule added or removed the state {unknown.pop()!r}: initial_state says what state there is")

    # An entry that the rule has replaced may be the very tensor that another is about to be stored in.
    values = {name: value if value is passed[name] else value.clone() for name, value in state.items()}
    _store(rule, batch, given, {"param": param, **{MOMENT + name: values[name] for name in moments}})
    if AVERAGE in given:
        weight = _weight(given, batch.kind).type_as(average)
        average.copy_(started.lerp_(weight, (1 - given["ema_decay"]).type_as(average)))
    return bool(has_shapes)


def _trace(rule: Traceable, batch: Batch, watcher: Watcher, operands: dict[str, Any], items: Sequence[int]) -> Part:
    """What it has `returned` is whether the part holds only for parameters of these shapes, dtypes and devices."""
    trace = Trace(stand_in_class(), watcher, len(items), most_inputs=0)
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
        has_shapes = trace.run(rule.name, _whole_step, rule, batch, group, given)
    count_at = None if batch.kind.own_shapes else list(operands).index(STEP)
    form = Form(is_step=True, count_at=count_at, is_rough=batch.kind.is_coded)
    procedure: Any = procedure_for(rule.name, trace.finish([]), tuple(trace.names), form)
    if trace.outside:
        procedure = Staged(procedure, trace, batch.layout)
        return Part(items, procedure, trace.inputs, True)
    if not has_shapes:
        return Part(items, procedure, trace.inputs, trace.facts.were_asked(), batch.layout)
    from .._distributed.procedures import layout_of

    return Part(items, procedure, trace.inputs, True, layout_of(procedure, trace.inputs, len(items)))


def _on(device: torch.device, cell: Tensor) -> Tensor:
    return cell if cell.device == device else cell.to(device)


def add_cells(batches: list[Batch], norm: Any, grad_scale: Tensor | None, found_inf: Tensor | None) -> list[Batch]:
    """Adds the operands that come from the first pass and from a `GradScaler`."""
    for batch in batches:
        operands = batch.operands
        if "max_grad_norm" in operands:
            operands["norm"] = _on(batch.device, norm.unrounded)
        if grad_scale is not None:
            operands["grad_scale"] = _on(batch.device, grad_scale)
        if (skip := norm.skips if norm and batch.run.group["skip_nonfinite"] else found_inf) is not None:
            operands[SKIP] = _on(batch.device, skip)
    return batches


def _room(rule: Traceable, batch: Batch, is_particular: bool) -> list[Part]:
    """Where a pure rule's parts are kept, each with the inputs that follow the batch's operands."""
    if rule.traces is None:
        return []
    key = (batch.run.switches, batch.run.group["stochastic_rounding"], batch.kind, batch.layout, *batch.operands)
    if not is_particular:
        return rule.traces.known(*key)
    params = batch.operands["param"]
    forms = _binding.load().forms_of(params), *map(type, batch.operands.values()), *map(type, params)
    return rule.traces.known(forms, *key)


def known_parts(rule: Traceable, batch: Batch) -> list[Part]:
    """None if the rule must be traced."""
    operands = batch.operands
    if known := _room(rule, batch, False):
        inputs = [*operands.values(), *known[0].inputs]
        return [Part(range(len(operands["param"])), known[0].procedure, inputs, None, batch.layout)]
    operands["grad"] = tuple(operands["grad"])
    known = _room(rule, batch, True).copy()
    return [part._replace(inputs=of_items(operands.values(), part.items) + part.inputs) for part in known]


def parts_of(rule: Traceable, batches: list[Batch]) -> list[Part]:
    """Nothing runs yet, so a rule that cannot be traced changes no parameter."""
    parts, watcher = [], None
    for batch in batches:
        operands, items = batch.operands, len(batch.operands["param"])
        if not (traced := known_parts(rule, batch)):
            watcher = watcher or Watcher([value for each in batches for value in each.operands.values()])
            traced = trace_in_parts(functools.partial(_trace, rule, batch), watcher, operands, items, lambda _: None)
            is_particular = len(traced) > 1 or traced[0].returned
            if (
                rule.traces is not None
                and (is_particular or traced[0].procedure.needs_shapes)
                and not batch.run.compact
            ):
                rule.traces.are_elementwise = False
            # Replaced at once, since other threads may be tracing the same, or running it.
            _room(rule, batch, is_particular)[:] = [
                part._replace(inputs=part.inputs[len(operands) :]) for part in traced
            ]
        parts += _unless_flat(batch, traced)
    return parts


def _unless_flat(batch: Batch, parts: list[Part]) -> list[Part]:
    for part in parts:
        if part.procedure.reduces or batch.kind.own_shapes:
            what = "state_dtype=torch.int8" if batch.kind.is_coded else "a rule's reductions and views"
            refuse_flat_shards(batch.run.parameters, what)
            break
    return parts


def known_parts_of(rule: Traceable, batches: list[Batch]) -> list[Part]:
    """None unless all are known."""
    parts = []
    for batch in batches:
        if not (known := known_parts(rule, batch)):
            return []
        parts += _unless_flat(batch, known)
    # Another thread may just have found that the state needs a check.
    return parts if rule.traces is not None and rule.traces.are_elementwise else []
