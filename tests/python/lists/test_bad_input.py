"""Bad input raises PyTorch's type of exception, names the list position, and changes nothing."""

import itertools
import time

import pytest
import torch

import eachwise as ew
from harness import cloned, make, make_list
from reference import assert_same


def three(device, last=None):
    """Two good items, and the one that is given."""
    tensors = make_list(device=device, shapes=[(3, 4)] * 3)
    return tensors if last is None else [*tensors[:2], last.to(device)]


def inference_tensor(device):
    with torch.inference_mode():
        return torch.ones(3, 4, device=device)


def overlapping(device):
    memory = make((13,), device=device)
    return three(device, memory[1:].view(3, 4)), three(device, memory[:-1].view(3, 4))


def whole(*shape):
    return torch.ones(shape, dtype=torch.int32)


# Under enable(), PyTorch compares the lengths of lists of tensors itself, before the call reaches eachwise.
BAD_CALLS = {
    "lengths": ("add_", lambda d: (three(d), three(d)[:2]), r"other has 2 items, but self has 3|got 3 and 2"),
    "scalar_count": ("mul_", lambda d: (three(d), [1.0, 2.0]), r"has 2 items, but self has 3"),
    "third_list": ("addcmul_", lambda d: (three(d), three(d), three(d) * 2), r"tensor2 has 6 items|got 3 and 6"),
    "scalars_tensor": ("addcmul_", lambda d: (three(d), three(d), three(d), torch.ones(2)), r"has 2 items"),
    "scalars_matrix": ("addcmul_", lambda d: (three(d), three(d), three(d), torch.ones(3, 1)), r"1-D"),
    "shapes": (
        "lerp_",
        lambda d: (three(d), three(d, torch.ones(4, 3)), 0.5),
        r"lerp_: tensors1\[2\] has shape \(4, 3\), but self\[2\] has shape \(3, 4\)",
    ),
    "shapes_out_of_place": ("add", lambda d: (three(d), three(d, torch.ones(5))), r"other\[2\] has shape \(5,\)"),
    "same_count_other_shape": ("add_", lambda d: (three(d), three(d, torch.ones(12))), r"other\[2\]"),
    "output_would_grow": ("add_", lambda d: (three(d, torch.ones(4)), three(d)), r"other\[2\]"),
    "copy_shapes": ("copy_", lambda d: (three(d), three(d, torch.ones(2, 4))), r"src\[2\]"),
    "tensor_not_0d": ("mul_", lambda d: (three(d), torch.ones(2, device=d)), r"must be a 0-d tensor"),
    "float_into_int": ("add_", lambda d: (three(d, whole(3, 4)), 0.5), r"self\[2\].*can't be cast"),
    "into_strided_int": ("add_", lambda d: (three(d, whole(3, 4).to(d)[:, ::2]), 0.5), r"self\[2\].*can't be cast"),
    "divide_int": ("div_", lambda d: (three(d, whole(3, 4)), 2), r"self\[2\].*can't be cast"),
    "sqrt_int": ("sqrt_", lambda d: (three(d, whole(3, 4)),), r"self\[2\].*can't be cast"),
    "complex_into_float": ("mul_", lambda d: (three(d), [1, 2, 3j]), r"self\[2\].*can't be cast"),
    "bool_sub": ("sub_", lambda d: (three(d, whole(3, 4).bool()), 1), r"self\[2\].*bool"),
    "bool_neg": ("neg_", lambda d: (three(d, whole(3, 4).bool()),), r"self\[2\].*bool"),
    "negative_power": ("pow_", lambda d: (three(d, whole(3, 4)), -1), r"self\[2\].*negative"),
    "power_overflows": ("pow_", lambda d: (three(d, whole(3, 4)), 2**32), r"self\[2\].*overflow"),
    "bound_overflows": ("clamp_max_", lambda d: (three(d, whole(3, 4)), -(2**40)), r"self\[2\].*overflow"),
    "expanded": ("add_", lambda d: (three(d, torch.ones(4, device=d).expand(3, 4)), 1), r"self\[2\].*one memory"),
    "partial_overlap": ("add_", overlapping, r"self\[2\] partly overlaps other\[2\]"),
    "inference": ("add_", lambda d: (three(d, inference_tensor(d)), 1), r"self\[2\] is an inference tensor"),
    "max_of_empty": ("max", lambda d: (three(d, torch.ones(0)),), r"self\[2\] is empty"),
    "inf_norm_of_empty": ("norm", lambda d: (three(d, torch.ones(0)), float("inf")), r"self\[2\] is empty"),
    "norm_of_int": ("norm", lambda d: (three(d, whole(3)),), r"self\[2\]"),
}


def assert_refused(function, args, error, message):
    tensors = [tensor for arg in args if isinstance(arg, list) for tensor in arg if isinstance(tensor, torch.Tensor)]
    before, versions = cloned(tensors), [tensor._version for tensor in tensors if not tensor.is_inference()]
    with pytest.raises(error, match=message):
        function(*args)
    assert_same(cloned(tensors), before)
    assert [tensor._version for tensor in tensors if not tensor.is_inference()] == versions


@pytest.mark.parametrize("case", BAD_CALLS)
def test_bad_call(case, device, foreach):
    name, arguments, message = BAD_CALLS[case]
    assert_refused(getattr(foreach, name), arguments(device), RuntimeError, message)


@pytest.mark.parametrize("case", BAD_CALLS)
def test_pytorch_refuses_it_too(case):
    name, arguments, _ = BAD_CALLS[case]
    with pytest.raises(RuntimeError):
        getattr(torch, f"_foreach_{name}")(*arguments("cpu"))


@pytest.mark.parametrize("name", ["sqrt", "zero_", "norm", "max"])
def test_empty_list(name, foreach):
    with pytest.raises(RuntimeError, match="at least one tensor"):
        getattr(foreach, name)([])


WRONG_TYPES = {
    "none_item": ("add_", lambda xs: ([*xs, None], 1), r"self\[3\] must be a tensor, not NoneType"),
    "number_item": ("sqrt_", lambda xs: ([*xs, 2.0],), r"self\[3\] must be a tensor, not float"),
    "number_among_tensors": ("add_", lambda xs: (xs, [xs[0], 1.0, xs[2]]), r"other\[1\] must be a tensor"),
    "text_among_numbers": ("add_", lambda xs: (xs, [1, 2, "3"]), r"other\[2\] must be .* not str"),
    "text": ("add_", lambda xs: (xs, "123"), r"other must be .* not str"),
    "none": ("add_", lambda xs: (xs, None), r"other must be .* not NoneType"),
    "bare_tensor": ("sqrt_", lambda xs: (xs[0],), r"self must be a list of tensors"),
    "nested_list": ("sqrt_", lambda xs: ([xs],), r"self\[0\] must be a tensor, not list"),
    "missing": ("lerp_", lambda xs: (xs, xs), r"'weight' is missing"),
    "too_many": ("sqrt_", lambda xs: (xs, 1), r"at most 1"),
    "no_list": ("pow", lambda xs: (2, 3), r"must be a list of tensors"),
    "no_list_of_tensors": ("pow", lambda xs: (2, [3]), r"must be a list of tensors"),
}


@pytest.mark.parametrize("case", WRONG_TYPES)
def test_wrong_type(case, device):
    name, arguments, message = WRONG_TYPES[case]
    assert_refused(getattr(ew.foreach, name), arguments(three(device)), TypeError, message)


def test_wrong_keywords():
    with pytest.raises(TypeError, match="no argument named 'beta'"):
        ew.foreach.add_(three("cpu"), 1, beta=2)
    with pytest.raises(TypeError, match="given twice"):
        ew.foreach.add_(three("cpu"), 1, other=2)


def test_number_beyond_64_bits(device):
    assert_refused(ew.foreach.add_, (three(device), 2**70), OverflowError, "too big")


def test_leaf_that_requires_grad(device, foreach):
    xs = three(device)
    xs[2].requires_grad_()
    assert_refused(foreach.add_, (xs, 1), RuntimeError, "leaf")


def test_freed_storage(device, foreach):
    xs = three(device)
    before = cloned(xs[:2])
    xs[2].untyped_storage().resize_(0)
    with pytest.raises(RuntimeError, match=r"self\[2\] is larger than its storage"):
        foreach.add_(xs, 1)
    assert_same(xs[:2], before)


def test_operand_on_another_device(gpu, foreach):
    assert_refused(foreach.add_, (three(gpu), [*three(gpu)[:2], torch.ones(3, 4)]), RuntimeError, r"other\[2\] is on")


def test_an_iterator_that_raises(device):
    xs = three(device)
    before = cloned(xs)
    with pytest.raises(ZeroDivisionError):
        ew.foreach.add_((x if i < 2 else 1 / 0 for i, x in enumerate(xs)), 1)
    assert_same(xs, before)


@pytest.mark.parametrize("items", [lambda x: [x] * 1_000_001, itertools.repeat], ids=["list", "endless"])
def test_more_than_a_million_items(items, device):
    x = torch.zeros(1, device=device)
    ew.foreach.add_([x], 0)
    started = time.process_time()
    with pytest.raises(RuntimeError, match=r"1,?000,?000"):
        ew.foreach.add_(items(x), 1)
    assert time.process_time() - started < 2
    assert x.item() == 0


def test_more_than_a_million_items_when_enabled(device, enabled):
    x = torch.zeros(1, device=device)
    with pytest.raises(RuntimeError, match=r"1,?000,?000"):
        torch._foreach_add_([x] * 1_000_001, 1)
    assert x.item() == 0
