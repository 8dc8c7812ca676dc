"""Threads, streams, CUDA graphs, and what a call costs in memory and compiles."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

import eachwise as ew
from harness import cloned, counting, make, make_list, no_synchronization, run_python, with_gradients
from reference import assert_same, loop


def test_threads(device, foreach):
    def work(xs):
        for _ in range(50):
            foreach.add_(xs, 1)
            foreach.copy_(xs, foreach.mul(xs, 1))
        return torch.stack(foreach.max(xs)).tolist()

    dtypes = [torch.float32, torch.int16, torch.float32, torch.float16] * 2
    lists = [[torch.zeros(n, dtype=dtype, device=device) for n in (5, 1000, 33)] for dtype in dtypes]
    with ThreadPoolExecutor(len(lists)) as pool:
        assert list(pool.map(work, lists)) == [[50] * 3] * len(lists)


def test_work_follows_the_current_stream(gpu, foreach):
    xs = [torch.zeros(n, device=gpu) for n in (100_000, 7)]
    foreach.norm(foreach.add(xs, 1), 1)  # loading a kernel may synchronize, which would hide a wrong stream
    xs[0].fill_(0)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(100_000_000)
        for x in xs:
            x.fill_(2)
        assert torch.stack(foreach.norm(foreach.add(xs, 1), 1)).tolist() == [300_000, 21]


def test_calls_back_to_back_see_each_other(gpu):
    """A dependent launch starts before the kernel ahead of it has ended."""
    xs = [torch.zeros(n, device=gpu) for n in (1 << 20, 5, 1 << 14)]
    ys = cloned(xs)
    for _ in range(300):
        ew.foreach.add_(xs, 1)
        ew.foreach.copy_(ys[::-1], xs[::-1])
        ys[0].add_(1)
        ew.foreach.maximum_(xs, ew.foreach.max(ys))
    assert [x.unique().tolist() for x in xs] == [[600], [300], [300]]


def test_another_gpu(gpu, foreach):
    if torch.cuda.device_count() < 2:
        pytest.skip("needs two GPUs")
    xs = [make((9,), device=f"cuda:{i % 2}") for i in range(6)]
    for result, x in zip(foreach.mul(xs, 2), xs, strict=True):
        assert_same([result], [2 * x])
    assert torch.cuda.current_device() == 0


def test_a_graph_keeps_its_five_thousand_tensors(gpu, foreach):
    captured, others = torch.zeros(5000, 8, device=gpu), torch.zeros(5000, 8, device=gpu)
    rows, other_rows = captured.unbind(), others.unbind()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        foreach.add_(rows, 1)
        norms = foreach.norm(rows, 1)
    foreach.add_(other_rows, 5)
    foreach.norm(other_rows, 1)
    graph.replay()
    graph.replay()
    assert (captured.unique().tolist(), others.unique().tolist()) == ([2], [5])
    assert torch.stack(norms).unique().tolist() == [16]


def test_a_graph_of_clipping_decides_at_each_replay(gpu):
    gradient = torch.zeros(2, device=gpu)
    parameters = with_gradients([gradient])
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        norm = ew.clip_grad_norm_(parameters, 1.0)
    for size, wanted in ((0.125, [0.375, 0.5]), (2, [0.6, 0.8]), (0.125, [0.375, 0.5])):
        gradient.copy_(torch.tensor([3.0, 4.0]) * size)
        graph.replay()
        assert [norm.item(), *gradient.tolist()] == pytest.approx([5 * size, *wanted])


def test_the_first_call_of_a_process_can_be_captured(gpu):
    code = """
import tempfile, torch, eachwise as ew
with tempfile.TemporaryDirectory() as empty_cache:
    ew._binding.start(ew._binding.load(), empty_cache)
    xs = [torch.zeros(n, device="cuda") for n in (5, 1000)]
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        ew.foreach.add_(xs, 1)
    graph.replay()
    graph.replay()
    print(torch.cat(xs).unique().tolist(), ew.stats()["compiles"])
"""
    assert run_python(code).strip() == "[2.0] 1"


def test_calls_do_not_synchronize(gpu, foreach):
    xs, factor = make_list(device=gpu), torch.full((), 2.0, device=gpu)
    wanted = loop("norm", loop("mul", xs, factor))
    with no_synchronization():
        foreach.mul_(xs, factor)
        norms = foreach.norm(xs)
    assert_same(norms, wanted, ulps=4)


def test_an_in_place_call_allocates_nothing(gpu, foreach):
    xs, ys = (make_list(torch.bfloat16, gpu, [(i + 1,) for i in range(2000)]) for _ in range(2))
    before = torch.cuda.memory_stats()["allocation.all.allocated"]
    foreach.lerp_(xs, ys, 0.1)
    foreach.mul_(xs, [0.5] * len(xs))
    assert torch.cuda.memory_stats()["allocation.all.allocated"] == before


def test_clipping_a_hundred_million_parameters_needs_little_memory(gpu):
    parameters = with_gradients(torch.ones(200, 500_000, dtype=torch.bfloat16, device=gpu).unbind())
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    assert ew.clip_grad_norm_(parameters, 1.0).item() == pytest.approx(10_000, rel=2**-8)
    assert torch.cuda.max_memory_allocated() - before < 4 * 2**20


def test_other_numbers_and_another_model_compile_nothing(device):
    def step(count, width, rate):
        xs, ys = ([torch.ones(width * (i % 7 + 1), device=device) for i in range(count)] for _ in range(2))
        ew.foreach.add_(xs, ys, alpha=-rate)
        ew.foreach.mul_(xs, [rate * i for i in range(count)])
        ew.clip_grad_norm_(with_gradients(ys), rate)
        passes = ew.explain(ew.foreach.add_, xs, ys, alpha=-rate).groups[0].passes
        return [(each.source, each.kernels) for each in passes]

    first = step(161, 40_000, 0.1)
    with counting() as counted:
        assert step(161, 40_000, 0.03) == step(290, 30_001, 0.007) == first
    assert counted.compiles == counted.cache_loads == 0
