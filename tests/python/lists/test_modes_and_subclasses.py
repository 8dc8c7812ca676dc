"""Whatever overrides PyTorch's ops still sees them."""

import pytest
import torch
from torch._subclasses import FakeTensorMode
from torch.fx.experimental.proxy_tensor import make_fx
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only

import eachwise as ew
from harness import counting, make, make_list
from reference import assert_same, loop


class Tagged(torch.Tensor):
    pass


class Wrapper(torch.Tensor):
    """Has no memory of its own."""

    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, inner):
        wrapper = cls._make_wrapper_subclass(cls, inner.shape, dtype=inner.dtype, device=inner.device)
        wrapper.inner = inner
        return wrapper

    @classmethod
    def __torch_dispatch__(cls, function, types, args=(), kwargs=None):
        result = function(*tree_map_only(cls, lambda x: x.inner, args), **(kwargs or {}))
        return tree_map_only(torch.Tensor, cls, result)


class OwnParameter(torch.nn.Parameter):
    pass


def test_a_subclass_keeps_its_type(device):
    x = make((3,), device=device)
    with counting() as counted:
        results = ew.foreach.mul([x, x.as_subclass(Tagged), x], 2)
    assert [type(result) for result in results] == [torch.Tensor, Tagged, torch.Tensor]
    assert_same([result.as_subclass(torch.Tensor) for result in results], [2 * x] * 3)
    assert (counted.items, counted.fallbacks) == (2, {"subclass": 1})


def test_a_wrapper_subclass(device, foreach):
    x = torch.ones(3, device=device)
    foreach.add_([x, Wrapper(x)], 1)
    assert foreach.mul([x, Wrapper(x)], 2)[1].inner.tolist() == [6] * 3


def test_a_wrapper_keeps_its_place_in_the_order(device):
    x = torch.ones(3, device=device)
    ew.foreach.copy_([x, Wrapper(x), x[:1]], [torch.full((n,), v, device=device) for n, v in [(3, 2), (3, 3), (1, 4)]])
    assert x.tolist() == [4, 3, 3]


def test_a_subclass_of_parameter_is_batched(device):
    parameter = OwnParameter(torch.ones(3, device=device))
    with torch.no_grad(), counting() as counted:
        ew.foreach.add_([parameter], 1)
    assert (parameter.tolist(), counted.fallbacks) == ([2] * 3, {})


class DispatchWatcher(TorchDispatchMode):
    seen = ()

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        self.seen += (str(function),)
        return function(*args, **(kwargs or {}))


class FunctionWatcher(TorchFunctionMode):
    seen = ()

    def __torch_function__(self, function, types, args=(), kwargs=None):
        self.seen += (str(function),)
        return function(*args, **(kwargs or {}))


@pytest.mark.parametrize("mode", [DispatchWatcher, FunctionWatcher])
def test_a_mode_sees_the_call(mode, device, foreach):
    xs = make_list(device=device)
    with mode() as watcher:
        results = foreach.mul(xs, 2)
    assert_same(results, loop("mul", xs, 2))
    assert len(watcher.seen) == 1
    assert "_foreach_mul" in watcher.seen[0]


def test_a_mode_takes_every_form_that_a_plain_call_takes(device):
    xs = make_list(device=device)
    with DispatchWatcher():
        assert_same(ew.foreach.add(iter(xs), other=1, alpha=2), loop("add", xs, 2))
        assert_same(ew.foreach.sub(xs, torch.tensor(2.0, device=device)), loop("sub", xs, 2))
        assert ew.foreach.neg_(xs) is not None


@pytest.mark.parametrize("name", ["clone", "neg"])
def test_a_trace_records_the_call(name, device):
    traced = make_fx(lambda x: getattr(ew.foreach, name)([x])[0])(make((3,), device=device))
    x = make((3,), device=device)
    assert_same([traced(x)], [getattr(torch, name)(x)])


def test_fake_tensors(foreach):
    with FakeTensorMode(), counting() as counted:
        (result,) = foreach.add([torch.empty(2**40)], 1)
    assert (result.shape, counted.launches) == ((2**40,), 0)


def test_a_default_device_does_not_slow_or_move_the_call(device):
    xs = make_list(torch.int16, device)
    wanted = loop("sigmoid", xs)
    torch.set_default_device("meta")
    try:
        with counting() as counted:
            results = ew.foreach.sigmoid(xs)
    finally:
        torch.set_default_device(None)
    assert_same(results, wanted, ulps=4)
    assert (counted.launches, counted.fallbacks) == (1, {})


def test_autocast_changes_no_dtype(device, foreach):
    x = make((8,), torch.bfloat16, device)
    with torch.autocast(device, torch.bfloat16):
        results = [*foreach.exp([x, x[::2]]), *foreach.pow([x, x[::2]], 2), *foreach.norm([x, x[::2]])]
    assert {result.dtype for result in results} == {torch.bfloat16}


def test_torch_compile(device, foreach):
    lerp_, norm = foreach.lerp_, foreach.norm

    def step(xs, ys):
        lerp_(xs, ys, 0.25)
        return norm(xs)

    torch._dynamo.reset()
    xs, ys = (make_list(device=device, shapes=[(3,), (4, 2)]) for _ in range(2))
    wanted = loop("lerp", xs, ys, 0.25)
    norms = torch.compile(step, backend="aot_eager", fullgraph=True)(xs, ys)
    assert_same([*xs, *norms], [*wanted, *loop("norm", wanted)], ulps=4, scale=4)


def test_reductions_through_the_dispatcher_have_storages_of_their_own(device, enabled):
    norms = torch._foreach_norm(make_list(device=device, shapes=[(3,), (4, 2), (5,)]))
    assert [norm.storage_offset() for norm in norms] == [0, 0, 0]
    assert len({norm.untyped_storage().data_ptr() for norm in norms}) == 3


def test_inductor_calls_list_ops_under_enable(gpu, enabled):
    parameters = [torch.nn.Parameter(torch.zeros(n, device=gpu)) for n in (9, 16)]
    parameters[0].grad, parameters[1].grad = torch.ones(9, device=gpu), torch.ones(16, device=gpu)
    torch._dynamo.reset()
    assert torch.compile(lambda: torch.nn.utils.clip_grad_norm_(parameters, 1.0))().item() == 5
    assert torch.cat([parameter.grad for parameter in parameters]).tolist() == pytest.approx([0.2] * 25)


@pytest.mark.parametrize("route", ["direct", "enabled"])
def test_torch_compile_of_clipping(route, device, enabled):
    clip = ew.clip_grad_norm_ if route == "direct" else torch.nn.utils.clip_grad_norm_
    parameter = torch.nn.Parameter(torch.zeros(2, device=device))
    parameter.grad = torch.tensor([3.0, 4.0], device=device)
    torch._dynamo.reset()
    assert torch.compile(lambda: clip([parameter], 1.0), backend="aot_eager", fullgraph=True)().item() == 5
    assert parameter.grad.tolist() == pytest.approx([0.6, 0.8])
