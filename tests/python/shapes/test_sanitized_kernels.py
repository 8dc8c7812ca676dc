"""compute-sanitizer on each kernel for shapes, and on each way through it."""

import shutil
import sys
from pathlib import Path

import pytest

from harness import python_environment, run

SANITIZER = shutil.which("compute-sanitizer") or shutil.which("/usr/local/cuda/bin/compute-sanitizer")
PROGRAM = """
import torch, eachwise as ew
import test_shaped_functions as cases
from shaping import scattered

def both_layouts(function, shapes, others=lambda xs: []):
    for xs in (cases.matrices(torch.bfloat16, "cuda", shapes), [scattered(s, torch.bfloat16, "cuda") for s in shapes]):
        ew.fuse(function)(xs, *others(xs))

for name in ("bias_gelu", "written_and_normalized", "layer_norm"):
    both_layouts(cases.ROWS[name], cases.MATRICES, lambda xs: [cases.last(xs)])
both_layouts(cases.ROWS["layer_norm"], [(128, 32_776)], lambda xs: [cases.last(xs)])
both_layouts(cases.modulated, [(37, 768), (5, 4096)], lambda xs: [cases.last(xs), cases.last(xs)])
for name in ("sums", "both_ends"):
    both_layouts(cases.COLUMNS[name], [(3, 8), (1300, 64), (700, 3), (40, 769), (33, 5, 49), (2, 70_000)])
both_layouts(lambda x: (x.softmax(-1) * x).sum(0), [(3, 8), (5000, 64), (700, 3), (900, 769), (1200, 2048)])
both_layouts(lambda x: x + x.t(), [(70, 70), (129, 129)])
torch.cuda.synchronize()
print("launches", ew.stats()["launches"])
"""


@pytest.mark.skipif(SANITIZER is None, reason="needs compute-sanitizer")
@pytest.mark.parametrize("tool", ["memcheck", "racecheck", "synccheck"])
def test_clean(tool, gpu):
    """Without PyTorch's caching allocator, each tensor is an allocation whose ends are watched."""
    environment = python_environment(PYTORCH_NO_CUDA_MEMORY_CACHING=1)
    environment["PYTHONPATH"] += f":{Path(__file__).parent}:{Path(__file__).parents[1]}"
    options = ["--tool", tool, "--error-exitcode", 1, "--kernel-name", "kns=team_kernel", "--report-api-errors", "no"]
    output = run([SANITIZER, *options, sys.executable, "-c", PROGRAM], env=environment)
    assert "launches" in output
    assert "SUMMARY: 0" in output
