"""What a fused function refuses, and how."""

import pytest
import torch

import eachwise as ew
from harness import processor_seconds

OUTSIDE = torch.zeros(())

UNTRACEABLE = {
    "matmul": (lambda x: torch.matmul(x, x), "outside the function"),
    "operator": (lambda x: x @ x, "outside the function"),
    "method": (lambda x: x.cumsum(0), "outside the function"),
    "list": (lambda x: torch.block_diag(x, x), "outside the function"),
    "no dimension": (lambda x: torch.nn.functional.softmax(x), "name the dimension"),
    "option": (lambda x: torch.round(x, decimals=2), "decimals"),
    "branch": (lambda x: x if x.sum() > 0 else -x, "torch.where"),
    "item": (lambda x: x * x.sum().item(), "after the call"),
    "index": (lambda x: x[x > 0], "masked_fill_"),
    "device": (lambda x: x.to("meta"), "before the call"),
    "data": (lambda x: setattr(x, "data", x + 1), "copy_"),
    "matrix norm": (lambda x: torch.linalg.norm(x, 2), "vector_norm"),
    "positions": (lambda x: torch.where(x > 0), "outside the function"),
    "outside": (lambda x: OUTSIDE.add_(x.sum()), "as an argument"),
    "vmap": (lambda x: torch.func.vmap(torch.sin)(x), "from outside"),
    "grad": (lambda x: torch.func.grad(torch.sum)(x), "from outside"),
    "jacrev": (lambda x: torch.func.jacrev(torch.sin)(x), "from outside"),
    "cotangent": (lambda x: torch.func.vjp(torch.sin, torch.ones(3))[1](x), "from outside"),
}


@pytest.mark.parametrize("name", UNTRACEABLE)
def test_the_error_has_the_users_line_and_the_way_out(name):
    function, way_out = UNTRACEABLE[name]
    xs = [torch.ones(3)]
    with pytest.raises(TypeError, match=way_out) as raised:
        ew.fuse(lambda x: function(x.add_(1)))(xs)
    assert f"{__file__}:{function.__code__.co_firstlineno}" in str(raised.value)
    assert xs[0].tolist() == [1, 1, 1]


def test_a_transform_of_other_tensors_runs_and_raises_as_it_does_outside():
    x, table = torch.ones(3), torch.arange(3.0)
    assert torch.equal(ew.fuse(lambda x: x * torch.func.vmap(torch.sin)(table))(x), table.sin())
    with pytest.raises(ValueError, match="in_dim"):
        ew.fuse(lambda x: x * torch.func.vmap(torch.sin, in_dims=1)(table))(x)


@pytest.mark.parametrize(
    ("other", "error", "message"),
    [
        ([], RuntimeError, "y must have from 1"),
        ([torch.ones(3)], RuntimeError, "y has 1 items, but x has 2"),
        ([torch.ones(3), None], TypeError, r"y\[1\] must be a tensor"),
        ([None, torch.ones(3)], TypeError, r"y\[0\] is NoneType"),
        ([1, "2"], TypeError, r"y\[1\] is str"),
        ([torch.ones(3), torch.ones(3, dtype=torch.complex64)], RuntimeError, "item 1: result type"),
        ([torch.ones(3), torch.ones(4)], RuntimeError, "item 1: add: the shapes"),
    ],
)
def test_bad_arguments_change_nothing(other, error, message):
    xs = [torch.ones(3), torch.ones(3)]
    with pytest.raises(error, match=message):
        ew.fuse(lambda x, y: x.add_(y))(xs, other)
    assert torch.cat(xs).tolist() == [1] * 6


@pytest.mark.parametrize(
    "function",
    [
        lambda x, k: x.clamp_(max=k),
        lambda x, k: x.fill_(k),
        lambda x, k: x.add_(x, alpha=k),
        lambda x, k: torch.where(x > 0, x, k),
        lambda x, k: x ** (100 - k),
    ],
)
@pytest.mark.parametrize("number", [300, [3, 300]])
def test_an_integer_that_does_not_fit_is_refused_as_in_pytorch(function, number):
    fused, xs = ew.fuse(function), [torch.full([3], 100, dtype=torch.int8) for _ in range(2)]
    fused([x.clone() for x in xs], 5)
    try:
        expected = function(xs[1].clone(), 300)
    except RuntimeError:
        with pytest.raises(RuntimeError, match=r"overflow|negative"):
            fused(xs, number)
    else:  # newer versions take a bound that changes nothing
        assert torch.equal(fused(xs, number)[1], expected)


def test_a_refusal_for_some_items_changes_none():
    xs = [torch.ones(2), torch.ones(2, 2)]
    with pytest.raises(TypeError, match="outside the function"):
        ew.fuse(lambda x: x.add_(1) if x.ndim == 1 else x @ x)(xs)
    with pytest.raises(TypeError, match="structure differs"):
        ew.fuse(lambda x: {"vector" if x.ndim == 1 else "matrix": x.add_(1)})(xs)
    assert xs[0].tolist() == [1, 1]


def test_a_tuple_of_settings_is_explained():
    def rule(x, betas):
        first, second = betas
        return x * first + second

    with pytest.raises(TypeError, match="one number for each item"):
        ew.fuse(rule)(torch.ones(2), (0.9, 0.99))


@pytest.mark.parametrize("function", [lambda g: g.mean(), lambda g: g.to(g.dtype), lambda g: g * g.ndim])
def test_a_missing_gradient_is_named(function):
    with pytest.raises(TypeError, match=r"g\[1\] must be a tensor, not NoneType"):
        ew.fuse(function)([torch.ones(3), None])


def test_a_result_must_be_a_tensor():
    with pytest.raises(TypeError, match="return None, a tensor"):
        ew.fuse(lambda x: 1.0)([torch.ones(3)])


def test_limits_are_refused_quickly():
    def endless(x):
        while True:
            x = x + 1

    def refused():
        with pytest.raises(ValueError, match="10,000 operations"):
            ew.fuse(endless)([torch.ones(3)])
        with pytest.raises(ValueError, match="32 lists"):
            ew.fuse(lambda *xs: sum(xs))(*([torch.ones(3)] for _ in range(33)))

    assert processor_seconds(refused) < 2


def test_the_limits_themselves_are_accepted():
    def long(x):
        for step in range(10_000):
            x = x + step % 2
        return x

    assert ew.fuse(long)([torch.zeros(2)])[0].tolist() == [5000, 5000]
    assert ew.fuse(lambda *xs: sum(xs))(*([torch.ones(1)] for _ in range(32)))[0].item() == 32


@pytest.mark.parametrize("name", ['x {}; #include "/etc/passwd"\n', "../../up", "é\0\udc80", "x" * 10_000])
def test_a_name_stays_text(device, name):
    def function(x):
        return x + 1

    def source_lines():
        return ew.explain(ew.fuse(function), xs).groups[0].passes[0].source.splitlines()

    xs = [torch.ones(3, device=device)]
    usual = source_lines()
    function.__name__ = name
    for line, usual_line in zip(source_lines(), usual, strict=True):
        before, found, after = usual_line.partition("eachwise_function_fn")
        assert line.removeprefix(before).removesuffix(after).isidentifier() if found else line == usual_line
    assert ew.fuse(function)(xs)[0].tolist() == [2, 2, 2]


def test_a_dtype_error_in_a_split_call_comes_before_any_write(device):
    @ew.fuse
    def halve(x):
        x.mul_(0.5) if x.is_floating_point() else x.div_(2)

    xs = [torch.ones(3, device=device), torch.ones(3, dtype=torch.int32, device=device)]
    with pytest.raises(RuntimeError, match="can't be cast") as raised:
        halve(xs)
    assert "among those at [1]" in raised.value.__notes__[0]
    assert xs[0].tolist() == [1, 1, 1]
