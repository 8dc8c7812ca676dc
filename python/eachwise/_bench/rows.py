"""Checks and times one case on one workload."""

import contextlib
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch

from . import timing
from .case import Case, Run
from .workloads import Workload

_MOST_SETS = 32


@dataclass
class Times:
    gpu_us: float | None
    eager_us: float
    host_us: float
    first_call_s: float  # with any compilation


@dataclass
class Row:
    workload: str
    op: str
    dtype: str
    floor_us: float
    eachwise: Times
    peers: dict[str, Times]
    extra_bytes: int | None  # the most device memory that one call holds
    renewed_host_us: float | None = None  # with new gradient tensors for each call
    state_bytes: dict[str, float] | None = None

    @property
    def share(self) -> float:
        return self.floor_us / (self.eachwise.gpu_us or self.eachwise.eager_us)


def _seconds(run: Run, device: torch.device, calls: int = 1) -> float:
    timing.synchronize(device)
    started = time.perf_counter()
    for _ in range(calls):
        run()
    timing.synchronize(device)
    return time.perf_counter() - started


def _make_room() -> None:
    """A graph has a pool of its own, which neither uses the cached memory nor is used again."""
    if torch.cuda.memory_reserved() > 2**33:
        torch.cuda.empty_cache()


def _time(runs: Sequence[Run], device: torch.device, in_graph: bool) -> Times:
    first_call = _seconds(runs[0], device)
    eager, host = timing.eager_and_host_time(runs, device)
    _make_room()
    # A call of a millisecond gains nothing from being repeated, and a graph of very many launches is slow to build.
    gpu = timing.gpu_time(runs, least_calls=20 if eager < 1000 else 1) if in_graph else None
    return Times(gpu, eager, host, first_call)


def _time_in_turns(contestants: Sequence[Sequence[Run]], device: torch.device, first_calls: int) -> list[Times]:
    firsts = [[_seconds(run, device, first_calls) for run in runs] for runs in contestants]
    found = timing.times_in_turns(contestants, device)
    return [Times(None, eager, host, first[0]) for (eager, host), first in zip(found, firsts, strict=True)]


def _extra_bytes(run: Run) -> int:
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    run()
    return torch.cuda.max_memory_allocated() - before


def measure(op: str, case: Case, workload: Workload, ceiling: float, slow_peers: bool) -> Row:
    device = workload.device
    on_gpu = device.type == "cuda"
    with case.around_ours():
        first_call = _seconds(case.inputs(replace(workload)).ours, device, case.first_calls)
    if on_gpu:
        _make_room()
    sets = [case.inputs(workload)]
    sets[0].check()
    if on_gpu:
        # Enough sets to exceed four times the L2 cache, so that no call finds its inputs there.
        wanted = 4 * torch.cuda.get_device_properties(device).L2_cache_size
        while workload.lists_made * workload.list_bytes <= wanted and len(sets) < _MOST_SETS:
            sets.append(case.inputs(workload))

    in_graph = on_gpu and case.can_be_captured
    names = [name for name in sets[0].peers if slow_peers or name not in case.slow_peers]
    own, others = [each.ours for each in sets], [[each.peers[name] for each in sets] for name in names]
    with case.around_ours():
        ours, *found = (
            _time_in_turns([own, *others], device, case.first_calls)
            if case.is_interleaved or (not on_gpu and case.around_ours is contextlib.nullcontext)
            else [_time(own, device, in_graph)]
        )
        extra = _extra_bytes(sets[0].ours) if on_gpu else None
    ours.first_call_s = first_call
    peers = dict(zip(names, found or [_time(runs, device, in_graph) for runs in others], strict=True))
    renewed = None if sets[0].renew is None else timing.host_time_after(sets[0].renew, sets[0].ours, device)
    dtype = str(workload.dtype).removeprefix("torch.")
    floor = sets[0].bytes / ceiling if sets[0].floor_us is None else sets[0].floor_us()
    state = None if sets[0].state_bytes is None else sets[0].state_bytes()
    return Row(workload.name, op, dtype, floor, ours, peers, extra, renewed, state)
