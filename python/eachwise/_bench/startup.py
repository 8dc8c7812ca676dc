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

from .. import _binding, foreach, fuse


def _print_seconds(device: str) -> None:
    def repeated(count: int, step: Callable[[torch.Tensor], torch.Tensor]) -> object:
        return fuse(lambda x: functools.reduce(lambda y, _: step(y), range(count), x))(floats)

    def sums(x: torch.Tensor) -> torch.Tensor:
        return functools.reduce(torch.add, [(x + shift).sum() for shift in range(100)])

    xs = [torch.ones(1000, device=device, dtype=torch.bfloat16) for _ in range(200)]
    floats = [x.float() for x in xs]
    steps: dict[str, Callable[[], object]] = {
        "build the binding": _binding.load,
        # The first op pays for starting NVRTC; the second shows what one more kernel costs.
        "compile the first kernel": lambda: foreach.mul_(xs, 1.0),
        "compile a kernel": lambda: foreach.addcmul_(xs, xs, xs, 0.5),
        "100 `sin`": lambda: repeated(100, torch.sin),
        "100 sums": lambda: fuse(sums)(floats),
        "2,000 additions": lambda: repeated(2000, lambda y: y + 0.5),
    }
    seconds = {}
    for name, step in list(steps.items())[: None if device == "cuda" else 1]:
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
