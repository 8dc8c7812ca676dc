"""Test data, and ways to see what a call did."""

import contextlib
import os
import subprocess
import sys
import time
import timeit
import types
from collections import Counter
from pathlib import Path

import pytest
import torch

import eachwise as ew
from eachwise import _enable

ROOT = Path(__file__).parents[2]

INTEGERS = [torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64]
HALVES = [torch.float16, torch.bfloat16]
FLOATS = [*HALVES, torch.float32, torch.float64]
COMPLEX = [torch.complex64, torch.complex128]
DTYPES = [torch.bool, *INTEGERS, *FLOATS, *COMPLEX]

RAGGED = [(5, 3), (0,), (1031,), (1,), (2, 3, 7)]

needs_nvrtc = pytest.mark.skipif(torch.version.cuda is None, reason="needs the NVRTC of a CUDA build of PyTorch")


def name_of(value):
    """For test ids."""
    return str(value).removeprefix("torch.") if isinstance(value, torch.dtype) else None


def make(shape, dtype=torch.float32, device="cpu"):
    """Random values of either sign, between 0.5 and 4 in size; up to 9 for integers."""
    if dtype == torch.bool:
        return (torch.rand(shape) < 0.5).to(device)
    if dtype.is_complex:
        return torch.complex(make(shape, torch.float64), make(shape, torch.float64)).to(device, dtype)
    size = torch.rand(shape, dtype=torch.float64)
    size = 0.5 + 3.5 * size if dtype.is_floating_point else 1 + 9 * size
    return torch.where((torch.rand(shape) < 0.5) & dtype.is_signed, -size, size).to(dtype).to(device)


def make_list(dtype=torch.float32, device="cpu", shapes=RAGGED):
    return [make(shape, dtype, device) for shape in shapes]


def cloned(tensors):
    return [tensor.detach().clone() for tensor in tensors]


def with_gradients(gradients):
    parameters = [torch.nn.Parameter(torch.zeros_like(gradient)) for gradient in gradients]
    for parameter, gradient in zip(parameters, gradients, strict=True):
        parameter.grad = gradient
    return parameters


class Stock:
    """`torch._foreach_NAME` as `NAME`."""

    def __getattr__(self, name):
        return getattr(torch, f"_foreach_{name}")


@contextlib.contextmanager
def serving():
    """`ew.enabled()`, for CPU tensors too."""
    before, _enable.serve_cpu = _enable.serve_cpu, True
    try:
        with ew.enabled():
            yield
    finally:
        _enable.serve_cpu = before


@contextlib.contextmanager
def counting():
    """What `ew.stats()` gained in the block, as attributes."""
    gained, before = types.SimpleNamespace(), ew.stats()
    yield gained
    after = ew.stats()
    for key in ("launches", "compiles", "cache_loads", "calls", "items"):
        setattr(gained, key, after[key] - before[key])
    gained.fallbacks = dict(Counter(after["fallbacks"]) - Counter(before["fallbacks"]))


def processor_seconds(call):
    """Without the garbage collector, whose time depends on all that earlier tests have left."""
    return timeit.timeit(call, timer=time.process_time, number=1)


@contextlib.contextmanager
def profiled_kernels():
    """The names of the GPU kernels that ran in the block."""
    names = []
    torch.cuda.synchronize()
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        yield names
        torch.cuda.synchronize()
    names += [event.name for event in profile.events() if event.device_type == torch.autograd.DeviceType.CUDA]


@contextlib.contextmanager
def no_synchronization():
    torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode("default")


def python_environment(**variables):
    """In which another Python finds the eachwise under test."""
    path = [str(Path(ew.__file__).parents[1]), *filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))]
    return {**os.environ, "PYTHONPATH": os.pathsep.join(path), **{key: str(value) for key, value in variables.items()}}


def run(command, **options):
    """The output of a command that must succeed."""
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=900, check=False, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def run_python(code, **variables):
    return run([sys.executable, "-c", code], env=python_environment(**variables))
