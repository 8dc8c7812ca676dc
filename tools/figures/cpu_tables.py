"""The table of docs/cpu.md, from the files that measure_cpu.py writes."""

import csv
import statistics
from pathlib import Path

from layout import ABSENT, factor, span, table
from python_tables import SHORT_DTYPES

_JOBS = {
    **{f"`{op}`": ("lists", op) for op in "add_ lerp_ mul_ addcmul_ add norm clip_grad_norm_".split()},
    "geometric mean of these, which `make demo` times": ("lists", ""),
    "`ew.optim.AdamW` with clipping, over `clip_grad_norm_` and fused AdamW": ("step", "clip_adamw"),
    "`ew.optim.AdamW` with 8-bit state and 24-bit weights, over fused AdamW": ("memory", "int8_master24"),
    "Lion in `ew.fuse`, over its chain of list ops": ("fuse", "lion"),
    "30 unary functions: geometric mean (least to most)": ("unary", ""),
}


def _cell(lines: list[dict[str, str]], dtype: str, suite: str, op: str) -> str:
    chosen = (each for each in lines if (each["suite"], each["dtype"]) == (suite, dtype) and op in ("", each["op"]))
    speed_ups = [float(each["torch_us"]) / float(each["eachwise_us"]) for each in chosen]
    if not speed_ups:
        return ABSENT
    return factor(statistics.geometric_mean(speed_ups)) + (f" ({span(speed_ups)})" if suite == "unary" else "")


def speed_ups(data: Path) -> str:
    machines = [list(csv.DictReader(path.read_text().splitlines())) for path in sorted(data.glob("cpu-*.csv"))]
    columns = [(lines, dtype) for lines in machines for dtype in ("float32", "bfloat16")]
    header = ["job", *(f"{lines[0]['host']}: {SHORT_DTYPES[dtype]}" for lines, dtype in columns)]
    return table(header, ([name, *(_cell(*column, *job) for column in columns)] for name, job in _JOBS.items()))
