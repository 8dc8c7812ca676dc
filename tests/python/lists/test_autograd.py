"""Gradients, version counters and inference mode."""

import pytest
import torch
import torch.autograd.forward_ad as forward

import eachwise as ew
from harness import cloned, counting, make, make_list
from reference import assert_same, loop

SHAPES = [(3, 2), (5,), ()]

CALLS = {
    "sigmoid": lambda xs, ys, zs: (xs,),
    "exp": lambda xs, ys, zs: (xs,),
    "add": lambda xs, ys, zs: (xs, ys),
    "mul": lambda xs, ys, zs: (xs, ys),
    "div": lambda xs, ys, zs: (xs, [2.0, 3.0, 0.5]),
    "pow": lambda xs, ys, zs: (xs, 3),
    "lerp": lambda xs, ys, zs: (xs, ys, zs),
    "addcmul": lambda xs, ys, zs: (xs, ys, zs, 0.5),
    "norm": lambda xs, ys, zs: (xs, 2),
}


@pytest.mark.parametrize("form", [*CALLS, *(f"{name}_" for name in CALLS if name != "norm")])
def test_gradients(form, device, foreach):
    leaves = [[x.requires_grad_() for x in make_list(torch.float64, device, SHAPES)] for _ in range(3)]

    def results_and_gradients(function):
        results = function(*CALLS[form.removesuffix("_")]([x.clone() for x in leaves[0]], *leaves[1:]))
        inputs = [leaf for each in leaves for leaf in each]
        loss = sum(result.square().sum() for result in results)
        return [*results, *torch.autograd.grad(loss, inputs, materialize_grads=True)]

    wanted = results_and_gradients(lambda *args: loop(form, *args))
    assert_same(results_and_gradients(getattr(foreach, form)), wanted, ulps=16, scale=64)


def test_the_engine_runs_below_autograd_when_enabled(device, enabled):
    xs = [x.requires_grad_() for x in make_list(device=device)]
    for function in (torch._foreach_sigmoid, ew.foreach.sigmoid):
        with counting() as counted:
            assert all(result.grad_fn is not None for result in function(xs))
        assert (counted.launches, counted.fallbacks) == (1, {})


def test_items_that_need_no_gradient_stay_batched(device):
    xs = make_list(device=device)
    xs[2].requires_grad_()
    with counting() as counted:
        results = ew.foreach.mul(xs, 2)
    assert [result.requires_grad for result in results] == [x.requires_grad for x in xs]
    assert (counted.items, counted.fallbacks) == (len(xs) - 1, {"autograd": 1})


def test_a_gradient_reaches_a_0d_operand(device):
    xs, factor = make_list(torch.float64, device), make((), torch.float64, device).requires_grad_()
    sum(result.sum() for result in ew.foreach.mul(xs, factor)).backward()
    assert_same([factor.grad], [sum(x.sum() for x in xs)], ulps=16, scale=100)


def test_a_gradient_passes_from_one_item_to_the_next(device):
    leaf = torch.ones(3, device=device, requires_grad=True)
    first, second = torch.ones(3, device=device), torch.ones(3, device=device)
    ew.foreach.add_([first, second], [leaf, first])
    second.sum().backward()
    assert (second.tolist(), leaf.grad.tolist()) == ([3] * 3, [1] * 3)


def test_no_grad(device, foreach):
    xs = [x.requires_grad_() for x in make_list(device=device)]
    with torch.no_grad(), counting() as counted:
        foreach.add_(xs, 1)
        assert not any(result.requires_grad for result in foreach.add(xs, 1))
    assert (counted.launches, counted.fallbacks) == (2, {})


@pytest.mark.parametrize("name", ["sin", "clone"])
def test_forward_mode(name, device):
    x, tangent = make((5,), device=device), make((5,), device=device)
    with forward.dual_level():
        dual = forward.make_dual(x, tangent)
        (result,) = getattr(ew.foreach, name)([dual])
        assert_same(forward.unpack_dual(result), forward.unpack_dual(getattr(torch, name)(dual)), ulps=4)


def test_forward_mode_when_enabled(device, enabled):
    x, tangent = make((5,), device=device), make((5,), device=device)
    with forward.dual_level():
        (result,) = torch._foreach_mul([forward.make_dual(x, tangent)], 2)
        assert_same(forward.unpack_dual(result), [2 * x, 2 * tangent])


def test_function_transforms(device):
    x = make((4, 5), device=device)
    gradient = torch.func.grad(lambda x: ew.foreach.mul([x], [x])[0].sum())(x)
    assert_same([gradient], [2 * x])
    assert_same([torch.vmap(lambda row: ew.foreach.mul([row], 2)[0])(x)], [2 * x])


def test_only_written_tensors_count_a_version(device, foreach):
    xs, ys = make_list(device=device), make_list(device=device)
    base = make((10,), device=device)
    xs, ys = [*cloned(xs), base[::2]], [*cloned(ys), make((5,), device=device)]
    foreach.add(xs, ys)
    assert {x._version for x in xs} == {0}
    foreach.add_(xs, ys)
    assert all(x._version > 0 for x in [*xs, base])
    assert {y._version for y in ys} == {0}


def test_a_saved_tensor_that_was_overwritten_is_noticed(device, foreach):
    weight, saved = make((3,), device=device).requires_grad_(), make((3,), device=device)
    loss = (weight * saved).sum()
    foreach.zero_([saved])
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_inference_mode(device, foreach):
    ordinary = torch.ones(3, device=device)
    with torch.inference_mode(), counting() as counted:
        (made,) = foreach.add([ordinary], 1)
        foreach.mul_([made, ordinary], 3)
        assert made.is_inference()
        assert foreach.norm([made])[0].is_inference()
    assert (made.tolist(), ordinary.tolist(), counted.fallbacks) == ([6] * 3, [3] * 3, {})
    assert ordinary._version > 0
    assert not foreach.add([made], 1)[0].is_inference()
