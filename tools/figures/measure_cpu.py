"""Times the CPU back end beside PyTorch on this machine, with PyTorch's number of threads. Needs no GPU."""

import argparse
import csv
from pathlib import Path

import torch
from measure import host_name
from measurements import DATA, ROOT

from eachwise._bench import command, rows
from eachwise._bench.workloads import Workload

# With their ops, if not all.
_SUITES = {"lists": [], "step": ["clip_adamw"], "fuse": ["lion"], "unary": []}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--into", type=Path, default=ROOT / DATA, help=f"default: {DATA}")
    torch.manual_seed(0)
    with (parser.parse_args().into / f"cpu-{torch.get_num_threads():03}.csv").open("w", buffering=1) as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(["host", "suite", "op", "dtype", "eachwise_us", "torch_us"])
        for suite, ops in _SUITES.items():
            cases = command._SUITES[suite].cases
            for op, dtype in ((op, dtype) for dtype in ("float32", "bfloat16") for op in ops or cases):
                row = rows.measure(
                    op, cases[op], Workload("resnet50", getattr(torch, dtype), torch.device("cpu")), 1, False
                )
                times = row.eachwise.eager_us, row.peers["torch"].eager_us
                writer.writerow([host_name(), suite, op, dtype, *(f"{each:.0f}" for each in times)])


if __name__ == "__main__":
    main()
