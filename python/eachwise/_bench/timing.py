"""Clocks. Every time is in microseconds for one call."""

import itertools
import statistics
import time
from collections.abc import Sequence

import torch

from .case import Run

_SECONDS_A_SAMPLE = 0.004
_SAMPLES = 5


def synchronize(device: torch.device) -> None:
    if device.type == "cuda":
        torch.cuda.synchronize(device)


def _loop(runs: Sequence[Run], rounds: int, device: torch.device) -> tuple[float, float]:
    """Seconds until the last call returns, and until its work is done."""
    synchronize(device)
    start = time.perf_counter()
    for _ in range(rounds):
        for run in runs:
            run()
    issued = time.perf_counter()
    synchronize(device)
    return issued - start, time.perf_counter() - start


def eager_and_host_time(runs: Sequence[Run], device: torch.device) -> tuple[float, float]:
    """A plain Python loop with one synchronization at its end; and the part of that which the host spent in calls."""
    _loop(runs, 1, device)
    rounds = max(1, round(_SECONDS_A_SAMPLE / _loop(runs, 1, device)[1]))
    host, eager = zip(*(_loop(runs, rounds, device) for _ in range(_SAMPLES)), strict=True)
    scale = 1e6 / (rounds * len(runs))
    return statistics.median(eager) * scale, statistics.median(host) * scale


def gpu_time(runs: Sequence[Run], least_calls: int = 20) -> float:
    """The median of replays of a graph that makes the calls back to back."""
    calls = list(runs) * -(-least_calls // len(runs))
    graph = torch.cuda.CUDAGraph()
    # torch.cuda.graph() would first collect garbage and empty the allocator's cache, which takes longer than the rest.
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        graph.capture_begin()
        try:
            for run in calls:
                run()
        finally:
            graph.capture_end()
    events = [torch.cuda.Event(enable_timing=True) for _ in range(_SAMPLES + 3)]
    for event in events:
        graph.replay()
        event.record()
    torch.cuda.synchronize()
    milliseconds: float = statistics.median(a.elapsed_time(b) for a, b in itertools.pairwise(events))
    return milliseconds * 1e3 / len(calls)


def ceiling(device: torch.device) -> float:
    """The bandwidth of a large elementwise read and write, in bytes a microsecond."""
    size = 2**30 if device.type == "cuda" else 2**27
    source = torch.rand(size // 4, device=device)
    target = torch.empty_like(source)
    runs = [lambda: torch.neg(source, out=target)]
    eager = eager_and_host_time(runs, device)[0]
    return 2 * size / (gpu_time(runs) if device.type == "cuda" else eager)
