"""Comparisons of 16-bit values with numbers that their dtype cannot hold, over all such values."""

import operator

import pytest
import torch
import torch.nn.functional as F

import eachwise as ew
from harness import HALVES, name_of

pytestmark = pytest.mark.parametrize("dtype", HALVES, ids=name_of)
COMPARISONS = [operator.eq, operator.ne, operator.lt, operator.le, operator.gt, operator.ge]
NUMBERS = [0.1, 0.3, 0.7, -0.1, -1e4 - 1, 1e-9, 0.5]


def every(dtype, device):
    return torch.arange(2**16, device=device).to(torch.int16).view(dtype)


def beside(x, number):
    return torch.tensor(number, device=x.device)


def comparisons(x, number):
    return [each(*pair) for each in COMPARISONS for pair in ((x, number), (number, x))]


@pytest.mark.parametrize(
    "select",
    [
        lambda x, number: x.clamp(max=number),
        lambda x, number: x.clamp_min(number),
        lambda x, number: x.masked_fill(x > 2, number),
        lambda x, number: torch.where(x < 0, number, x),
    ],
    ids=["clamp", "clamp_min", "masked_fill", "where"],
)
def test_a_selected_number_equals_itself(device, dtype, select):
    def plain(x, number):
        return comparisons(select(x, number), number)

    x = every(dtype, device)
    for number in NUMBERS:
        torch.testing.assert_close(ew.fuse(plain)(x, number), plain(x, number))


def test_a_temporary_compares_as_rounded_or_as_it_is(device, dtype):
    x = every(dtype, device)
    fused, product = ew.fuse(lambda x, number: comparisons(x * 1.0009765625, number)), x.float() * 1.0009765625
    for number in NUMBERS:
        for given in (number, beside(x, number)):
            answers = fused(x, given), comparisons(product.to(dtype), given), comparisons(product, given)
            for found, rounded, exact in zip(*answers, strict=True):
                assert ((found == rounded) | (found == exact)).all()


@pytest.mark.parametrize("packed", [False, True])
@pytest.mark.parametrize(
    "plain",
    [
        lambda x, bound: x.clamp(-abs(bound), abs(bound)),
        lambda x, bound: x.clamp_min(bound) + x.clamp_max(bound),
        lambda x, bound: x.clamp(max=bound).clamp(min=bound),
        lambda x, bound: F.hardtanh(x, -abs(bound), abs(bound)),
        lambda x, bound: x.maximum(beside(x, bound)) + 2 * x.minimum(beside(x, bound)),
        lambda x, bound: x.fmax(beside(x, bound)) + 2 * x.fmin(beside(x, bound)),
    ],
    ids=["clamp", "one_side", "twice", "hardtanh", "maximum", "fmax"],
)
def test_a_value_on_a_bound_gets_pytorch_s_gradient(device, dtype, plain, packed):
    x = every(dtype, device)
    x = x[x.isfinite()].requires_grad_()
    for bound in NUMBERS:
        found, wanted = (torch.autograd.grad(f(x, bound).sum(), x) for f in (ew.fuse(plain, packed=packed), plain))
        torch.testing.assert_close(found, wanted, rtol=0, atol=0)
