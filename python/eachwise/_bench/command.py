"""`python -m eachwise bench`: picks the rows, and prints them."""

import argparse
import itertools
import json
import sys
from dataclasses import asdict, dataclass
from typing import Any

import torch

from . import (
    enable_cases,
    fuse_cases,
    list_cases,
    memory_cases,
    optimizer_step_cases,
    reduction_cases,
    rule_cases,
    shape_cases,
    startup,
    timing,
    training_cases,
    unchanged_cases,
)
from .case import Case
from .rows import Row, Times, measure
from .workloads import LISTS, WORKLOADS, Workload

_DTYPES = {"bf16": "bfloat16", "fp16": "float16", "fp32": "float32"}


@dataclass
class Suite:
    cases: dict[str, Case]
    workloads: list[str]
    dtype: str


_SUITES = {
    "lists": Suite(list_cases.CASES, LISTS, "bfloat16"),
    "unary": Suite(list_cases.UNARY_CASES, ["resnet50"], "float32"),
    "reductions": Suite(reduction_cases.CASES, ["one_large"], "bfloat16"),
    "fuse": Suite(fuse_cases.CASES, ["resnet50", "lora448"], "float32"),
    "shapes": Suite(shape_cases.CASES, [], "bfloat16"),
    "step": Suite(optimizer_step_cases.CASES, ["uniform50", "lora448", "resnet50", "gpt2"], "float32"),
    "memory": Suite(memory_cases.CASES, ["gpt2", "qwen2_0.5b"], "bfloat16"),
    "training": Suite(training_cases.CASES, ["gpt2"], "float32"),
    "optimizers": Suite(unchanged_cases.CASES, ["resnet50", "vit_b_16"], "float32"),
    "rules": Suite(rule_cases.CASES, [], "float32"),
    "overloads": Suite(enable_cases.OVERLOAD_CASES, ["resnet50", "one_small"], "float32"),
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    many: dict[str, Any] = {"nargs": "+", "action": "extend"}
    parser.add_argument("--suite", choices=[*_SUITES, "startup"], default="lists", help="default: lists")
    parser.add_argument("--workload", choices=list(WORKLOADS), **many, help="default: the suite's")
    parser.add_argument("--op", **many, help=f"default: all of the suite; for lists, {', '.join(list_cases.CASES)}")
    parser.add_argument("--dtype", choices=[*_DTYPES, *_DTYPES.values()], **many, help="default: the suite's")
    parser.add_argument(
        "--compile", action="store_true", help="time torch.compile too, where it is a peer; takes minutes"
    )
    parser.add_argument("--cpu", action="store_true", help="run on the CPU, also where there is a GPU")
    parser.add_argument("--json", action="store_true", help="print JSON in place of the table")


def _cells(row: Row, peer: str, times: Times) -> list[str]:
    def number(value: float | None, digits: int = 1) -> str:
        return "-" if value is None else f"{value:,.{digits}f}"

    ours = row.eachwise
    return [
        *(row.workload, row.op, row.dtype, number(row.floor_us)),
        *(number(ours.gpu_us), number(row.share, 2), number(ours.eager_us), number(ours.host_us)),
        *(
            peer,
            number(times.gpu_us),
            number(row.floor_us / (times.gpu_us or times.eager_us), 2),
            number(times.eager_us),
        ),
        f"{times.eager_us / ours.eager_us:.2f}x",
        f"{ours.first_call_s:.2f} s / {times.first_call_s:.2f} s",
    ]


def _print_table(rows: list[Row]) -> None:
    header = [
        "workload",
        "op",
        "dtype",
        "floor",
        "GPU",
        "share",
        "eager",
        "host",
        "peer",
        "GPU",
        "share",
        "eager",
        "speed-up",
        "first call",
    ]
    lines = [header, *(_cells(row, *peer) for row in rows for peer in row.peers.items())]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        justified = (
            str.ljust if header[i] in ("workload", "op", "dtype", "peer") else str.rjust for i in range(len(line))
        )
        print("  ".join(justify(cell, width) for justify, cell, width in zip(justified, line, widths, strict=True)))
    print("Times are microseconds a call. Share is the floor over the GPU time; speed-up is of the eager time.")
    for row in rows:
        if row.renewed_host_us is not None:
            memory = "" if row.extra_bytes is None else f"; {row.extra_bytes:,} bytes of device memory"
            print(f"{row.workload} {row.op} {row.dtype}: host {row.renewed_host_us:,.1f} with new gradients{memory}.")
        if row.state_bytes is not None:
            peaks = ", ".join(f"{value:.2f} in a {name}" for name, value in row.state_bytes.items())
            print(f"{row.workload} {row.op} {row.dtype}: device bytes a parameter at most {peaks}.")
    print("First call: ours / the peer's, with any compilation.")


def run(options: argparse.Namespace) -> int:
    device = torch.device("cuda" if torch.cuda.is_available() and not options.cpu else "cpu")
    where = (
        torch.cuda.get_device_name() if device.type == "cuda" else f"the CPU, with {torch.get_num_threads()} threads"
    )
    if options.suite == "startup":
        seconds = startup.measure(device.type)
        table = "\n".join([f"On {where}:", *(f"{step:44}{value:8.3f} s" for step, value in seconds.items())])
        print(json.dumps({"device": where, "seconds": seconds}) if options.json else table)
        return 0

    suite = _SUITES[options.suite]
    if unknown := [op for op in options.op or [] if op not in suite.cases]:
        print(f"bench: --op {unknown[0]!r} is not in this suite; choose from {', '.join(suite.cases)}", file=sys.stderr)
        return 2
    dtypes = [getattr(torch, _DTYPES.get(name, name)) for name in options.dtype or [suite.dtype]]
    chosen = [
        (dtype, op, workload)
        for dtype, op in itertools.product(dtypes, options.op or suite.cases)
        for workload in options.workload or suite.cases[op].workloads or suite.workloads
    ]

    torch.manual_seed(0)
    ceiling = timing.ceiling(device)
    rows = []
    for done, (dtype, op, workload) in enumerate(chosen, 1):
        print(f"[{done}/{len(chosen)}] {workload} {op} {dtype}", file=sys.stderr, flush=True)
        rows.append(measure(op, suite.cases[op], Workload(workload, dtype, device), ceiling, options.compile))

    if options.json:
        listed = [asdict(row) | {"share": row.share} for row in rows]
        print(
            json.dumps(
                {"device": where, "torch": torch.__version__, "ceiling_gb_s": ceiling / 1e3, "rows": listed}, indent=1
            )
        )
    else:
        print(f"On {where}, beside torch {torch.__version__}; ceiling {ceiling / 1e3:,.0f} GB/s")
        _print_table(rows)
    return 0
