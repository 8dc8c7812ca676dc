"""Python programs, and not only expressions: a fused function gives what the plain one gives, or is refused first."""

import builtins
import contextlib
import random
import sys

import pytest
import torch
from torch import Tensor, nn

import eachwise as ew
from harness import counting, processor_seconds, python_environment, run
from test_fuse import check, looped, tensors


def test_a_local_tensor_is_read_at_its_value_then(device):
    def geometric(x):
        y, c = x * 0, torch.tensor(1.0)
        for _ in range(3):
            y = y + c * x
            c *= 0.5
        return y

    assert ew.fuse(geometric)([torch.ones(2, device=device)] * 2)[1].tolist() == [1.75] * 2


def test_a_tensor_from_outside_is_written_once_for_each_item(device):
    def decaying(x):
        y = x * c
        c.view(1).mul_(0.5)
        return y + c

    c = torch.tensor(1.0, device=device)
    found = ew.fuse(decaying)([torch.ones(1, device=device)] * 3)
    assert (torch.cat(found).tolist(), c.item()) == ([1.5, 0.75, 0.375], 0.125)


def test_a_local_tensor_may_accumulate(device):
    def accumulating(x):
        total = same = torch.zeros((), device=x.device)
        for power in (1, 2):
            total += x.abs().pow(power).mean()
        return x * same, same

    check(accumulating, tensors(device), rtol=1e-5, atol=1e-5)


OUTSIDE = torch.zeros(())


def adds_to_outside(x):
    total = OUTSIDE
    total += x.sum()


def catches_a_refusal(x):
    with contextlib.suppress(TypeError):
        x.add_(x.cumsum(0))
    x.add_(1)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (adds_to_outside, "as an argument"),
        (catches_a_refusal, "cumsum"),
        (lambda x: setattr(x, "seen", True), "assigning to `seen`"),
        (lambda x: torch.as_tensor(x, dtype=torch.float64).add_(1), "cannot be fused"),
        (lambda x: torch.tensor(x), "cannot be fused"),
        (lambda x: x.add_(1).numpy(), "numpy"),
        (lambda x: x.H.add_(1), "`H`"),
        (lambda x: torch.add(x, 1, out=torch.empty(0)), "resized"),
    ],
)
@pytest.mark.filterwarnings("ignore:To copy construct")
def test_what_cannot_be_the_same_is_refused(function, message):
    xs = [torch.ones(3), torch.ones(3)]
    with pytest.raises(TypeError, match=message):
        ew.fuse(function)(xs)
    assert (torch.cat(xs).tolist(), OUTSIDE.item()) == ([1] * 6, 0)


def test_an_argument_under_another_name_is_refused():
    xs = [torch.ones(3), torch.ones(3)]
    for function in (lambda x: x.add_(xs[0].sum()), lambda x: x * xs[1].add_(1)):
        with pytest.raises(TypeError, match="cannot be fused"):
            ew.fuse(function)(xs)
    assert torch.cat(xs).tolist() == [1] * 6


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_cast_that_changes_nothing_gives_the_tensor_itself(device, dtype):
    def doubled(g):
        wide = g.float()
        if wide is g:
            wide = wide.clone()
        assert wide.mul_(2) is wide.to(g.device) is wide.type_as(wide)
        return wide

    check(doubled, tensors(device, dtype))


def test_identity_of_arguments(device):
    a, b, c = tensors(device, shapes=[(4,)] * 3)
    check(lambda x, y: x * 2 if x is y else x - y, [a.clone(), b.clone()], [b, c])
    torch.testing.assert_close(ew.fuse(lambda x, y: x * 2 if x is y else x - y)([a, b], [a, c]), [a * 2, b - c])


def by_match(x):
    match x:
        case nn.Parameter():
            return 2
        case Tensor():
            return 1
    return 0


TYPE_TESTS = [
    by_match,
    lambda x: builtins.isinstance(x, Tensor),
    lambda x: sum(map(isinstance, [x, x + 1], [nn.Parameter] * 2)),
    lambda x: issubclass(type(x), Tensor),
    lambda x: x.__class__ is Tensor,
    lambda x: isinstance(x, (int, float)),
    lambda x: hasattr(x, "dtype") + hasattr(x, "missing"),
]


@pytest.mark.parametrize("test", TYPE_TESTS)
def test_type_tests(test):
    xs = [torch.ones(2), nn.Parameter(torch.ones(2))]
    with torch.no_grad():
        assert [y[0].item() for y in ew.fuse(lambda x: x * int(test(x)))(xs)] == [int(test(x)) for x in xs]


def test_a_comparison_of_types_is_right_or_refused():
    fused = ew.fuse(lambda x: x * (type(x) in (Tensor, int)))
    assert fused([torch.ones(1)])[0] == 1
    with pytest.raises(TypeError, match="isinstance"):
        fused([nn.Parameter(torch.ones(1))])


def test_type_tests_need_no_debug_ranges():
    code = "import torch, eachwise as ew; print(ew.fuse(lambda x: x * isinstance(x, torch.Tensor))(torch.ones(())))"
    assert run([sys.executable, "-X", "no_debug_ranges", "-c", code], env=python_environment()) == "tensor(1.)\n"


def test_an_argument_may_be_a_key(device):
    xs = tensors(device)
    rates = {x: float(index) for index, x in enumerate(xs[:3])}

    def scaled(x):
        return {x: x * rates.get(x, -1.0)}[x]

    torch.testing.assert_close(ew.fuse(scaled)(xs), looped(scaled, xs))


def test_out_is_checked_as_pytorch_checks_it(device):
    xs, integers = [torch.ones(3, device=device)], [torch.zeros(3, dtype=torch.int64, device=device)]
    fused = ew.fuse(lambda x, out: torch.add(x, 0.5, out=out))
    with pytest.raises(RuntimeError, match="can't be cast"):
        fused(xs, integers)
    with pytest.raises(TypeError, match="resized"):
        fused(xs, [torch.empty(0, device=device)])
    assert integers[0].tolist() == [0] * 3
    check(lambda x, out: torch.gt(x, 0.5, out=out) * 2, xs, integers)


@pytest.mark.parametrize("noise", [torch.randn, lambda n: torch.empty(n).normal_(), lambda n: torch.rand(1).expand(n)])
def test_each_item_gets_the_noise_that_the_loop_would_draw(noise):
    def noisy(x):
        return x + noise(x.numel())

    xs = [torch.zeros(5)] * 3
    torch.manual_seed(1)
    expected = looped(noisy, xs)
    torch.manual_seed(1)
    torch.testing.assert_close(ew.fuse(noisy)(xs), expected)


def test_a_write_to_data_is_hidden_from_autograd(device):
    p = torch.full((2,), 3.0, device=device, requires_grad=True)
    loss = p.square().sum()
    with counting() as counted:
        ew.fuse(lambda p: p.data.clamp_(max=1))([p])
    loss.backward()
    assert (p.grad.tolist(), counted.fallbacks) == ([2, 2], {})


def test_gradients_may_be_switched_on_inside(device):
    def rule(x):
        with torch.enable_grad():
            return x * 3

    x = torch.ones(2, device=device, requires_grad=True)
    with torch.no_grad():
        (y,) = ew.fuse(rule)([x])
    y.sum().backward()
    assert x.grad.tolist() == [3, 3]


def test_a_move_to_where_it_is(device):
    check(lambda x: (x.to(device) * 2, getattr(x * 3, device)(), x * (x + 1).is_cuda), tensors(device))


def test_the_number_of_a_device(device):
    """torch.utils.checkpoint asks for it on a GPU."""
    check(lambda x: (x + x.get_device(), x + (x * 2).get_device()), tensors(device))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_autocast_gives_each_operation_s_dtype(gpu, dtype):
    from eachwise._trace.catalog import entries

    x, wide = torch.rand(64, device=gpu, dtype=dtype) + 0.25, torch.tensor(0.5, device=gpu)
    compared = 0
    for function, entry in entries().items():
        is_pytorchs = not entry.in_place and "eachwise" not in str(getattr(function, "__module__", ""))
        for args in [(x,), (x, x), (x, wide), (x, x, wide)] if is_pytorchs else []:
            with torch.autocast("cuda", dtype):
                try:
                    expected = function(*args)
                except (TypeError, RuntimeError, IndexError):
                    continue
                found = []
                with contextlib.suppress(TypeError):  # a form that is refused, such as a tensor for `dim`
                    ew.explain(
                        ew.fuse(lambda *a, f=function, seen=found: seen.append(getattr(f(*a), "dtype", None))), *args
                    )
            compared += len(found)
            assert found in ([], [getattr(expected, "dtype", None)]), (function, len(args))
    assert compared > 300


def test_a_rule_may_ask_about_its_gradient(device):
    class Careful(ew.optim.Optimizer):
        def rule(self, param, grad, state, group):
            assert (grad.is_sparse, grad.is_complex()) == (False, False)
            assert (grad.layout, grad.dtype, grad.device) == (torch.strided, torch.float32, param.device)
            param -= grad

    p = nn.Parameter(torch.zeros(2, device=device, dtype=torch.bfloat16))
    p.grad = torch.ones_like(p)
    Careful([p], {}).step()
    assert p.tolist() == [-1, -1]


def repeated(step, times):
    def function(x):
        for index in range(times):
            x = step(x, index)
        return x

    return function


def test_asking_for_dtypes_takes_linear_time():
    def seconds(times):
        fused = ew.fuse(repeated(lambda x, _: (x * x).to(x.dtype), times))
        return min(processor_seconds(lambda: fused([torch.ones(2)])) for _ in range(3))

    assert seconds(3200) < 24 * seconds(400)


@pytest.mark.parametrize(
    "function",
    [
        repeated(lambda x, _: x + 0.5, 200),
        repeated(lambda x, index: x + index / 1024, 2000),
        repeated(lambda x, _: x.sin(), 100),
        lambda x: sum((x * index).abs().sum() for index in range(100)),
    ],
    ids=["200 additions", "2000 numbers", "100 sines", "100 sums"],
)
def test_long_functions(device, function):
    check(function, tensors(device), rtol=1e-4, atol=1e-4)


# Statements of random programs. `a`, `b` and `c` are tensors, `k` is a number, and `w` a local 0-d tensor.
STATEMENTS = [
    "{a} = ({b} + {c}) / 2",
    "{a} = {b}",
    "{a} = {b}.clone()",
    "{a} = {b}.{alias}",
    "{a} = helper({b}, other={c}, scale=k)",
    "{a} = torch.add(input={b}, other={c}, alpha=-k).tanh()",
    "{a}.mul_(0.5).add_({b}.sin(), alpha=k)",
    "{a} *= w",
    "{a}.data.clamp_(-k, 1)",
    "{a} = torch.sin({b} * 1, out={c})",
    "torch.maximum({a}, {b}, out={a})",
    "w *= 0.75",
    "w = w * k + 0.125",
    "w.view(1)[0] = k",
    "k = k / 2 + 0.25",
    "{a} = {b} / (1 + {c}.norm())",
    "if {a} is {b}:\n        {c} = {c}.cos()",
    "if isinstance({a}, torch.Tensor) and not isinstance(k, torch.Tensor):\n        {b}.neg_()",
    "if {a}.dtype == torch.float64 and {b}.ndim > 1:\n        {c}.sin_()",
    "for _ in range(3):\n        {a} = {a} * w + {b}.cos() / 4\n        w *= 0.5",
    "for each in [{a}, {b}]:\n        each.tanh_()",
    "held = {{'key': {a}}}\n    held['key'] -= {b} * 0.5",
]
ALIASES = ["detach()", "data", "double()", "to(x.device)", "to(torch.float64, copy=True)", "type_as(x)", "conj()"]


def helper(first, *, other, scale=1.0):
    first.mul_(scale)
    return torch.lerp(first, other, 0.25)


@pytest.mark.parametrize("seed", range(12))
def test_random_python_programs(device, seed):
    rng = random.Random(seed)
    for _ in range(25 if device == "cpu" else 2):
        lines = ["def program(x, y, z, k):", "w = torch.tensor(0.5, dtype=torch.float64)", "u, v = x * 1, y"]
        for statement in rng.choices(STATEMENTS, k=rng.randint(3, 12)):
            names = {key: rng.choice("xyzuv") for key in "abc"}
            lines.append(statement.format(**names, alias=rng.choice(ALIASES)))
        source, scope = "\n    ".join([*lines, "return u * 1, v + z * w"]), {"torch": torch, "helper": helper}
        exec(source, scope)

        shapes = [(3,), (2, 50), (3,), (1031,)]
        exact = [tensors("cpu", torch.float64, rng.randrange(100), shapes) for _ in range(3)]
        lists = [[each.to(device, copy=True) for each in column] for column in exact]
        if rng.random() < 0.3:
            exact[1][2], lists[1][2] = exact[0][2], lists[0][2]
        k = rng.choice([0.5, [0.5, 0.25, 0.5, 1.0]])
        expected = [list(column) for column in zip(*looped(scope["program"], *exact, k), strict=True)]
        actual = ew.fuse(scope["program"])(*lists, k)
        torch.testing.assert_close([*actual, *lists], [*expected, *exact], check_device=False, msg=source)
