"""Clocks. Every time is in microseconds for one call."""

import functools
import itertools
import math
import statistics
import time
from collections.abc import Callable, Iterator, Sequence

import torch

from .case import Run

_SECONDS_A_SAMPLE = 0.004
_SECONDS_A_SLOW_SAMPLE = 0.05  # if a round of all the sets takes longer, the next sample goes on with it
_LEAST_CALLS = 20
_SAMPLES = 5


def synchronize(device: torch.device) -> None:
    if device.type == "cuda":
        torch.cuda.synchronize(device)


def _loop(rotation: Iterator[Run], count: int, device: torch.device) -> tuple[float, float]:
    """Seconds for each call: until the last one returns, and until its work is done."""
    runs = list(itertools.islice(rotation, count))
    synchronize(device)
    start = time.perf_counter()
    for run in runs:
        run()
    issued = time.perf_counter()
    synchronize(device)
    return (issued - start) / count, (time.perf_counter() - start) / count


def _sampler(runs: Sequence[Run], device: torch.device) -> Callable[[], tuple[float, float]]:
    rotation = itertools.cycle(runs)
    warming = _loop(rotation, len(runs), device)[1]
    least = min(len(runs), math.ceil(_SECONDS_A_SLOW_SAMPLE / warming))
    call = _loop(rotation, least, device)[1]
    # The device idles until the first call has launched, which must not count for much.
    seconds = max(_SECONDS_A_SAMPLE, min(_LEAST_CALLS * call, _SECONDS_A_SLOW_SAMPLE))
    count = least * max(1, round(seconds / (least * call)))
    return functools.partial(_loop, rotation, count, device)


def times_in_turns(contestants: Sequence[Sequence[Run]], device: torch.device) -> list[tuple[float, float]]:
    """The eager and the host time of each, from samples that they take in turns."""
    samplers = [_sampler(runs, device) for runs in contestants]
    rounds = [[sample() for sample in samplers] for _ in range(_SAMPLES)]
    clocks = (zip(*samples, strict=True) for samples in zip(*rounds, strict=True))
    return [(statistics.median(eager) * 1e6, statistics.median(host) * 1e6) for host, eager in clocks]


def eager_and_host_time(runs: Sequence[Run], device: torch.device) -> tuple[float, float]:
    """A plain Python loop with one synchronization at its end; and the part of that which the host spent in calls."""
    return times_in_turns([runs], device)[0]


def host_time_after(prepare: Run, run: Run, device: torch.device) -> float:
    """The median, with `prepare` before each call and not counted."""
    times = []
    for _ in range(_LEAST_CALLS):
        prepare()
        started = time.perf_counter()
        run()
        times.append(time.perf_counter() - started)
    synchronize(device)
    return statistics.median(times) * 1e6


def gpu_time(runs: Sequence[Run], least_calls: int = _LEAST_CALLS) -> float:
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
