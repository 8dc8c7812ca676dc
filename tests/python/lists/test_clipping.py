"""The four clipping functions, against float64."""

import math

import pytest
import torch
from torch.nn import utils
from torch.utils._python_dispatch import TorchDispatchMode

import eachwise as ew
from harness import FLOATS, cloned, counting, make, make_list, name_of, no_synchronization, with_gradients
from reference import assert_same


@pytest.fixture(params=["direct", "enabled"])
def clip(request):
    if request.param == "direct":
        return ew.clip_grad_norm_
    request.getfixturevalue("enabled")
    return utils.clip_grad_norm_


def precise(x):
    return x.detach().to(torch.complex128 if x.is_complex() else torch.float64)


def joint_norm(gradients, order=2):
    return torch.linalg.vector_norm(torch.cat([precise(g).flatten().cpu() for g in gradients]), order).item()


def clipped(gradients, max_norm, norm):
    return [(precise(g) * min(max_norm / (norm + 1e-6), 1)).to(g.dtype) for g in gradients]


def check_clip(clip, gradients, max_norm, order=2, dtype=torch.float32):
    norm = joint_norm(gradients, order)
    wanted = clipped(gradients, max_norm, norm)
    returned = clip(with_gradients(gradients), max_norm, order)
    assert_same([returned], [torch.tensor(norm, dtype=dtype, device=gradients[0].device)], ulps=8)
    assert_same(cloned(gradients), wanted, ulps=8)


@pytest.mark.parametrize("dtype", [*FLOATS, torch.complex64], ids=name_of)
@pytest.mark.parametrize("order", [1, 2, 3.5, math.inf])
def test_clip_grad_norm(order, dtype, device, clip):
    with counting() as counted:
        check_clip(clip, make_list(dtype, device), 0.7, order, dtype.to_real())
    assert (counted.launches, counted.fallbacks) == (3, {})


def test_a_model_takes_three_launches(device, clip):
    gradients = make_list(device=device, shapes=[(i * 7 + 1,) for i in range(400)])
    with counting() as counted:
        check_clip(clip, gradients, 1.0)
    assert counted.launches == 3


@pytest.mark.parametrize("order", [0, -1, -math.inf, "inf"])
def test_unusual_orders_follow_pytorch(order, device):
    ours, theirs = (with_gradients([torch.arange(1.0, n, device=device) for n in (4, 9)]) for _ in range(2))
    assert_same([ew.clip_grad_norm_(ours, 0.1, order)], [utils.clip_grad_norm_(theirs, 0.1, order)], ulps=8)
    assert_same([p.grad for p in ours], [p.grad for p in theirs], ulps=8)


def test_mixed_dtypes(device, clip):
    check_clip(clip, [make((50,), dtype, device) for dtype in (torch.bfloat16, torch.float32, torch.float16) * 2], 1.0)
    check_clip(clip, [make((50,), dtype, device) for dtype in (torch.bfloat16, torch.float16)], 1.0)


def test_mixed_devices(gpu, clip):
    check_clip(clip, [make((50,), device=place) for place in (gpu, "cpu", gpu)], 1.0)
    check_clip(clip, [make((50,), device=place) for place in ("cpu", gpu)], 1.0)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32], ids=name_of)
def test_strided_gradients(dtype, device, clip):
    check_clip(clip, [make((9,), dtype, device), make((4, 6), dtype, device)[:, ::2]], 1.0, dtype=dtype)


def test_conjugate_gradients(device, clip):
    check_clip(clip, [make((9,), torch.complex64, device).conj(), make((4,), torch.complex64, device)], 1.0)


def test_gradients_that_require_grad_record_nothing(device, clip, enabled):
    gradients = [make((9,), device=device).requires_grad_(), make((8,), device=device)[::2].requires_grad_()]
    check_clip(clip, gradients, 1.0)
    utils.clip_grad_value_(with_gradients(gradients), 0.125)
    assert [(g.grad_fn, g.abs().max().item()) for g in gradients] == [(None, 0.125)] * 2


def test_the_factor_comes_from_the_unrounded_norm(device, clip):
    gradient = torch.tensor([60000, 60000], dtype=torch.float16, device=device)
    assert clip(with_gradients([gradient]), 1.0).item() == math.inf
    assert gradient.tolist() == pytest.approx([math.sqrt(0.5)] * 2, rel=1e-3)


def test_huge_gradients(device, clip):
    check_clip(clip, [torch.tensor([value], device=device) for value in (3e30, 4e30)], 1.0)


def test_gradients_within_the_limit_stay_as_they_are(device, clip):
    gradients = make_list(device=device)
    parameters, before = with_gradients(gradients), cloned(gradients)
    clip(parameters, 1e6)
    assert_same(gradients, before)


def test_nothing_is_written_when_nothing_needs_clipping(device, enabled):
    """Any multiplication, even by 1, would change the bits of a signalling NaN."""
    bits = torch.full((1000,), 0x7F800001, dtype=torch.int32, device=device)
    utils.clip_grads_with_norm_(with_gradients([bits.view(torch.float32)]), 2.0, torch.tensor(1.0, device=device))
    assert bits.unique().tolist() == [0x7F800001]


def test_an_infinite_max_norm_only_measures(device, clip):
    gradients = [torch.tensor([1, math.inf], device=device)]
    with counting() as counted:
        assert clip(with_gradients(gradients), math.inf).item() == math.inf
    assert (gradients[0].tolist(), gradients[0]._version, counted.launches) == ([1, math.inf], 0, 2)


@pytest.mark.parametrize("special", [math.nan, math.inf])
def test_nonfinite_gradients(special, device):
    ours, theirs = (with_gradients([torch.tensor([1.0, x], device=device) for x in (2, special)]) for _ in range(2))
    with pytest.raises(RuntimeError, match="non-finite"):
        ew.clip_grad_norm_(ours, 1.0, error_if_nonfinite=True)
    assert_same([p.grad for p in ours], [p.grad for p in theirs])
    assert_same([ew.clip_grad_norm_(ours, 1.0)], [utils.clip_grad_norm_(theirs, 1.0)])
    assert_same([p.grad for p in ours], [p.grad for p in theirs])


def test_missing_gradients(device, clip):
    without = torch.nn.Parameter(torch.ones(3, device=device))
    (parameter,) = with_gradients([torch.tensor([3.0, 4.0], device=device)])
    assert clip([without, parameter, without], 10.0).item() == 5
    assert clip(parameter, 10.0).item() == 5
    assert clip([without], 1.0).item() == clip([], 1.0).item() == 0
    with pytest.warns(UserWarning, match="empty generator"):
        clip((p for p in []), 1.0)


def test_a_non_tensor_is_named(device, clip):
    parameters = with_gradients([torch.tensor([3.0, 4.0], device=device)])
    with pytest.raises(AttributeError, match=r"parameters\[1\]"):
        clip([*parameters, 1.0], 1.0)
    assert parameters[0].grad.tolist() == [3, 4]


def test_get_total_norm_and_clip_grads_with_norm(device, enabled):
    gradients = make_list(device=device)
    wanted = clipped(gradients, 0.5, joint_norm(gradients))
    with counting() as counted:
        norm = utils.get_total_norm(iter(gradients))
        assert norm.item() == pytest.approx(joint_norm(gradients), rel=1e-6)
        utils.clip_grads_with_norm_(with_gradients(gradients), 0.5, norm)
    assert_same(gradients, wanted, ulps=8)
    assert (counted.calls, counted.fallbacks) == (3, {})


@pytest.mark.parametrize("norm", [torch.tensor(4), torch.tensor([4.0]), torch.tensor(4.0).double()], ids=str)
def test_clip_grads_with_any_kind_of_norm(norm, device, enabled):
    gradients = make_list(device=device)
    wanted = clipped(gradients, 1.0, 4.0)
    utils.clip_grads_with_norm_(with_gradients(gradients), 1.0, norm)
    assert_same(gradients, wanted, ulps=4)


@pytest.mark.parametrize("dtype", FLOATS, ids=name_of)
def test_clip_grad_value(dtype, device, enabled):
    gradients = [*make_list(dtype, device), torch.tensor([math.nan, math.inf], dtype=dtype, device=device)]
    wanted = [g.clamp(-1.3, 1.3) for g in gradients]
    with counting() as counted:
        utils.clip_grad_value_(iter(with_gradients(gradients)), 1.3)
    assert_same(gradients, wanted)
    assert counted.launches == 1


def test_a_mode_sees_the_clipping(device):
    seen = []

    class Watcher(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            seen.append(str(function))
            return function(*args, **(kwargs or {}))

    gradients = make_list(device=device)
    parameters, wanted = with_gradients(gradients), clipped(gradients, 1.0, joint_norm(gradients))
    with Watcher():
        ew.clip_grad_norm_(parameters, 1.0)
    assert_same(gradients, wanted, ulps=8)
    assert any("norm" in name for name in seen)


def test_clipping_does_not_synchronize(gpu, enabled):
    parameters = with_gradients(make_list(device=gpu))
    with no_synchronization():
        utils.clip_grad_value_(parameters, 3.0)
        utils.clip_grad_norm_(parameters, 2.0)
        utils.clip_grads_with_norm_(parameters, 1.0, utils.get_total_norm([p.grad for p in parameters]))
    assert joint_norm([p.grad for p in parameters]) == pytest.approx(1, rel=1e-5)
