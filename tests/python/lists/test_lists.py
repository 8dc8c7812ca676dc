"""Lists that are irregular: in their memory, their dtypes, their layouts, or the containers that they come in."""

import math

import numpy as np
import pytest
import torch

import eachwise as ew
from harness import cloned, counting, make, make_list, name_of, with_gradients
from reference import assert_same, check_call, loop


@pytest.mark.parametrize("size", [1, 1000, 300_000])
def test_one_tensor_three_times(size, device, foreach):
    t = torch.zeros(size, device=device)
    foreach.add_([t, t, t], 1)
    assert t.unique().tolist() == [3]


SHARING = {
    "chain": lambda m: ([m[0], m[1], m[2]], [m[3], m[0], m[1]]),
    "read_then_written": lambda m: ([m[0], m[1], m[2]], [m[1], m[2], m[3]]),
    "swap": lambda m: ([m[0], m[1]], [m[1], m[0]]),
    "own_operand": lambda m: ([m[0], m[1]], [m[0], m[1]]),
    "windows": lambda m: ([m[0, :3000], m[0, 1000:4000], m[0, 1:3001]], [m[1, :3000]] * 3),
    "through_a_strided_item": lambda m: ([m[0], m[0, ::2], m[0]], [m[1], m[2, ::2], m[3]]),
    "strided_item_reads": lambda m: ([m[0], m[1, :2500], m[0]], [m[2], m[0, ::2], m[3]]),
    "other_dtype": lambda m: ([m[0], m[0].view(torch.int32), m[0]], [m[1], m[2].int(), m[3]]),
    "0d_operands_are_written": lambda m: ([m[0], m[1, 0], m[2]], [m[1, 0]] * 3),
}


@pytest.mark.parametrize("name", ["add_", "mul_"])
@pytest.mark.parametrize("case", SHARING)
def test_shared_memory_gives_what_the_loop_gives(case, name, device, foreach):
    memory = make((4, 5000), device=device)
    wanted = memory.clone()
    loop(name, *SHARING[case](wanted))
    getattr(foreach, name)(*SHARING[case](memory))
    assert_same([memory], [wanted])


def test_a_shared_0d_operand_is_written(device, foreach):
    xs = [torch.ones(3, device=device), torch.full((), 2.0, device=device), torch.ones(3, device=device)]
    foreach.mul_(xs, xs[1])
    assert [x.tolist() for x in xs] == [[2] * 3, 4, [4] * 3]


def test_a_remembered_verdict_is_not_used_for_other_sizes(device):
    memory = torch.zeros(50, 8, device=device).view(-1)
    order = torch.randperm(49).tolist()
    wanted = memory.clone()
    for length in (8, 8, 12, 8, 12):
        ew.foreach.add_([memory[8 * i : 8 * i + length] for i in order], 1)
        loop("add_", [wanted[8 * i : 8 * i + length] for i in order], 1)
    assert_same([memory], [wanted])


def test_empty_tensors_around_a_real_one(device, foreach):
    empty, real = [torch.empty(0, device=device) for _ in range(1000)], torch.zeros(5, device=device)
    foreach.add_([*empty, real, *empty], 1)
    assert real.tolist() == [1] * 5
    norms = torch.stack(foreach.norm([*empty, real, *empty], 1))
    assert norms.tolist() == [0] * 1000 + [5] + [0] * 1000


def test_only_empty_tensors(device, foreach):
    xs = make_list(device=device, shapes=[(0,), (3, 0), (0, 0, 2)])
    check_call(foreach.add, "add", xs, xs)
    check_call(foreach.norm, "norm", xs)


def test_alternating_dtypes_take_two_launches(device, foreach):
    xs = [make((i + 1,), (torch.float32, torch.bfloat16)[i % 2], device) for i in range(200)]
    with counting() as counted:
        check_call(foreach.add_, "add_", xs, cloned(xs))
    assert (counted.launches, counted.fallbacks) == (2, {})


def test_one_strided_item_shares_the_launch(device, foreach):
    memory = torch.zeros(10, device=device)
    xs = [torch.zeros(7, device=device) for _ in range(200)]
    with counting() as counted:
        foreach.add_([*xs[:100], memory[::2], *xs[100:]], 1)
    assert (counted.launches, counted.items, counted.fallbacks) == (1, 201, {})
    assert memory.tolist() == [1, 0] * 5
    assert torch.cat(xs).unique().tolist() == [1]


def test_mixed_devices_stay_batched(gpu, foreach):
    xs = [make((9,), device=(gpu, "cpu")[i % 2]) for i in range(20)]
    with counting() as counted:
        check_call(foreach.mul, "mul", xs, cloned(xs))
    assert (counted.launches, counted.fallbacks) == (2, {})


def test_copy_between_devices(gpu, foreach):
    for target, source in ((gpu, "cpu"), ("cpu", gpu)):
        shapes = [(3,), (), (2, 2)]
        check_call(
            foreach.copy_, "copy_", make_list(torch.float32, target, shapes), make_list(torch.half, source, shapes)
        )


def test_layouts_on_the_fast_path(device, foreach):
    def tensors(odd_strides):
        return [
            make((64 * 9,), device=device).as_strided((64, 1, 3, 3), odd_strides),
            make((2, 5, 3, 3), device=device).contiguous(memory_format=torch.channels_last),
            make((2, 3, 4), device=device).permute(2, 0, 1),
            make((), device=device),
        ]

    xs, ys = tensors((9, 9, 3, 1)), tensors((9, 1, 3, 1))
    with counting() as counted:
        check_call(foreach.add_, "add_", xs, ys)
        results = check_call(foreach.add, "add", xs, ys)
    assert (counted.launches, counted.fallbacks) == (2, {})
    assert [result.stride() for result in results] == [x.stride() for x in xs]


ODD_ITEMS = {
    "conjugate": ("conjugate", lambda x: x.conj()),
    "negative": ("conjugate", lambda x: torch._neg_view(x)),
    "sparse": ("sparse", lambda x: x.to_sparse()),
}


@pytest.mark.parametrize("name", ["add", "add_"])
@pytest.mark.parametrize("case", ODD_ITEMS)
def test_odd_operand_is_counted_with_its_reason(case, name, device):
    reason, spoil = ODD_ITEMS[case]
    xs, ys = (make_list(torch.complex64, device, [(4, 4)] * 3) for _ in range(2))
    ys[1] = spoil(ys[1])
    with counting() as counted:
        check_call(getattr(ew.foreach, name), name, xs, ys)
    assert (counted.items, counted.fallbacks) == (2, {reason: 1})


@pytest.mark.parametrize("view", [torch.conj, torch._neg_view], ids=["conjugate", "negative"])
def test_lazy_views_as_self(view, device):
    xs, ys = make_list(torch.complex64, device), make_list(torch.complex64, device)
    plain = [view(x).clone() for x in xs]
    assert_same(ew.foreach.add([view(x) for x in xs], ys), loop("add", plain, ys))
    assert_same(ew.foreach.clone([view(x) for x in xs]), plain)
    ew.foreach.add_([view(x) for x in xs], ys)
    assert_same([view(x).clone() for x in xs], loop("add", plain, ys))


def test_lazy_views_as_0d_operands(device, foreach):
    xs, factor = make_list(torch.complex64, device), make((), torch.complex64, device)
    check_call(foreach.mul, "mul", xs, factor.conj(), ulps=4)
    check_call(foreach.mul, "mul", xs, factor.conj().imag, ulps=4)


def test_sparse_self(device):
    dense = make((4, 4), device=device)
    xs = [dense.to_sparse(), dense.clone()]
    ew.foreach.mul_(xs, 2)
    assert_same([xs[0].to_dense(), xs[1]], [dense * 2] * 2)


def test_meta_tensors():
    (result,) = ew.foreach.add([torch.empty(3, 2, device="meta")], 1.5)
    assert (result.device.type, result.shape) == ("meta", (3, 2))


@pytest.mark.parametrize("dtype", [torch.float8_e4m3fnuz, torch.uint16], ids=name_of)
def test_a_dtype_that_the_engine_lacks(dtype, device, foreach):
    xs = [torch.zeros(3, device=device).to(dtype), torch.zeros(3, device=device)]
    with counting() as counted:
        foreach.copy_(xs, [torch.full((3,), 2.0, device=device).to(x.dtype) for x in xs])
    assert [x.float().tolist() for x in xs] == [[2] * 3] * 2
    assert "dtype" in counted.fallbacks


def test_a_copy_on_write_tensor_gets_its_own_memory(device, foreach):
    original = torch.zeros(5, device=device)
    lazy = original._lazy_clone()
    foreach.add_([lazy], [original + 1])
    assert (original.tolist(), lazy.tolist()) == ([0] * 5, [1] * 5)


CONTAINERS = {
    "tuple": tuple,
    "dict_values": lambda xs: dict(enumerate(xs)).values(),
    "generator": lambda xs: (x for x in xs),
    "parameter_list": torch.nn.ParameterList,
}


@pytest.mark.parametrize("container", CONTAINERS.values(), ids=CONTAINERS)
def test_containers(container, device):
    xs, ys = make_list(device=device), make_list(device=device)
    wanted = loop("add", xs, ys)
    with torch.no_grad(), counting() as counted:
        assert_same(ew.foreach.add(container(xs), container(ys)), wanted)
        ew.foreach.add_(container(xs), container(ys))
    assert_same(xs, wanted)
    assert not counted.fallbacks

    norm = math.hypot(*torch.cat([y.flatten() for y in ys]).tolist())
    assert ew.clip_grad_norm_(container(with_gradients(ys)), 1.0).item() == pytest.approx(norm, rel=1e-6)


@pytest.mark.parametrize("kind", [np.float16, np.float32, np.float64, np.int8, np.int64, np.uint8, np.bool_])
def test_numpy_scalars(kind, device):
    xs = make_list(torch.int32, device)
    assert_same(ew.foreach.mul(xs, kind(3)), loop("mul", xs, kind(3).item()))
    numbers = np.arange(len(xs)).astype(kind)
    assert_same(ew.foreach.mul(xs, list(numbers)), loop("mul", xs, numbers.tolist()))
    assert_same(ew.foreach.mul(xs, numbers), loop("mul", xs, numbers.tolist()))


def test_keywords_and_return_values(device):
    xs, ys = make_list(device=device), make_list(device=device)
    assert_same(ew.foreach.sub(other=ys, alpha=2, self=xs), loop("sub", xs, ys, alpha=2))
    assert_same(ew.foreach.mul(xs, scalar=2), loop("mul", xs, 2))
    assert type(ew.foreach.neg(xs)) is type(torch._foreach_neg(xs))
    assert ew.foreach.neg_(xs) is xs


def test_a_hundred_thousand_tensors(device):
    memory = torch.zeros(100_000, 3, device=device)
    rows = memory.unbind()
    ew.foreach.add_([rows[i] for i in torch.randperm(len(rows)).tolist()], 1)
    assert memory.unique().tolist() == [1]
