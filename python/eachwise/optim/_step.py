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
from ._update import parts_of, traceable


def _scaler_value(value: Any) -> Tensor | None:
    return None if value is None else shards_of(as_operand(torch.as_tensor(value, dtype=torch.float32)))


def _measure(batches: list[Batch], grad_scale: Tensor | None, found_inf: Tensor | None) -> _norm.Norm:
    whole = [batch.operands["grad"] for batch in batches if batch.layout is None]
    gradients = whole[0] if len(whole) == 1 else list(itertools.chain.from_iterable(whole))
    if len(whole) == len(batches) and (norm := _norm.on_one_device(gradients, 2, None, grad_scale, found_inf)):
        return norm
    shards: dict[Any, list[Tensor]] = {}
    for batch in batches:
        if batch.layout is not None:
            shards.setdefault(batch.layout, []).extend(shards_of(batch.operands["grad"]))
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
    for run in runs:
        if run.measures:
            measures = True
            refuse_flat_shards(run.parameters, "max_grad_norm and skip_nonfinite")
    grad_scale = found_inf = None  # GradScaler sets them for the length of a step
    if "grad_scale" in (attributes := vars(optimizer)) or "found_inf" in attributes:
        grad_scale, found_inf = _scaler_value(attributes.get("grad_scale")), _scaler_value(attributes.get("found_inf"))

    checks_state = rule.reads is None  # a user's rule may ask anything about its state while it is traced
    batches = batches_of(optimizer, runs, checks_state)
    if not batches:
        devices = (param.device for group in optimizer.param_groups for param in group["params"])
        return torch.zeros((), dtype=torch.float32, device=next(devices, None)) if measures else None
    norm = _measure(batches, grad_scale, found_inf) if measures else None
    if not run_parts(parts_of(rule, batches, norm, grad_scale, found_inf), 0 if checks_state else UNLESS_DENSE):
        # Some state must be repaired, or some item is PyTorch's.
        run_parts(parts_of(rule, batches_of(optimizer, runs, True), norm, grad_scale, found_inf))
    return norm.rounded if norm else None
