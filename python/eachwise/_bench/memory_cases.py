"""AdamW with 8-bit state, master weights and offload, beside those other libraries' that are installed."""

import functools
import importlib
import importlib.util
import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from .. import optim
from . import timing
from .case import Case, Inputs, Run
from .optimizer_step_cases import renewal
from .workloads import Workload

_LR = 2**-5

# Each library's module, class and options.
PEERS: dict[str, tuple[str, str, dict[str, Any]]] = {
    "torch": ("torch.optim", "AdamW", {"fused": True}),
    "flashoptim": ("flashoptim", "FlashAdamW", {"master_weight_bits": 24}),
    "bitsandbytes": ("bitsandbytes.optim", "AdamW8bit", {}),
    "torchao": ("torchao.optim", "AdamW8bit", {"bf16_stochastic_round": True}),
}


def peer_step(name: str, parameters: list[Tensor]) -> Run:
    module, kind, options = PEERS[name]
    made = functools.cache(lambda: getattr(importlib.import_module(module), kind)(parameters, lr=_LR, **options))
    return lambda: made().step()


def _pinned_copy_speed(device: torch.device) -> float:
    """In bytes a microsecond, of the slower direction."""
    host = torch.ones(2**28, dtype=torch.uint8, pin_memory=True)
    there = torch.empty_like(host, device=device)
    copies = (functools.partial(to.copy_, source, non_blocking=True) for to, source in ((there, host), (host, there)))
    return host.nbytes / max(timing.eager_and_host_time([copy], device)[0] for copy in copies)


def _state_bytes(make: Callable[[], optim.Optimizer], elements: int) -> dict[str, float]:
    """The device's memory for each parameter, at its peaks."""
    peaks = {}

    def measure(name: str, run: Run, before: int) -> None:
        torch.cuda.reset_peak_memory_stats()
        run()
        peaks[name] = (torch.cuda.max_memory_allocated() - before) / elements

    optimizer, before = make(), torch.cuda.memory_allocated()
    measure("first step", optimizer.step, before)
    measure("later step", optimizer.step, before)
    measure("load", functools.partial(make().load_state_dict, optimizer.state_dict()), torch.cuda.memory_allocated())
    return peaks


def _inputs(options: dict[str, Any], peers: list[str], workload: Workload) -> Inputs:
    parameters, on_gpu = workload.parameters(), workload.device.type == "cuda"
    make = functools.partial(optim.AdamW, parameters, lr=_LR, **options)
    optimizer = make()

    def check() -> None:
        """A first step moves each element by the rate times g / (g + eps), since its gradient g is positive."""
        gradients = [each.grad for each in parameters if each.grad is not None]
        norm = math.hypot(*(float(each.float().norm()) for each in gradients))
        eps = 1e-8 * max(1, norm / options.get("max_grad_norm", math.inf))  # as if the gradients were not clipped
        expected = [
            each.detach().float() * (1 - _LR * 0.01) - _LR / (1 + eps / gradient.float())
            for each, gradient in zip(parameters, gradients, strict=True)
        ]
        optimizer.step()
        tolerance = 2**-15 if options.get("master_bits") else torch.finfo(workload.dtype).eps
        for found, wanted in zip(optimizer.master_parameters(), expected, strict=True):
            torch.testing.assert_close(found, wanted, rtol=tolerance + 1e-5, atol=1e-5)

    elements, weight = sum(workload.lengths), workload.dtype.itemsize
    low = options["master_bits"] // 8 - 2 if options.get("master_bits") and weight == 2 else 0
    moments, scales = (2, 2 * 4 / 64) if options.get("state_dtype") is torch.int8 else (2 * weight, 0)
    installed = [name for name in peers if name == "torch" or (on_gpu and importlib.util.find_spec(name))]
    moved = round(elements * (3 * weight + 2 * (low + moments + scales)))
    inputs = Inputs(optimizer.step, {name: peer_step(name, parameters) for name in installed}, check, moved)
    inputs.renew = renewal(parameters)
    if on_gpu:
        inputs.state_bytes = functools.partial(_state_bytes, make, elements)
    if on_gpu and options.get("offload"):
        inputs.floor_us = lambda: elements * (low + moments) / _pinned_copy_speed(workload.device)
    return inputs


def _case(peers: str, **options: Any) -> Case:
    inputs = functools.partial(_inputs, options, ["torch", *peers.split()])
    return Case(inputs, can_be_captured=False, slow_peers=["torchao"])


CASES = {
    "int8_master24": _case("flashoptim", state_dtype=torch.int8, master_bits=24),
    "int8_stochastic": _case("bitsandbytes torchao", state_dtype=torch.int8, stochastic_rounding=True),
    "stochastic": _case("", stochastic_rounding=True),
    "offload": _case("", state_dtype=torch.int8, master_bits=24, offload=True, max_grad_norm=1.0),
}
