"""What a fused function refuses, and how."""

import time

import pytest
import torch

import eachwise as ew

OUTSIDE = torch.zeros(())

UNTRACEABLE = {
    "matmul": (lambda x: torch.matmul(x, x), "outside the function"),
    "operator": (lambda x: x @ x, "outside the function"),
    "method": (lambda x: x.cumsum(0), "outside the function"),
    "list": (lambda x: torch.cat([x, x]), "outside the function"),
    "dimension": (lambda x: x.sum(0), "whole tensor"),
    "keyword dimension": (lambda x: x.mean(dim=0), "whole tensor"),
    "max with indices": (lambda x: x.max(0), "whole tensor"),
    "option": (lambda x: torch.div(x, 2, rounding_mode="floor"), "rounding_mode"),
    "branch": (lambda x: x if x.sum() > 0 else -x, "torch.where"),
    "item": (lambda x: x * x.sum().item(), "after the call"),
    "index": (lambda x: x[0], "slice"),
    "device": (lambda x: x.to("cpu"), "before the call"),
    "outside": (lambda x: OUTSIDE.add_(x.sum()), "as an argument"),
}


@pytest.mark.parametrize("name", UNTRACEABLE)
def test_the_error_has_the_users_line_and_the_way_out(name):
    function, way_out = UNTRACEABLE[name]
    xs = [torch.ones(3)]
    with pytest.raises(TypeError, match=way_out) as raised:
        ew.fuse(lambda x: function(x.add_(1)))(xs)
    assert f"{__file__}:{function.__code__.co_firstlineno}" in str(raised.value)
    assert xs[0].tolist() == [1, 1, 1]


@pytest.mark.parametrize(
    ("other", "error", "message"),
    [
        ([], RuntimeError, "y must have from 1"),
        ([torch.ones(3)], RuntimeError, "y has 1 items, but x has 2"),
        ([torch.ones(3), None], TypeError, r"y\[1\] must be a tensor"),
        ([None, torch.ones(3)], TypeError, r"y\[0\] is NoneType"),
        ([1, "2"], TypeError, r"y\[1\] is str"),
        ([torch.ones(3), torch.ones(3, dtype=torch.complex64)], RuntimeError, "item 1: result type"),
        ([torch.ones(3), torch.ones(4)], RuntimeError, "item 1: The size"),
    ],
)
def test_bad_arguments_change_nothing(other, error, message):
    xs = [torch.ones(3), torch.ones(3)]
    with pytest.raises(error, match=message):
        ew.fuse(lambda x, y: x.add_(y))(xs, other)
    assert torch.cat(xs).tolist() == [1] * 6


def test_a_result_must_be_a_tensor():
    with pytest.raises(TypeError, match="return None, a tensor"):
        ew.fuse(lambda x: 1.0)([torch.ones(3)])


def test_limits_are_refused_quickly():
    def endless(x):
        while True:
            x = x + 1

    started = time.process_time()
    with pytest.raises(ValueError, match="10,000 operations"):
        ew.fuse(endless)([torch.ones(3)])
    with pytest.raises(ValueError, match="32 lists"):
        ew.fuse(lambda *xs: sum(xs))(*([torch.ones(3)] for _ in range(33)))
    assert time.process_time() - started < 2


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
