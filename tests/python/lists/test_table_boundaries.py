"""List lengths around each point where a call takes a larger table, or another launch."""

import bisect

import pytest
import torch

import eachwise as ew
from harness import counting, name_of

LONGEST = 4200

# For each kind of operand: the operation, its arguments after the first, and what it makes of the first.
CALLS = {
    "scalar": ("add_", lambda ys, ks: (2,), lambda x, y, k: x + 2),
    "scalar_list": ("add_", lambda ys, ks: (ks.tolist(),), lambda x, y, k: x + k),
    "tensor": ("mul_", lambda ys, ks: (ks[0],), lambda x, y, k: x * k[0]),
    "list_of_0d": ("mul_", lambda ys, ks: (ks.unbind(),), lambda x, y, k: x * k),
    "list": ("add_", lambda ys, ks: (ys,), lambda x, y, k: x + y),
    "out_of_place": ("add", lambda ys, ks: (ys,), lambda x, y, k: x + y),
    "three_lists": ("addcmul_", lambda ys, ks: (ys, ys, ks.cpu()), lambda x, y, k: x + k * y * y),
}


def lengths_around_boundaries(plan_for):
    """Found by bisection, since a longer list never goes back to an earlier plan."""
    boundaries = [1]
    while len(boundaries) < 8:
        plan = plan_for(boundaries[-1])
        first = bisect.bisect_left(range(LONGEST), True, lo=boundaries[-1], key=lambda n: plan_for(n) != plan)
        if first >= LONGEST - 1:
            break
        boundaries.append(first)
    assert len(plan_for(boundaries[-1])) > len(plan_for(1)), "the lists must be long enough to be split"
    return sorted({length for first in boundaries[1:] for length in (first - 1, first, first + 1)})


def kernels(function, *args):
    return [kernel for each in ew.explain(function, *args).groups[0].passes for kernel in each.kernels]


@pytest.mark.parametrize("dtype", [torch.int8, torch.bfloat16, torch.float32, torch.complex128], ids=name_of)
@pytest.mark.parametrize("kind", CALLS)
def test_elementwise(kind, dtype, device):
    name, arguments, formula = CALLS[kind]
    function = getattr(ew.foreach, name)
    start, y, k = (torch.randint(1, 5, (LONGEST, width), device=device).to(dtype) for width in (16, 16, 1))
    x = start.clone()
    xs, ys = x[:, :11].unbind(), y[:, :11].unbind()

    def args(n):
        return xs[:n], *arguments(ys[:n], k[:n, 0])

    for n in lengths_around_boundaries(lambda n: kernels(function, *args(n))):
        wanted = x.copy_(start).clone()
        wanted[:n, :11] = formula(start, y, k)[:n, :11]
        with counting() as counted:
            results = function(*args(n))
        if not name.endswith("_"):
            x[:n, :11] = torch.stack(results)
        assert torch.equal(x, wanted), n
        assert counted.launches == ew.explain(function, *args(n)).launches


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float64], ids=name_of)
def test_reductions(dtype, device):
    x = torch.randint(1, 20, (LONGEST, 8), device=device).to(dtype)
    xs = x.unbind()
    for n in lengths_around_boundaries(lambda n: kernels(ew.foreach.norm, xs[:n], 1)):
        assert torch.equal(torch.stack(ew.foreach.norm(xs[:n], 1)), x[:n].sum(1)), n
        total = ew._clip.get_total_norm(xs[:n], 1)
        assert total == x[:n].double().sum().to(dtype), n
