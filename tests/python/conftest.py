import collections
import itertools
import os
import random

import hypothesis
import pytest
import torch

import eachwise as ew
from harness import Stock, serving

hypothesis.settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=list(hypothesis.HealthCheck)
)
hypothesis.settings.load_profile("seeded")
# Enough to split work, and few enough for many test processes at once. With more than OpenMP's limit, PyTorch's
# bfloat16 products give wrong numbers.
torch.set_num_threads(min(2, int(os.environ.get("OMP_THREAD_LIMIT", "2"))))

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


def pytest_addoption(parser):
    parser.addoption("--long", action="store_true", help="run all cases of the long tests, as is done with a GPU")


def pytest_collection_modifyitems(config, items):
    if config.getoption("long") or torch.cuda.is_available():
        return
    counts = collections.defaultdict(itertools.count)
    for item in items:
        if (mark := item.get_closest_marker("long")) and needs_gpu.mark not in item.own_markers:
            every = mark.kwargs.get("every")
            if every is None or next(counts[item.function]) % every:
                item.add_marker(pytest.mark.skip(reason="needs --long"))


@pytest.fixture(autouse=True)
def _seeded():
    random.seed(0)
    torch.manual_seed(0)


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=needs_gpu)])
def device(request):
    return request.param


@pytest.fixture(params=[pytest.param("cuda", marks=needs_gpu)])
def gpu(request):
    return request.param


@pytest.fixture
def enabled():
    with serving():
        yield


@pytest.fixture(params=["direct", "enabled"])
def foreach(request):
    """The list operations by either route: `ew.foreach`, or `torch._foreach_*` under `ew.enable()`."""
    if request.param == "direct":
        yield ew.foreach
    else:
        with serving():
            yield Stock()
