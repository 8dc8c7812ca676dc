"""The one-time costs, measured in new processes on an empty cache."""

import functools
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable

import torch

from .. import _binding, foreach, fuse, fuse_step
from . import shape_cases
from .workloads import WORKLOADS


def _first_calls(device: str) -> dict[str, Callable[[], object]]:
    def repeated(count: int, step: Callable[[torch.Tensor], torch.Tensor]) -> object:
        return fuse(lambda x: functools.reduce(lambda y, _: step(y), range(count), x))(floats)

    def sums(x: torch.Tensor) -> torch.Tensor:
        return functools.reduce(torch.add, [(x + shift).sum() for shift in range(100)])

    def shaped(name: str, has_backward: bool) -> Callable[[], object]:
        plain, item_of = shape_cases.DIFFERENTIABLE[name]
        dtype = torch.float16 if has_backward else torch.bfloat16  # so that no kernel is known from another row
        item = [each.requires_grad_(has_backward) for each in item_of(torch.ones(64, 4096, device=device, dtype=dtype))]
        cotangent = torch.ones_like(item[0])
        return lambda: fuse(plain)(*item).backward(cotangent) if has_backward else fuse(plain)(*item)

    def five_steps() -> object:
        fuse_step(optimizer)
        return [optimizer.step() for _ in range(5)]

    parameters = [torch.ones(shape, device=device, requires_grad=True) for shape in WORKLOADS["resnet50"]]
    torch.autograd.backward(parameters, [torch.ones_like(each) for each in parameters])
    optimizer = torch.optim.AdamW(parameters)
    xs = [torch.ones(1000, device=device, dtype=torch.bfloat16) for _ in range(200)]
    floats = [x.float() for x in xs]
    steps: dict[str, Callable[[], object]] = {
        # The first op pays for starting NVRTC; the second shows what one more kernel costs.
        "compile the first kernel": lambda: foreach.mul_(xs, 1.0),
        "compile a kernel": lambda: foreach.addcmul_(xs, xs, xs, 0.5),
        "100 `sin`": lambda: repeated(100, torch.sin),
        "100 sums": lambda: fuse(sums)(floats),
        "2,000 additions": lambda: repeated(2000, lambda y: y + 0.5),
        "five steps of an unchanged AdamW": five_steps,
    }
    for name in ("bias_gelu", "rms_norm", "modulated_layer_norm", "softmax"):
        steps |= {f"`{name}`": shaped(name, False), f"`{name}`, with its backward": shaped(name, True)}
    return steps


def _print_seconds(device: str) -> None:
    steps = {"build the binding": _binding.load, **(_first_calls(device) if device == "cuda" else {})}
    seconds = {}
    for name, step in steps.items():
        start = time.perf_counter()
        step()
        seconds[name] = time.perf_counter() - start
    print(json.dumps(seconds))


def measure(device: str) -> dict[str, float]:
    """In seconds."""
    with tempfile.TemporaryDirectory() as cache:
        command, environment = [sys.executable, "-m", __name__, device], {**os.environ, "EACHWISE_CACHE_DIR": cache}
        cold, warm = (json.loads(subprocess.check_output(command, env=environment)) for _ in range(2))
    loads = {"load the binding": "build the binding", "load a cached kernel": "compile a kernel"}
    times: dict[str, float] = {name: warm[step] for name, step in loads.items() if step in warm} | cold
    return times


if __name__ == "__main__":
    _print_seconds(sys.argv[1])
