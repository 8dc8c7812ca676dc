"""What ew.explain and ew.stats report."""

import pytest
import torch

import eachwise as ew
from harness import cloned, counting, make, make_list
from reference import assert_same


def test_explain_describes_the_call_and_does_nothing(device):
    xs = [make((10,), torch.float32, device), make((6,), torch.bfloat16, device), make((8,), device=device)]
    xs[2] = torch._neg_view(xs[2])
    ys, before = cloned(xs), cloned(xs)
    with counting() as counted:
        plan = ew.explain(ew.foreach.add_, xs, ys, alpha=2)
    assert [(group.dtypes, group.items, group.elements) for group in plan.groups] == [
        ([torch.float32] * 2, 1, 10),
        ([torch.bfloat16] * 2, 1, 6),
    ]
    assert (plan.launches, plan.bytes, plan.fallbacks) == (2, 3 * (40 + 12), {2: "conjugate"})
    assert "graph_functions::fma" in repr(plan)
    assert (counted.launches, counted.compiles, counted.calls, counted.fallbacks) == (0, 0, 0, {})
    assert_same(cloned(xs), before)


@pytest.mark.parametrize("name", ["sqrt", "sqrt_", "norm", "max"])
def test_explain_predicts_the_launches(name, device):
    xs = make_list(device=device, shapes=[(3,), (100_000,)]) * 2
    function = getattr(ew.foreach, name)
    plan = ew.explain(function, xs)
    with counting() as counted:
        function(xs)
    assert counted.launches == plan.launches > 0
    assert all("eachwise" in kernel for each in plan.groups[0].passes for kernel in each.kernels)


def test_explain_refuses_what_the_call_would(device):
    with pytest.raises(RuntimeError, match="has 1 items"):
        ew.explain(ew.foreach.add_, make_list(device=device), [1])
    with pytest.raises(TypeError, match=r"eachwise\.foreach"):
        ew.explain(torch._foreach_add_, make_list(device=device), 1)
    assert ew.foreach.neg([torch.ones(1, device=device)])[0].item() == -1


def test_a_reason_that_has_not_occurred_counts_0():
    fallbacks = ew.stats()["fallbacks"]
    assert fallbacks["none of them"] == 0
    assert "none of them" not in fallbacks


def test_stats_by_operation(device):
    def counts():
        found = ew.stats()["operations"].get("trunc_", {"calls": 0, "items": 0, "fallbacks": {}})
        return torch.tensor([found["calls"], found["items"], found["fallbacks"].get("conjugate", 0)])

    before = counts()
    ew.foreach.trunc_(
        [make((4,), device=device), make((4,), device=device), torch._neg_view(make((4,), device=device))]
    )
    assert (counts() - before).tolist() == [1, 2, 1]
