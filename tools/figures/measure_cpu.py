"""Times the CPU back end beside PyTorch on this machine, with PyTorch's number of threads. Needs no GPU."""

import argparse
import csv
import statistics
from pathlib import Path

import torch
from measure import host_name
from measurements import DATA, ROOT

from eachwise._bench import command, timing
from eachwise._bench.workloads import Workload

# With their ops, if not all.
_SUITES = {"lists": [], "step": ["clip_adamw"], "fuse": ["lion"], "unary": [], "memory": ["int8_master24"]}
_CPU = torch.device("cpu")


def _times(suite: str, op: str, dtype: str, checks: bool) -> tuple[float, float]:
    """Ours and PyTorch's."""
    inputs = command._SUITES[suite].cases[op].inputs(Workload("resnet50", getattr(torch, dtype), _CPU))
    if checks:
        inputs.check()
    (ours, _), (theirs, _) = timing.times_in_turns([[inputs.ours], [inputs.peers["torch"]]], _CPU)
    return ours, theirs


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--into", type=Path, default=ROOT / DATA, help=f"default: {DATA}")
    parser.add_argument("--rounds", type=int, default=5, help="over all jobs, since a shared host drifts; default: 5")
    options = parser.parse_args()
    torch.manual_seed(0)
    jobs = [
        (suite, op, dtype)
        for suite, ops in _SUITES.items()
        for dtype in ("float32", "bfloat16")
        for op in ops or command._SUITES[suite].cases
    ]
    rounds = [[_times(*job, checks=index == 0) for job in jobs] for index in range(options.rounds)]
    with (options.into / f"cpu-{torch.get_num_threads():03}.csv").open("w") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(["host", "suite", "op", "dtype", "eachwise_us", "torch_us"])
        for job, samples in zip(jobs, zip(*rounds, strict=True), strict=True):
            _, times = statistics.median_low((theirs / ours, (ours, theirs)) for ours, theirs in samples)
            writer.writerow([host_name(), *job, *(f"{each:.0f}" for each in times)])


if __name__ == "__main__":
    main()
