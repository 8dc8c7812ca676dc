"""Ways through the kernels that only long calls take. The values are small integers, so every result is exact."""

import pytest
import torch

import eachwise as ew
from harness import name_of


def integers(length, dtype, device):
    return torch.randint(-8, 9, (length,), device=device).to(dtype)


@ew.fuse
def sum_and_difference(x, y):
    total = x + y
    y.copy_(x - y)
    x.copy_(total)


@pytest.mark.parametrize("dtype", [torch.int8, torch.bfloat16, torch.float32, torch.float64], ids=name_of)
def test_outputs_that_are_misaligned_against_each_other(dtype, device):
    # Start in the first buffer, start in the second, length.
    places = [(32, 33, 400_001), (400_101, 400_101, 40_003), (440_201, 440_203, 129), (440_400, 440_401, 1)]
    first, second = integers(440_500, dtype, device), integers(440_500, dtype, device)
    wanted_first, wanted_second = first.clone(), second.clone()
    for a, b, length in places:
        wanted_first[a : a + length] = first[a : a + length] + second[b : b + length]
        wanted_second[b : b + length] = first[a : a + length] - second[b : b + length]

    sum_and_difference([first[a : a + n] for a, _, n in places], [second[b : b + n] for _, b, n in places])
    assert torch.equal(first, wanted_first)
    assert torch.equal(second, wanted_second)


@pytest.mark.parametrize("skipped", [0, 1])
def test_thousands_of_items_feed_reductions_of_several_launches(skipped, device):
    lengths = [600_001, *(1 + i * 37 % 1500 for i in range(6000))]
    memory = integers(sum(lengths), torch.float32, device)
    steps = integers(sum(lengths) + skipped, torch.float32, device)[skipped:]
    items = torch.arange(len(lengths)).repeat_interleave(torch.tensor(lengths))
    values = [(memory + turn * steps).cpu() for turn in (1, 2, 3)]
    wanted = [torch.zeros(len(lengths)).index_add_(0, items, each.abs()) for each in values]

    xs, ys = memory.split(lengths), steps.split(lengths)
    found = []
    for _ in wanted:
        ew.foreach.add_(xs, ys)
        found.append(ew.foreach.norm(xs, 1))
    assert all(torch.equal(torch.stack(list(a)).cpu(), b) for a, b in zip(found, wanted, strict=True))
