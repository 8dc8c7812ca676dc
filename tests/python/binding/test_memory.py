"""Running out of memory is an error that the program can go on from, and a long run uses no more than a short one."""

import contextlib
import ctypes
import gc
import itertools
import sys

import pytest
import torch

import eachwise as ew
from harness import counting, serving, with_gradients
from isolation import in_new_process, memory_cap
from optim_reference import Twin, follow, give_gradients, parameters

MIB = 2**20


def is_short_of_memory(call):
    try:
        call()
    except (RuntimeError, MemoryError) as error:
        if isinstance(error, (torch.OutOfMemoryError, MemoryError)) or "can't allocate memory" in str(error):
            return True
        raise
    return False


def values(tensors):
    return sorted({bound.item() for tensor in tensors for bound in tensor.aminmax()})


def no_room_for_the_results(device):
    """The first two results fit. With two dtypes, their kernel has been launched when the third fails."""

    @ew.fuse
    def bump(x):
        x += 1
        return x * 2

    xs = [torch.ones(40 * MIB // 4, dtype=dtype, device=device) for dtype in [torch.float32] * 2 + [torch.int32] * 2]
    calls = {"direct": lambda: ew.foreach.mul(xs, 2), "enabled": lambda: torch._foreach_mul(xs, 2)}
    calls["fused"] = lambda: bump(xs)
    seen = {}
    with serving():
        for name, call in calls.items():
            call()
            for x in xs:
                x.fill_(1)
            with memory_cap(device, 100 * MIB):
                failed = is_short_of_memory(call)
                gc.collect()
                leaked = is_short_of_memory(lambda: [torch.empty_like(x) for x in xs[:2]])
            seen[name] = failed, leaked, values(xs), values(call())
    return seen


def test_out_of_memory_in_a_call(device):
    assert in_new_process(no_room_for_the_results, device) == {
        "direct": (True, False, [1], [2]),
        "enabled": (True, False, [1], [2]),
        "fused": (True, False, [1], [4]),
    }


@contextlib.contextmanager
def every_block_taken(device):
    """Gives the tensors that hold all that PyTorch's allocator has, with the smallest last."""
    taken = []

    def take(size):
        return not is_short_of_memory(lambda: taken.append(torch.empty(size, dtype=torch.uint8, device=device)))

    with memory_cap(device, 0):
        for size in (MIB, 512):
            while take(size):
                pass
        yield taken
    taken.clear()


def no_room_for_scratch(device):
    """A reduction has nowhere for its partial results."""

    @ew.fuse
    def rescale(x):
        x += 1
        x /= x.amax()

    xs = [torch.full((100_000,), 3.0, device=device) for _ in range(4)]
    params = with_gradients([torch.full((4,), 3.0, device=device)])
    calls = [lambda: rescale(xs), lambda: ew.clip_grad_norm_(params, 3.0)]
    rescale([x.clone() for x in xs])
    with every_block_taken(device):
        failed = list(map(is_short_of_memory, calls))
    before = values([*xs, params[0].grad])
    for call in calls:
        call()
    return failed, before, values(xs), round(params[0].grad[0].item(), 4)


def test_out_of_memory_for_scratch(gpu):
    assert in_new_process(no_room_for_scratch, gpu) == ([True, True], [3], [1], 1.5)


def no_room_for_the_state(device):
    """The state of the first parameter fits, and that of the second does not."""
    params = with_gradients([torch.ones(40 * MIB // 4, device=device) for _ in range(2)])
    options = {"lr": 0.25, "weight_decay": 0, "max_grad_norm": 1e6, "ema_decay": 0.5}
    ew.optim.AdamW(with_gradients([torch.ones(MIB, device=device)]), **options).step()  # starts threads, and imports
    opt = ew.optim.AdamW(params, **options)
    with memory_cap(device, 180 * MIB):
        failed = is_short_of_memory(opt.step)
        gc.collect()
        leaked = is_short_of_memory(lambda: [torch.empty_like(params[0]) for _ in range(4)])
    before = values(params), len(opt.state)
    opt.step()
    after = [round(value, 5) for value in values(params) + values(opt.ema_parameters())]
    return failed, leaked, before, after, [opt.state[p]["step"].item() for p in params]


def test_out_of_memory_in_the_first_step(device):
    assert in_new_process(no_room_for_the_state, device) == (True, False, ([0], 0), [-0.25, -0.125], [1, 1])


def no_room_in_a_later_step(device):
    """Frees a block at a time, so that the step fails at each of its allocations in turn. Only one try may count."""
    params = parameters(device) + parameters(device, torch.float64)
    options = {"lr": 0.1, "max_grad_norm": 1.0, "ema_decay": 0.5}
    opt, twin = ew.optim.AdamW(params, **options), Twin("AdamW", params, **options)
    follow(opt, twin, [0])
    give_gradients(params, 1)
    twin.step()
    failures = 0
    with every_block_taken(device) as taken:
        while is_short_of_memory(opt.step):
            failures += 1
            taken.pop()
    twin.assert_followed_by(opt)
    return failures


def test_out_of_memory_in_a_later_step(gpu):
    assert in_new_process(no_room_in_a_later_step, gpu) >= 2


class HeapUse(ctypes.Structure):
    _fields_ = [(name, ctypes.c_size_t) for name in "a b c d mapped e f allocated g h".split()]


def bytes_in_use(device):
    """Of the C heap, of Python's small objects at their least size, and of the GPU."""
    gc.collect()
    mallinfo2 = ctypes.CDLL(None).mallinfo2
    mallinfo2.restype = HeapUse
    heap = mallinfo2()
    on_gpu = torch.cuda.memory_allocated() + torch.cuda.memory_reserved() if device == "cuda" else 0
    return heap.allocated + heap.mapped + 16 * sys.getallocatedblocks() + on_gpu


def growth(device, step, steps, first):
    """The bytes gained over some steps, after the first few."""
    marks = []
    for count in (first, steps):
        for _ in range(count):
            step()
        if device == "cuda":
            torch.cuda.synchronize()
        marks.append(bytes_in_use(device))
    return marks[1] - marks[0]


def small_leaks(device):
    torch.ones(1, device=device)
    kept, malloc = [None] * 10_000, ctypes.CDLL(None).malloc
    places = itertools.count()
    leaks = lambda: malloc(1), lambda: kept.__setitem__(next(places), object())
    return [growth(device, leak, 10_000, 0) for leak in leaks]


def test_the_measure_sees_a_small_leak(device):
    """In a new process, where no earlier test's memory is freed meanwhile."""
    in_c, in_python = in_new_process(small_leaks, device)
    assert in_c > 10_000 * 16
    assert in_python > 10_000 * 8


def test_a_hundred_thousand_steps(device):
    @ew.fuse
    def count(x, by):
        x += by

    xs = [torch.zeros(n, device=device) for n in (3, 40, 5)]
    params, numbers = with_gradients([x + 1 for x in xs]), itertools.count(2)
    kinds = itertools.cycle(
        [
            lambda number: ew.foreach.add_(xs, ew.foreach.mul(xs, 0.0), alpha=number),
            lambda number: torch._foreach_add_(xs, [1.0] * 3),
            lambda number: ew.clip_grad_norm_(params, number),
            lambda number: count(xs, 2.0),
            lambda number: ew.foreach.norm(xs, 2),
        ]
    )
    with serving():
        assert growth(device, lambda: next(kinds)(float(next(numbers))), 100_000, 1000) < 64 * 1024
    assert values(xs) == [3 * 101_000 / 5]


def test_a_hundred_thousand_optimizer_steps(device):
    """With a new rate and new gradient tensors in each."""
    params = parameters(device, shapes=[(3,), (40,)])
    gradients = itertools.cycle([[torch.randn_like(p) for p in params] for _ in range(50)])
    opt = ew.optim.AdamW(params, max_grad_norm=1.0, ema_decay=0.9)

    def step():
        for param, gradient in zip(params, next(gradients), strict=True):
            param.grad = gradient.detach()
        opt.param_groups[0]["lr"] *= 0.9999
        opt.step()

    assert growth(device, step, 100_000, 1000) < 64 * 1024
    assert [opt.state[p]["step"].item() for p in params] == [101_000] * 2


@pytest.mark.parametrize(
    "make",
    [
        lambda params: ew.fuse_step(torch.optim.NAdam(params)),
        lambda params: ew.optim.AdamW(params, state_dtype=torch.int8),
        lambda params: ew.optim.Muon(params),
    ],
    ids=["fuse_step", "int8", "Muon"],
)
def test_other_optimizers_do_not_grow(device, make):
    params = with_gradients([torch.randn(shape, device=device) for shape in [(8, 512), (3,)]])
    opt = make(params)

    def step():
        opt.param_groups[0]["lr"] *= 0.9999
        opt.step()

    assert growth(device, step, 2000, 500) < 32 * 1024
    assert all(p.isfinite().all() and p.any() for p in params)


def test_gradients_over_shapes_that_never_repeat(device):
    """Once the caches are full, their tables still swing by about 100 KB."""
    fused, rows = ew.fuse(lambda x, weight: x.softmax(-1) * weight, pure=True), itertools.count(2)
    weight = torch.ones(3, device=device, requires_grad=True)
    x = torch.zeros(6002, 3, device=device)
    assert growth(device, lambda: fused(x[: next(rows)], weight).sum().backward(), 3000, 3000) < 256 * 1024
    torch.testing.assert_close(weight.grad, torch.full_like(weight, sum(range(2, 6002)) / 3), rtol=1e-4, atol=0)


def test_optimizers_and_rules_that_are_made_anew(device):
    params = with_gradients([torch.ones(3, device=device)])

    def step():
        class Descent(ew.optim.Optimizer):
            def rule(self, param, grad, state, group):
                param -= group["lr"] * grad

        Descent(params, {"lr": 0.5}).step()
        ew.optim.SGD(params, lr=0.5, momentum=0.9).step()

    assert growth(device, step, 1000, 500) < 64 * 1024
    assert values(params) == [-1500]


def test_refused_and_handed_over_calls_leave_nothing(device):
    xs = [torch.zeros(8, device=device), torch.zeros(8, device=device)[::2]]
    negated = ew.fuse(lambda x: -x)

    def step():
        ew.foreach.add(xs, 1)
        negated(xs)
        ew.explain(negated, xs)
        for bad in (lambda: ew.foreach.add(xs, xs[::-1]), lambda: ew.foreach.add(xs, "1"), lambda: negated([*xs, 1])):
            with pytest.raises((RuntimeError, TypeError)):
                bad()

    assert growth(device, step, 3000, 200) < 32 * 1024


def test_lists_that_never_repeat(device):
    """Whether items share memory is remembered for the last few lists."""
    rows, starts = torch.zeros(5000, 4, device=device).unbind(), itertools.count()

    def step():
        start = next(starts)
        ew.foreach.add_(rows[start : start + 100], 1)

    assert growth(device, step, 4000, 500) < 32 * 1024


def test_a_function_that_is_fused_anew_in_each_step(device):
    xs = [torch.zeros(8, device=device)]

    def step():
        ew.fuse(lambda x: x.mul_(0.5).add_(3))(xs)

    step()
    with counting() as counted:
        assert growth(device, step, 1000, 200) < 32 * 1024
    assert (values(xs), counted.compiles, counted.cache_loads) == ([6], 0, 0)


def test_a_function_that_takes_another_way_in_each_step():
    """Only its latest few hundred traces are kept, so two whole rounds of them end where they began."""

    @ew.fuse
    def wander(x, way):
        for bit in f"{way:012b}":
            x = x.abs() if bit == "1" else -x
        return x

    xs, ways = [torch.ones(1)], itertools.count()
    assert growth("cpu", lambda: wander(xs, next(ways)), 512, 300) < 512 * 1024
