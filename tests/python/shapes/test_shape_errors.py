"""Shapes that PyTorch refuses, and those that go to it."""

import pytest
import torch
import torch.nn.functional as F

import eachwise as ew
from harness import cloned, make, make_list
from shaping import check

BAD = {
    "broadcast": lambda x: x + x.t(),
    "output": lambda x: x[:, :4].add_(x.clone()),
    "view": lambda x: x.view(4, 4),
    "strides": lambda x: x[:, :4].view(-1),
    "two_unknowns": lambda x: x.reshape(-1, x.shape[0] - x.shape[1] + 1),
    "index": lambda x: x[3],
    "expand": lambda x: x.expand(2, 4, 4),
    "unflatten": lambda x: x.unflatten(1, (2, 2)),
    "cat": lambda x: torch.cat([x, x.t()]),
    "stack": lambda x: torch.stack([x[:, :4], x], 1),
    "split": lambda x: x.split([1, 3])[0],
    "narrow": lambda x: x.narrow(0, 1, 3),
    "layer_norm": lambda x: F.layer_norm(x, (4,)),
    "dot": lambda x: x[0].dot(x[:, 0]),
    "nothing_to_reduce": lambda x: x[3:].amax(0),
    "out_of_range": lambda x: x[3:].squeeze(0).t().unsqueeze(0).squeeze().sum(-1 - (x.shape[1] - 4) * 2),
}


@pytest.mark.parametrize("name", BAD)
def test_the_error_is_pytorch_s_and_names_the_item_before_anything_is_written(name, device):
    def function(x):
        x.add_(1)
        BAD[name](x)

    xs = make_list(device=device, shapes=[(4, 4), (4, 4), (3, 6), (4, 4)])
    function(xs[0].clone())
    with pytest.raises((RuntimeError, IndexError)) as theirs:
        function(xs[2].clone())
    before = cloned(xs)
    with pytest.raises(theirs.type, match="item 2"):
        ew.fuse(function)(xs)
    torch.testing.assert_close(xs, before, rtol=0, atol=0)


def test_a_list_operation_names_both_shapes(device, foreach):
    xs, ys = (make_list(device=device, shapes=[(2, 3), shape]) for shape in [(4, 3), (2,)])
    before = cloned(xs)
    with pytest.raises(RuntimeError, match=r"\[1\] has shape \(2,\).*\[1\] has shape \(4, 3\)"):
        foreach.add_(xs, ys)
    torch.testing.assert_close(xs, before, rtol=0, atol=0)


def test_an_output_that_repeats_an_element_is_refused_and_one_that_may_overlap_is_pytorch_s(device):
    with pytest.raises(RuntimeError, match=r"item 0.*several elements"):
        ew.fuse(lambda x: x.expand(3, 4).mul_(2))(make((4,), device=device))
    check(lambda x: x.fill_(2).sum(), [make((9,), device=device).as_strided((3, 3), (2, 1))], fallbacks={"strided": 1})


def test_more_than_16_dimensions_go_to_pytorch(device):
    xs = [make((2, *[1] * (rank - 2), 3), device=device) for rank in (16, 17)]
    check(lambda x: x - x.sum(-1, keepdim=True), xs, fallbacks={"dimensions": 1})


def test_limits_on_views_are_refused_at_once():
    x = torch.empty(10**9, 0)
    with pytest.raises(ValueError, match="limit of 256 views"):
        ew.fuse(lambda x: x.unbind()[0])(x)
    with pytest.raises(TypeError, match="more than 32 tensors"):
        ew.fuse(lambda x: torch.cat([x] * 33))(x)


def test_views_of_views_take_time_in_proportion(device):
    def smoothed(x):
        for _ in range(40):
            x = (x[1:] + x[:-1]) / 2
        return x

    check(smoothed, [make((100,), torch.float64, device)])
