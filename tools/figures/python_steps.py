"""The steps of measure.py that use PyTorch. They share one process, which saves starting it for each."""

import contextlib
import csv
import functools
import gc
import io
import itertools
import json
import multiprocessing
import os
import runpy
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
import torch._dynamo  # torch.optim imports it on first use, which each worker would repeat
from measurements import OURS, ROOT

import eachwise as ew
from eachwise import _binding
from eachwise._bench import command, rows, timing
from eachwise._bench import startup as startup_suite
from eachwise._bench.case import Case
from eachwise._bench.workloads import Workload

_GPU = torch.device("cuda")
_SCRIPTS = ["trainer_lora.py", "timm_loop.py"]
_SCRIPT_ROUNDS = 3
_MOST_WORKERS = 16
_CLOCKS = ["gpu_us", "eager_us", "host_us", "first_call_s"]
_COLUMNS = [
    "suite",
    "op",
    "workload",
    "dtype",
    "floor_us",
    "extra_bytes",
    "renewed_host_us",
    "state_bytes",
    "contestant",
    *_CLOCKS,
]


@dataclass
class Call:
    """One op in one dtype, whose workloads mostly share their kernels."""

    suite: str
    op: str
    dtype: str
    workloads: list[str]

    @property
    def case(self) -> Case:
        return command._SUITES[self.suite].cases[self.op]

    def each_workload(self) -> list[Workload]:
        return [Workload(name, getattr(torch, self.dtype), _GPU) for name in self.workloads]


def _calls(suite: str, dtypes: str = "", ops: str = "", workloads: str = "") -> list[Call]:
    """Of a suite of `python -m eachwise bench`. What is left empty is the suite's own."""
    own = command._SUITES[suite]
    pairs = itertools.product(dtypes.split() or [own.dtype], ops.split() or own.cases)
    return [
        Call(suite, op, dtype, [*(workloads.split() or own.cases[op].workloads or own.workloads)])
        for dtype, op in pairs
    ]


def _both_passes(ops: str) -> str:
    return " ".join(f"{op} {op}.backward" for op in ops.split())


_WITH_COMPILE = "python-compile"
_STEPS = {
    "python-lists": _calls("lists"),
    "python-dtypes": _calls("lists", "float16 float32", "add_ lerp_ mul_ addcmul_"),
    "python-step": [
        *_calls("step", "bfloat16", "clip_adamw_ema", "uniform50 lora448"),
        *_calls("step", "float32", "clip_adamw_ema", "resnet50 gpt2 vit_b_16 mobilenet_v3_large densenet121"),
    ],
    "python-training": _calls("training"),
    "python-fuse": _calls("fuse", "float32 bfloat16"),
    "python-shapes": [call for call in _calls("shapes") if "." not in call.op],
    "python-gradients": [call for call in _calls("shapes") if "." in call.op],
    "python-reductions": _calls("reductions", "bfloat16 float32"),
    "python-optimizers": _calls("optimizers"),
    "python-rules": _calls("rules"),
    "python-memory": _calls("memory"),
    "python-compiled-shapes": [
        *_calls("shapes", ops=f"{_both_passes('bias_gelu swiglu channel_scale channel_scale_last rope')} transposed"),
        *_calls(
            "shapes",
            ops=_both_passes("rms_norm modulated_layer_norm softmax"),
            workloads="rows_64 rows_768 rows_4096 rows_4097 rows_131072",
        ),
    ],
    "python-compiled-step": _calls("optimizers", ops="AdamW.2", workloads="resnet50"),
    "python-overloads": _calls("overloads"),
    _WITH_COMPILE: _calls("fuse", workloads="resnet50"),
}


def _call_once(call: Call) -> None:
    for workload in call.each_workload():
        try:
            with call.case.around_ours():
                run = call.case.inputs(workload).ours
                for _ in range(call.case.first_calls):
                    run()
        except Exception as problem:  # perhaps for want of memory; any other cause shows again when it is measured
            print(f"figures: {call.op} on {workload.name} is not compiled ahead: {problem}", file=sys.stderr)
    torch.cuda.empty_cache()


def compile_kernels(steps: list[str]) -> None:
    """Fills the kernel cache on all processors, before anything is timed. It forks, so CUDA must not have started."""
    _binding.load()
    calls = [call for step in steps for call in _STEPS.get(step, [])]
    if calls:
        started = time.monotonic()
        workers = min(len(os.sched_getaffinity(0)), len(calls), _MOST_WORKERS)
        with ProcessPoolExecutor(workers, multiprocessing.get_context("fork")) as pool:
            list(pool.map(_call_once, calls))
        print(f"compiled the kernels in {time.monotonic() - started:.1f} s", flush=True)


@functools.cache
def ceiling() -> float:
    return timing.ceiling(_GPU)


def _rounded(value: float | None) -> str:
    return "" if value is None else f"{value:.5g}"


def _lines(call: Call, workload: Workload, with_compile: bool) -> list[list[object]]:
    started = time.monotonic()
    row = rows.measure(call.op, call.case, workload, ceiling(), with_compile or call.suite == "memory")
    print(f"{call.op} {workload.name} {call.dtype}: {time.monotonic() - started:.2f} s", file=sys.stderr)
    job = ["compile" if with_compile else call.suite, call.op, workload.name, call.dtype, _rounded(row.floor_us)]
    peak = max(row.state_bytes.values()) if row.state_bytes else None
    ours = [row.extra_bytes, _rounded(row.renewed_host_us), _rounded(peak)]
    return [
        [*job, *ours, contestant, *(_rounded(getattr(times, clock)) for clock in _CLOCKS)]
        for contestant, times in {OURS: row.eachwise, **row.peers}.items()
    ]


def measure(step: str, path: Path) -> None:
    torch.manual_seed(0)
    with path.open("w", buffering=1) as file, torch.compiler.config.patch(force_disable_caches=True):
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(_COLUMNS)
        for call in _STEPS[step]:
            for workload in call.each_workload():
                writer.writerows(_lines(call, workload, step.startswith(_WITH_COMPILE)))


def free_memory() -> None:
    gc.collect()
    torch.cuda.empty_cache()


def study(library: Path, path: Path) -> None:
    runpy.run_path(str(ROOT / "bench/study/study.py"))["measure"](library.absolute(), path)


def startup(path: Path) -> None:
    path.write_text(json.dumps(startup_suite.measure("cuda"), indent=1) + "\n")


def _printed(script: Path, is_enabled: bool) -> dict[str, Any]:
    around = ew.enabled() if is_enabled else contextlib.nullcontext()
    with contextlib.redirect_stdout(io.StringIO()) as output, around:
        runpy.run_path(str(script), run_name="__main__")
    found: dict[str, Any] = json.loads(output.getvalue().splitlines()[-1])
    return found


def llama(path: Path) -> None:
    printed = subprocess.check_output([sys.executable, ROOT / "examples/llama.py"], text=True)
    path.write_text(printed.splitlines()[-1] + "\n")


def scripts(path: Path) -> None:
    """Runs each unedited script with eachwise enabled and without, in turns."""
    found = {}
    for name in _SCRIPTS:
        runs = [[_printed(ROOT / "examples" / name, each) for each in (False, True)] for _ in range(_SCRIPT_ROUNDS)]
        plain, ours = ([run["step_ms"] for run in each] for each in zip(*runs, strict=True))
        losses = zip(*(run["losses"] for run in runs[0]), strict=True)
        difference = max(abs(b / a - 1) for a, b in losses)
        found[name] = {"torch_ms": plain, "eachwise_ms": ours, "loss_difference": difference}
    path.write_text(json.dumps(found, indent=1) + "\n")
