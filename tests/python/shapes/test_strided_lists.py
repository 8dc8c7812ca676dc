"""List operations, clipping and optimizers on operands of any strides; and dicts as lists."""

import copy

import pytest
import torch

import eachwise as ew
from harness import counting, make, make_list, with_gradients
from shaping import assert_near, memory_of, scattered, strides_of, twin

SHAPES = [(3, 8), (40, 5, 9), (7,), (), (0, 3), (130, 70), (2, 1, 4, 33)] * 2


def scattered_list(device, dtype=torch.float32):
    return [scattered(shape, dtype, device) for shape in SHAPES]


def assert_same_memory(actual, exact, roundings=1):
    for each in zip(actual, exact, strict=True):
        assert_near(*map(memory_of, each), roundings)


@pytest.mark.parametrize(("name", "lists"), [("neg", 1), ("mul", 2), ("addcdiv", 3), ("lerp", 3), ("clamp_min", 2)])
def test_a_ragged_list_is_one_launch(name, lists, device, foreach):
    xs = scattered_list(device)
    others = [[scattered(x.shape[skip:] or x.shape, x.dtype, device) for x in xs] for skip in range(lists - 1)]
    exact = list(map(twin, xs))
    with counting() as counted:
        results = getattr(foreach, name)(xs, *others)
        for result, *item in zip(results, xs, *others, strict=True):
            assert_near(result, getattr(torch, name)(*map(twin, item)))
            assert strides_of(result) == strides_of(getattr(torch, name)(*item))
        getattr(foreach, name + "_")(xs, *others)
    for item in zip(exact, *others, strict=True):
        getattr(item[0], name + "_")(*map(twin, item[1:]))
    assert_same_memory(xs, exact)
    assert (counted.launches, counted.fallbacks) == (2, {})


def test_norms_and_clipping(device):
    gradients = scattered_list(device)
    exact = list(map(twin, gradients))
    with counting() as counted:
        for norm, gradient in zip(ew.foreach.norm(gradients), exact, strict=True):
            assert_near(norm, gradient.norm())
        total = ew.clip_grad_norm_(with_gradients(gradients), 0.5)
    assert_near(total, torch.nn.utils.clip_grad_norm_(with_gradients(exact), 0.5, foreach=False))
    assert_same_memory(gradients, exact)
    assert counted.fallbacks == {}


@pytest.mark.parametrize("name", ["AdamW", "SGD", "Lamb"])
def test_an_optimizer_steps_as_on_dense_tensors(name, device):
    params = [each.requires_grad_() for each in scattered_list(device)]
    dense = [each.detach().contiguous().clone().requires_grad_() for each in params]
    options = {"lr": 0.1, "max_grad_norm": 1.0, "ema_decay": 0.9}
    ours, plain = (getattr(ew.optim, name)(each, **options) for each in (params, dense))
    with counting() as counted:
        for _ in range(3):
            for param, other, gradient in zip(params, dense, scattered_list(device), strict=True):
                param.grad, other.grad = gradient, gradient.contiguous()
            ours.step()
            plain.step()
    torch.testing.assert_close((params, ours.state_dict()["state"]), (dense, plain.state_dict()["state"]))
    assert counted.fallbacks == {}


def test_items_that_interleave_in_one_tensor(device):
    x = make((6, 10), torch.float64, device)
    exact = x.clone()
    views = [lambda x: x[:, :5], lambda x: x[:, 5:], lambda x: x.t()[3:7], lambda x: x[::2, ::3]]
    ew.fuse(lambda x: x.sub_(x.mean(0)).mul_(3).sum())([view(x) for view in views])
    for view in views:
        view(exact).sub_(view(exact).mean(0)).mul_(3)
    assert_near(x, exact)


def test_state_dicts_are_matched_by_key(device):
    model, other = (torch.nn.Sequential(torch.nn.Linear(3, 4), torch.nn.LayerNorm(4)).to(device) for _ in range(2))
    average, backwards = model.state_dict(), dict(reversed(other.state_dict().items()))
    before = copy.deepcopy(average)
    ew.foreach.lerp_(average, backwards, 0.25)
    torch.testing.assert_close(dict(average), {key: before[key].lerp(backwards[key], 0.25) for key in before})
    torch.testing.assert_close(ew.foreach.neg(backwards), {key: -value for key, value in backwards.items()})

    rates = {key: float(at) for at, key in enumerate(backwards)}
    distances, scaled = ew.fuse(lambda a, b, rate: ((a - b).norm(), a * rate))(average, backwards, rates)
    torch.testing.assert_close(distances, {key: (average[key] - backwards[key]).norm() for key in average})
    torch.testing.assert_close(scaled, {key: average[key] * rates[key] for key in average})


@pytest.mark.parametrize("add_", [ew.foreach.add_, ew.fuse(lambda a, b: a.add_(b))], ids=["foreach", "fuse"])
def test_errors_name_the_key(add_):
    first = {"a": torch.zeros(2), "b": torch.zeros(3)}
    with pytest.raises(KeyError, match="has the key 'b'"):
        add_(first, {"a": torch.ones(2)})
    with pytest.raises(RuntimeError, match="has the key 'b'"):
        add_(first, {"b": torch.ones(4), "a": torch.ones(2)})
    assert not any(map(torch.any, first.values()))


def test_a_function_may_still_take_a_dict_apart(device):
    xs, options = make_list(device=device), {"scale": make((), device=device), "shift": make((), device=device)}
    results = ew.fuse(lambda x, options: x * options["scale"] + options["shift"])(xs, options)
    torch.testing.assert_close(results, [x * options["scale"] + options["shift"] for x in xs])
