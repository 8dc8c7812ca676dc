"""Runs part of a test in a process of its own, where it may fork, be killed or run short of memory."""

import ast
import contextlib
import os
import resource
import signal
import subprocess
import sys
from pathlib import Path

import torch

from harness import python_environment


@contextlib.contextmanager
def started(function, *args, **variables):
    """A process that prints what a test module's function returns. Neither it nor its children outlast the block."""
    code = f"""
import sys
sys.path[:0] = {[str(Path(__file__).parent), str(Path(sys.modules[function.__module__].__file__).parent)]!r}
from {function.__module__} import {function.__name__} as function
print(repr(function(*{args!r})))
"""
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True, "process_group": 0}
    with subprocess.Popen([sys.executable, "-c", code], env=python_environment(**variables), **options) as process:
        try:
            yield process
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def in_new_process(function, *args, **variables):
    """The function's result. That and the arguments must be literals."""
    with started(function, *args, **variables) as process:
        output, errors = process.communicate(timeout=300)
    assert process.returncode == 0, errors
    return ast.literal_eval(output.splitlines()[-1])


@contextlib.contextmanager
def memory_cap(device, room):
    """Lets the process allocate so many bytes more. It binds the whole process, so use it in a new one."""
    if device == "cuda":
        torch.cuda.empty_cache()
        total = torch.cuda.mem_get_info()[1]
        torch.cuda.set_per_process_memory_fraction((torch.cuda.memory_reserved() + room) / total)
        try:
            yield
        finally:
            torch.cuda.set_per_process_memory_fraction(1.0)
        return
    limits = resource.getrlimit(resource.RLIMIT_AS)
    used = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (used + room, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_AS, limits)
