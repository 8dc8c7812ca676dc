"""What a fused function computes. The reference is the plain function, looped over the items."""

import collections
import math

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import eachwise as ew

SHAPES = [(5,), (3, 700), (1,), (2, 3, 4), (4099,)]
SCALE = 2.0


def tensors(device, dtype=torch.float32, seed=0, shapes=SHAPES):
    generator = torch.Generator().manual_seed(seed)
    return [torch.randn(shape, generator=generator).to(device, dtype) for shape in shapes]


def looped(function, *args):
    items = len(next(arg for arg in args if isinstance(arg, list)))
    return [function(*(arg[i] if isinstance(arg, list) else arg for arg in args)) for i in range(items)]


def copies(args):
    return [[x.clone() if isinstance(x, torch.Tensor) else x for x in a] if isinstance(a, list) else a for a in args]


def check(function, *args, fallbacks=None, **tolerance):
    """Compares results and arguments with the loop's, and gives the number of launches."""
    reference = copies(args)
    expected = looped(function, *reference)
    before = ew.stats()
    actual = ew.fuse(function)(*args)
    after = ew.stats()
    torch.testing.assert_close(list(args), reference, equal_nan=True, **tolerance)
    if expected[0] is not None:
        pairs = (
            zip(actual, zip(*expected, strict=True), strict=True) if isinstance(actual, tuple) else [(actual, expected)]
        )
        for ours, theirs in pairs:
            theirs = torch.stack(list(theirs)) if isinstance(ours, torch.Tensor) else list(theirs)
            torch.testing.assert_close(ours, theirs, equal_nan=True, **tolerance)
    assert collections.Counter(after["fallbacks"]) - collections.Counter(before["fallbacks"]) == (fallbacks or {})
    return after["launches"] - before["launches"]


def lion(p, g, m, lr, beta1, beta2):
    p -= lr * torch.sign(torch.lerp(g, m, beta1))
    m.lerp_(g, 1 - beta2)


def lamb(p, g, m, v, lr):
    m.lerp_(g, 0.1)
    v.mul_(0.99).addcmul_(g, g, value=0.01)
    update = m / (v.abs().sqrt() + 1e-3)
    p -= lr * p.norm() / update.norm() * update


def test_lion_is_one_launch(device):
    assert check(lion, *(tensors(device, seed=s) for s in range(3)), 1e-2, 0.9, 0.99) == 1


def test_a_trust_ratio_is_two_passes_that_store_early(device):
    args = [*(tensors(device, seed=s) for s in range(4)), 0.1]
    args[3] = [v.abs() for v in args[3]]
    passes = ew.explain(ew.fuse(lamb), *args).groups[0].passes
    size = 4 * sum(map(math.prod, SHAPES))
    assert [each.bytes for each in passes] == [6 * size, 0, 4 * size]
    assert check(lamb, *args, rtol=1e-5, atol=1e-5) == 3


def test_a_later_pass_still_sees_the_old_value(device):
    def rule(x, y):
        old = x.clone()
        x += 1
        y += old * (old / x.abs().max()).sum()

    check(rule, tensors(device), tensors(device, seed=1), rtol=1e-4, atol=1e-4)


UNARY = (
    "abs acos asin atan ceil cos cosh erf erfc exp expm1 floor frac lgamma log log10 log1p log2 neg reciprocal".split()
)
UNARY += "round rsqrt sigmoid sign sin sinh sqrt square tan tanh trunc relu isnan isinf isfinite logical_not".split()
ACTIVATIONS = "relu relu6 leaky_relu elu gelu silu mish softplus logsigmoid hardtanh hardsigmoid hardswish".split()
EXPRESSIONS = {
    "functions": lambda x, y: tuple(getattr(torch, name)(x) for name in UNARY[:18]),
    "methods": lambda x, y: tuple(getattr(x, name)() for name in UNARY[18:]),
    "activations": lambda x, y: tuple(getattr(F, name)(4 * x) for name in ACTIVATIONS),
    "activation options": lambda x, y: (
        F.gelu(x, approximate="tanh"),
        F.leaky_relu(x, 0.3),
        F.elu(x, alpha=2.0),
        F.softplus(x, beta=3, threshold=2),
        F.hardtanh(x, -0.5, 0.25),
        F.silu(y, inplace=True),
    ),
    "operators": lambda x, y: (x + y, 1 + x, x - y, 1 - x, x * y, 2 * x, x / y, 3 / x, -x, abs(x), +x * 1),
    "powers": lambda x, y: (x**2, x**3, x**-1, x**-2, x**0.5, x**-0.5, x**1, x**1.5, 2**x, x.abs() ** y),
    "comparisons": lambda x, y: (x < y, x <= 0, x > y, x <= 0.5, x == x.round(), x != y, torch.greater(x, y)),
    "logic": lambda x, y: ((x > 0) & (y > 0), (x > 0) | (y > 0), (x > 0) ^ (y > 0), ~(x > 0), x.logical_and(y.relu())),
    "selection": lambda x, y: (
        torch.where(x > y, x, y),
        torch.where(x > 0, 1.0, 0),
        x.where(y > 0, 2),
        x.masked_fill(y > 0, math.inf),
        torch.max(x, y),
        x.min(y),
        torch.fmin(x.log(), y),
        x.clamp(min=y),
        x.clip(-1, 1),
        torch.clamp(x, max=0),
    ),
    "scaled": lambda x, y: (x.add(y, alpha=3), x.sub(y, alpha=3), torch.addcdiv(x, x, y, value=2), x.lerp(y, y)),
    "casts": lambda x, y: (
        x.half(),
        x.to(torch.bfloat16),
        (9 * x).int(),
        x.bool(),
        x.type_as(y.double()),
        x.long() / 2,
    ),
    "constants": lambda x, y: (torch.zeros_like(x), torch.ones_like(x, dtype=torch.int8), torch.full_like(x, 2.5)),
    "writes": lambda x, y: (x.mul_(2).clamp_(min=-1).add_(y) * 1, y.copy_(x > 0) * 1),
    "fills": lambda x, y: (x.zero_() + y.fill_(3) + 0, x.detach().add_(1) * 1),
    "reductions": lambda x, y: (x.sum(), x.mean(), x.max(), torch.min(x), (x > 2).any(), (x > -2).all(), (x > 0).sum()),
    "norms": lambda x, y: (x.norm(), x.norm(1), torch.norm(x, 3), x.norm(p=math.inf), torch.linalg.vector_norm(x, 0)),
    "standardized": lambda x, y: (x - x.mean()) / ((x - x.mean()).square().mean() + 1).sqrt(),
}


@pytest.mark.parametrize("name", EXPRESSIONS)
def test_traced_functions(device, name):
    check(
        EXPRESSIONS[name],
        tensors(device),
        tensors(device, seed=1),
        rtol=2e-5,
        atol=2e-5 if name != "reductions" else 2e-4,
    )


@pytest.mark.parametrize("left", [torch.bool, torch.uint8, torch.int32, torch.float16, torch.float64, torch.complex64])
@pytest.mark.parametrize("right", [torch.int8, torch.int64, torch.bfloat16])
def test_type_promotion(device, left, right):
    xs, ys = (
        [x.mul(3).abs().round().to(dtype) for x in tensors(device, seed=s)] for s, dtype in enumerate((left, right))
    )
    check(lambda x, y, z: (x + y, x * 2, y * 0.5, y / 2, y * z, x == y), xs, ys, torch.tensor(2.0, device=device))


def test_temporaries_stay_in_float(device):
    xs = tensors(device, torch.bfloat16)
    actual = ew.fuse(lambda x: (x + 1000) - 1000)(xs)
    torch.testing.assert_close(actual, [((x.float() + 1000) - 1000).bfloat16() for x in xs], rtol=0, atol=0)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_packed_rounds_after_each_operation(device, dtype):
    def chain(x, y):
        return torch.where(x > y, (x * y + x) - y, torch.maximum(x, y).abs() * 3)

    xs, ys = tensors(device, dtype), tensors(device, dtype, seed=1)
    torch.testing.assert_close(ew.fuse(chain, packed=True)(xs, ys), looped(chain, xs, ys), rtol=0, atol=0)


def test_packed_keeps_numbers_and_the_insides_of_functions_in_float(device):
    def rule(x):
        return x * 1e-8, x / 1e5, x.add(x, alpha=0.3), F.softplus(x), x.sum() / 4

    xs = [torch.tensor([15.0, 1000.0], dtype=torch.float16, device=device)]
    actual = [result[0] for result in ew.fuse(rule, packed=True)(xs)]
    torch.testing.assert_close(actual, list(rule(xs[0])), rtol=1e-3, atol=0)


def test_kahan_summation_in_bfloat16(device):
    @ew.fuse
    def add(total, lost, step):
        lost += step
        before = total.clone()
        total += lost
        lost += before - total

    total, lost = (
        [torch.full([n], value, dtype=torch.bfloat16, device=device) for n in (3, 100)] for value in (1.0, 0.0)
    )
    for _ in range(1000):
        add(total, lost, 2**-12)
    torch.testing.assert_close(
        torch.cat(total).double(), torch.full([103], 1 + 1000 * 2**-12, device=device).double(), rtol=0, atol=2**-7
    )


def test_a_cast_rounds_and_may_be_an_alias(device):
    def rule(x):
        x.float().add_(1)  # writes to x only if it is float32 already
        return (x * 1.001).to(x.dtype).float() - x

    check(rule, [x.to(dtype) for x in tensors(device) for dtype in (torch.float32, torch.bfloat16)], rtol=0, atol=1e-6)


def test_numbers_lists_of_numbers_and_0d_tensors(device):
    def rule(x, step, rate, cell, count):
        count += 1
        x += rate * cell * count / math.sqrt(1 - 0.999**step)

    counts = [torch.tensor(float(i), device=device) for i in range(5)]
    assert (
        check(rule, tensors(device), 3, [0.1, 2, np.float32(0.5), 4.0, 5], torch.tensor(0.5, device=device), counts)
        <= 4
    )
    check(rule, tensors(device), [1, 2, 1, 2, 3], np.float64(0.1), torch.tensor(0.5), counts)


def test_arithmetic_among_numbers_is_in_double(device):
    ones = [torch.ones(3, device=device) for _ in range(2)]
    for tiny in (1e-12, [1e-12, 1e-12]):
        torch.testing.assert_close(
            ew.fuse(lambda x, e: x * (((1 + e) - 1) * 1e12))(ones, tiny), ones, rtol=1e-3, atol=0
        )


def test_a_shared_0d_tensor_is_written_once_for_each_item(device):
    count, xs = torch.zeros((), device=device), [torch.zeros(4, device=device) for _ in range(3)]
    ew.fuse(lambda x, count: x.add_(count.add_(1)))(xs, count)
    assert [x[3].item() for x in xs] == [1, 2, 3]


def test_variants_and_keywords(device):
    @ew.fuse
    def rule(x, *, mode="add", flip=False, extra=None):
        y = x + 1 if mode == "add" else x * 2
        return {"y": (-y if flip else y) + (0 if extra is None else extra), "nothing": None}

    xs = tensors(device)
    torch.testing.assert_close(rule(x=tuple(xs)), {"y": [x + 1 for x in xs], "nothing": None})
    torch.testing.assert_close(rule((x for x in xs), mode="mul", flip=True, extra=xs)["y"], [-x for x in xs])


def test_the_function_may_ask_about_its_tensors(device):
    def rule(x):
        decayed = x * 0.5 if x.ndim > 1 else x
        return decayed * torch.finfo((x + 1).dtype).eps / x.numel()

    assert check(rule, tensors(device) + tensors(device, torch.float64)) == 4


def test_one_tensor_gives_tensors(device):
    x = tensors(device)[1]
    y, total = ew.fuse(lambda x: (F.silu(x) * x, x.sum()))(x)
    torch.testing.assert_close((y, total), (F.silu(x) * x, x.sum()), rtol=1e-5, atol=1e-4)


def test_changed_globals_closures_and_attributes_are_seen(device, monkeypatch):
    settings, shift = {"power": 1.5, "function": torch.exp}, 1.0

    def rule(x):
        return settings["function"](x).abs() ** settings["power"] * SCALE + shift

    fused, xs = ew.fuse(rule), tensors(device)
    torch.testing.assert_close(fused(xs), looped(rule, xs))
    monkeypatch.setitem(globals(), "SCALE", -3.0)
    shift = torch.tensor(7.0, device=device)
    settings.update(power=2.5, function=torch.sin)
    torch.testing.assert_close(fused(xs), looped(rule, xs))


def test_a_fused_function_inside_another_joins_it(device):
    inner = ew.fuse(lambda x: x * 2)
    before = ew.stats()["launches"]
    torch.testing.assert_close(ew.fuse(lambda x: inner(x) + 1)(tensors(device)), [x * 2 + 1 for x in tensors(device)])
    assert ew.stats()["launches"] - before == 1


def test_shared_memory_gives_the_loops_result(device):
    def rule(x, y):
        x += 1
        x *= y

    t, u = torch.ones(100, device=device), torch.full([100], 2.0, device=device)
    ew.fuse(rule)([t, t, u], [u, u, t])
    assert (t[0].item(), u[0].item()) == (10, 30)
    ew.fuse(rule)([t], [t])
    assert t[0].item() == 121
    ew.fuse(rule)(*[[u]] * 2)
    assert u[0].item() == 961


def test_odd_items_go_to_pytorch(device):
    xs = [torch.ones(4, device=device), torch._neg_view(-torch.ones(4, device=device)), torch.ones(2, 4, device=device)]
    ys = [torch.arange(4.0, device=device) for _ in xs]
    before = collections.Counter(ew.stats()["fallbacks"])
    products, sums = ew.fuse(lambda x, y: (x * y, (x * y).sum()))(xs, ys)
    torch.testing.assert_close(products, [x * y for x, y in zip(xs, ys, strict=True)])
    assert sums.tolist() == [6, 6, 12]
    assert collections.Counter(ew.stats()["fallbacks"]) - before == {"conjugate": 1}


def test_autograd_needs_nothing_of_pytorch(device):
    xs = [x.requires_grad_() for x in tensors(device)]
    before = ew.stats()["fallbacks"].get("autograd", 0)
    ew.fuse(lambda x: (x * x).sum())(xs).sum().backward()
    torch.testing.assert_close([x.grad for x in xs], [2 * x for x in xs])
    assert ew.stats()["fallbacks"].get("autograd", 0) == before


def test_writes_bump_versions(device):
    x, y = torch.ones(3, device=device), torch.ones(3, device=device)
    ew.fuse(lambda x, y: x.add_(y))([x], [y])
    assert (x._version, y._version) == (1, 0)


def test_empty_items(device):
    xs = [torch.ones(0, device=device), torch.ones(2, device=device)]
    check(lambda x: (x + 1, x.sum(), x.norm(), x.mean(), x.any(), x.all()), xs)
    with pytest.raises(RuntimeError, match=r"x\[0\] is empty"):
        ew.fuse(lambda x: x.max())(xs)


@pytest.mark.parametrize("fullgraph", [False, True])
def test_inside_torch_compile(device, fullgraph):
    fused = ew.fuse(lambda x, k: (x.mul_(k) + 1, x.sum()))
    torch._dynamo.reset()
    compiled = torch.compile(lambda xs: fused([x + 1 for x in xs], 2.0), backend="eager", fullgraph=fullgraph)
    xs, before = tensors(device), ew.stats()["launches"]
    expected = ([(x + 1) * 2 + 1 for x in xs], torch.stack([((x + 1) * 2).sum() for x in xs]))
    torch.testing.assert_close(compiled(xs), expected, rtol=1e-5, atol=1e-4)
    assert ew.stats()["launches"] - before == (0 if fullgraph else 2)


def test_under_a_cuda_graph(gpu):
    args = [[x.abs() for x in tensors(gpu, seed=s)] for s in range(4)]
    reference, rate, graph = copies(args), torch.tensor(0.1, device=gpu), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        ew.fuse(lamb)(*args, rate)
    for value in (0.1, 0.3):
        rate.fill_(value)
        graph.replay()
        looped(lamb, *reference, value)
    torch.testing.assert_close(args, reference, rtol=1e-5, atol=1e-5)


def test_other_models_and_numbers_compile_nothing(gpu):
    fused = ew.fuse(lion)
    fused(*(tensors(gpu, shapes=[(100,)] * 161) for _ in range(3)), 1e-2, 0.9, 0.99)
    before = ew.stats()
    fused(*(tensors(gpu, shapes=[(64, 64)] * 448) for _ in range(3)), 1, 0.5, 0.5)
    assert (ew.stats()["compiles"], ew.stats()["cache_loads"]) == (before["compiles"], before["cache_loads"])


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_a_costly_function_is_looked_up_with_the_same_bits(gpu, dtype):
    fused = ew.fuse(lambda x, k, shift: torch.lgamma(x * k) + torch.tan(x + shift))
    patterns = torch.arange(2**16, device=gpu).to(torch.int16).view(dtype)
    large, shift = patterns.repeat(257), torch.tensor(0.25, device=gpu)
    items = [large[1 : 2**23], large[2**23 :]]
    assert "load=table" in ew.explain(fused, items, 1.5, shift).groups[0].passes[0].policy
    for k in (1.5, -0.75):
        computed = fused(patterns, k, shift).repeat(257)[1:]
        assert torch.equal(torch.cat(fused(items, k, shift)).view(torch.int16), computed.view(torch.int16))
