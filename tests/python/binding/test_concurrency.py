"""Many threads at once, and kernels that start before the one ahead of them has ended."""

import contextlib
import random
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

import eachwise as ew
from harness import counting
from optim_reference import Twin, follow, parameters


def own_stream(device):
    return torch.cuda.stream(torch.cuda.Stream()) if device == "cuda" else contextlib.nullcontext()


def in_eight_threads(work):
    together = threading.Barrier(8)

    def start(rank):
        together.wait()
        return work(rank)

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(8) as pool:
            return list(pool.map(start, range(8)))
    finally:
        sys.setswitchinterval(interval)


def test_eight_threads_on_their_own_streams(device, foreach):
    """The function is new, so they also race to trace, compile and load it."""

    @ew.fuse
    def climb(x, by):
        x.copy_(x.amax() + by)

    def work(rank):
        with own_stream(device):
            sizes = [70_001, *[rank + 1] * (1500 if rank % 4 == 0 else 20)]
            memory = torch.zeros(sum(sizes), dtype=torch.float64 if rank % 2 else torch.float32, device=device)
            xs = memory.split(sizes)
            for _ in range(20):
                climb(xs, rank + 2.0)
                memory.add_(1)
                foreach.copy_(xs, foreach.add(xs, 2))
            return memory.unique().tolist(), foreach.norm(xs, 1)[-1].item()

    with counting() as counted:
        results = in_eight_threads(work)
    assert results == [([20 * (rank + 5)], 20 * (rank + 5) * (rank + 1)) for rank in range(8)]
    assert (counted.calls, counted.fallbacks) == (8 * 61, {})


def test_eight_optimizers_on_their_own_streams(device):
    def work(rank):
        name, options = ("AdamW", "Lamb")[rank % 2], {"lr": 0.01 * (rank + 1), "max_grad_norm": 1.0, "ema_decay": 0.5}
        with own_stream(device):
            params = parameters(device, shapes=[(rank + 1,), (5000,), (7, 3)])
            opt = getattr(ew.optim, name)(params, **options)
            follow(opt, Twin(name, params, **options), range(rank, rank + 10), tolerance=1e-4)
            return opt.state[params[0]]["step"].item()

    assert in_eight_threads(work) == [10] * 8


def test_eight_threads_with_shapes_and_gradients(device):
    def norm(x, weight):
        return x * torch.rsqrt(x.square().mean(-1, keepdim=True) + 1e-6) * weight

    fused = ew.fuse(norm, pure=True)

    def work(rank):
        with own_stream(device):
            for rows in range(1, 20):
                x = torch.randn(rows, 40 + rank, dtype=torch.float64, device=device, requires_grad=True)
                weight = torch.randn_like(x[0], requires_grad=True)
                ours, stock = (torch.autograd.grad(each(x, weight).sin().sum(), (x, weight)) for each in (fused, norm))
                torch.testing.assert_close(ours, stock)

    with counting() as counted:
        in_eight_threads(work)
    assert counted.fallbacks == {}


@pytest.mark.parametrize(
    "make",
    [
        lambda params: ew.fuse_step(torch.optim.NAdam(params)),
        lambda params: ew.optim.AdamW(params, state_dtype=torch.int8),
        lambda params: ew.optim.Adafactor(params),
        lambda params: ew.optim.Muon(params),
    ],
    ids=["fuse_step", "int8", "Adafactor", "Muon"],
)
def test_eight_threads_give_the_bits_of_one(device, make):
    """No other test has this shape, so the threads also race to trace the step."""
    starts = torch.randn(8, 2, 67, 192)

    def work(rank):
        with own_stream(device):
            param, gradient = starts[rank].to(device, copy=True)
            opt = make([param])
            for step in range(10):
                param.grad = gradient.roll(step)
                opt.step()
            return param.cpu()

    assert torch.equal(torch.stack(in_eight_threads(work)), torch.stack([work(rank) for rank in range(8)]))


def test_an_error_or_an_explanation_stays_in_its_thread(device):
    def work(rank):
        with own_stream(device):
            xs = [torch.zeros(100, device=device)]
            for _ in range(200):
                if rank % 4 == 0:
                    ew.explain(ew.foreach.add_, xs, 1)
                elif rank % 4 == 1:
                    with pytest.raises(RuntimeError, match="add_"):
                        ew.foreach.add_(xs, xs * 2)
                else:
                    ew.foreach.add_(xs, 1)
            return xs[0].unique().tolist()

    assert in_eight_threads(work) == [[0], [0], [200], [200]] * 2


def without_gaps(device, how, work, reset):
    """Python is slower than short kernels, which overlap only if they have queued up or are in a graph."""
    if device == "cpu":
        return work()
    work()  # compiles
    if how == "graph":
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            work()
        work = graph.replay
    reset()
    torch.cuda._sleep(200_000_000)
    return work()


# Each step by eachwise on the pieces of two arrays, and by PyTorch on the whole of them. Integers wrap around, so a
# value that is read too early or written too late stays in the result.
STEPS = [
    (lambda x, y, xs, ys: ew.foreach.add_(xs, ys, alpha=3), lambda x, y: x.add_(y, alpha=3)),
    (lambda x, y, xs, ys: ew.foreach.sub_(xs[::-1], ys[::-1]), lambda x, y: x.sub_(y)),
    (lambda x, y, xs, ys: ew.foreach.add_(xs, ew.foreach.mul(ys, 5)), lambda x, y: x.add_(y * 5)),
    (lambda x, y, xs, ys: ew.foreach.add_(xs, ew.foreach.max([y])[0]), lambda x, y: x.add_(y.max())),
    (lambda x, y, xs, ys: x.add_(torch.stack(ew.foreach.max(ys[-3:])).max()), lambda x, y: x.add_(y[-21:].max())),
    (lambda x, y, xs, ys: x.bitwise_xor_(y.flip(0)), lambda x, y: x.bitwise_xor_(y.flip(0))),
    (lambda x, y, xs, ys: x.mul_(7), lambda x, y: x.mul_(7)),
]
PIECES = {"short": [900], "long": [1 << 19, 33], "several_launches": [1 << 16, *[36] * 2500]}


@pytest.mark.parametrize("how", ["queued", "graph"])
@pytest.mark.parametrize("pieces", PIECES)
def test_dependent_calls_among_pytorchs(device, pieces, how):
    if (device, how) == ("cpu", "graph"):
        pytest.skip("needs a GPU")
    sizes = [*PIECES[pieces], 7, 7, 7]
    wanted = [torch.randint(-(2**31), 2**31, (sum(sizes),), dtype=torch.int32) for _ in range(3)]
    first, arrays = ([each.to(device, copy=True) for each in wanted] for _ in range(2))
    lists = [each.split(sizes) for each in arrays]
    # Each step reads what the last one wrote, and half of them also write what the last one read.
    chain, source = [], 0
    for _ in range(100):
        target = random.choice([k for k in range(3) if k != source])
        chain.append((*random.choice(STEPS), target, source))
        source = target

    def work():
        for ours, _, i, j in chain:
            ours(arrays[i], arrays[j], lists[i], lists[j])

    with counting() as counted:
        without_gaps(device, how, work, lambda: torch._foreach_copy_(arrays, first))
    for _, stock, i, j in chain:
        stock(wanted[i], wanted[j])
    assert [int((got.cpu() != want).sum()) for got, want in zip(arrays, wanted, strict=True)] == [0, 0, 0]
    assert counted.fallbacks == {}


@pytest.mark.parametrize("how", ["queued", "graph"])
def test_dependent_calls_around_a_matrix_product_and_a_lookup_table(gpu, how):
    """cuBLAS may release the next kernel early, and a table is a second kernel with scratch memory."""

    @ew.fuse
    def doubled(x):
        return x * 2 + torch.lgamma(x) * 0

    first = torch.randint(1, 61, (8192, 1024), device=gpu)
    x = first.bfloat16()
    rotation = torch.eye(1024, dtype=x.dtype, device=gpu).roll(1, 1)
    assert "table" in ew.explain(doubled, [x]).groups[0].passes[0].policy

    def work():
        for _ in range(20):
            ew.foreach.copy_([x], [doubled([x @ rotation])[0].remainder_(61)])

    without_gaps(gpu, how, work, lambda: x.copy_(first))
    assert int((x != first.roll(20, 1) * pow(2, 20, 61) % 61).sum()) == 0
