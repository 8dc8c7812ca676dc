"""One step: sort the parameters into batches, take their gradients' norm, and update each batch."""

import itertools
from typing import Any

import torch
from torch import Tensor

from .. import _norm
from .._distributed import shards_of
from .._distributed.fsdp import refuse_flat_shards
from .._trace.parts import run_parts
from .._trace.procedure import UNLESS_DENSE
from ._batches import Batch, batches_of, runs_of
from ._options import as_operand
from ._pure import traceable
from ._update import add_cells, known_parts_of, parts_of


def _scaler_value(value: Any) -> Tensor | None:
    return None if value is None else shards_of(as_operand(torch.as_tensor(value, dtype=torch.float32)))


def _measure(batches: list[Batch], grad_scale: Tensor | None, found_inf: Tensor | None) -> _norm.Norm:
    whole: list[Any] = []
    shards: dict[Any, list[Tensor]] = {}
    for batch in batches:
        if batch.layout is None:
            whole.append(batch.operands["grad"])
        else:
            shards.setdefault(batch.layout, []).extend(shards_of(batch.operands["grad"]))
    gradients = whole[0] if len(whole) == 1 else list(itertools.chain.from_iterable(whole))
    if not shards and (norm := _norm.on_one_device(gradients, 2, None, grad_scale, found_inf)):
        return norm
    device = batches[0].device
    parts = _norm.partial_norms(list(gradients), shards, 2, device)
    grad_scale, found_inf = (None if each is None else each.to(device) for each in (grad_scale, found_inf))
    if norm := _norm.on_one_device(parts, 2, None, grad_scale, found_inf):
        return norm
    # Under a mode that must see every op, or on a device that the engine lacks.
    total = _norm.local_norm(parts, 2) / (1 if grad_scale is None else grad_scale)
    skips = ~total.isfinite() if found_inf is None else ~total.isfinite() | (found_inf != 0)
    return _norm.Norm(total, total.float(), skips.float())


def take_step(optimizer: Any) -> Tensor | None:
    """Gives the gradients' norm, if a group wants it."""
    rule = traceable(optimizer)
    runs = runs_of(optimizer, rule.reads)
    measures = False
    checks_state = rule.traces is None or not rule.traces.are_elementwise
    for run in runs:
        checks_state |= run.compact is not None
        if optimizer._needs_shapes:
            refuse_flat_shards(run.parameters, rule.name)
        if run.measures:
            measures = True
            refuse_flat_shards(run.parameters, "max_grad_norm and skip_nonfinite")
    grad_scale = found_inf = None  # GradScaler sets them for the length of a step
    if "grad_scale" in (attributes := vars(optimizer)) or "found_inf" in attributes:
        grad_scale, found_inf = _scaler_value(attributes.get("grad_scale")), _scaler_value(attributes.get("found_inf"))

    batches = batches_of(optimizer, runs, checks_state)
    if not batches:
        devices = (param.device for group in optimizer.param_groups for param in group["params"])
        return torch.zeros((), dtype=torch.float32, device=next(devices, None)) if measures else None
    norm = _measure(batches, grad_scale, found_inf) if measures else None
    add_cells(batches, norm, grad_scale, found_inf)
    if checks_state:
        run_parts(parts_of(rule, batches))
    elif not (parts := known_parts_of(rule, batches)) or not run_parts(parts, UNLESS_DENSE):
        # The rule must be traced, some state must be repaired, or some item is PyTorch's.
        run_parts(parts_of(rule, add_cells(batches_of(optimizer, runs, True), norm, grad_scale, found_inf)))
    return norm.rounded if norm else None
