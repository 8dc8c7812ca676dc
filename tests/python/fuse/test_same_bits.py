"""One table serves lists, fused functions and rules, so an expression gives the same bits through each."""

import pytest
import torch

import eachwise as ew
from harness import FLOATS, cloned, make, make_list, name_of, with_gradients
from reference import assert_same, per_tensor

UNARY = [name for name in ew.foreach.__all__ if name + "_" in ew.foreach.__all__]
UNARY = sorted(set(UNARY) - set("add addcdiv addcmul clamp_max clamp_min div lerp maximum minimum mul pow sub".split()))
# A name, the number of further lists, and the other arguments.
CALLS = [
    *(("add", 1, (), {"alpha": alpha}) for alpha in (1, 0.3)),
    ("sub", 1, (), {"alpha": 0.3}),
    *((name, 0, (0.3,), {}) for name in ("add", "mul", "div", "clamp_min", "maximum", "pow")),
    *(("pow", 0, (exponent,), {}) for exponent in (2, 3, -0.5, -2)),
    *((name, 1, (), {}) for name in ("mul", "div", "pow", "minimum")),
    ("lerp", 1, (0.7,), {}),
    ("lerp", 2, (), {}),
    *((name, 2, (), {"value": value}) for name in ("addcmul", "addcdiv") for value in (1, -0.3)),
]


def fused(name, *args, **kwargs):
    return ew.fuse(lambda *given: per_tensor(name, *given, **kwargs))(*args)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32], ids=name_of)
@pytest.mark.parametrize(("name", "lists", "numbers", "keywords"), CALLS, ids=str)
def test_lists_and_fused_functions(device, dtype, name, lists, numbers, keywords):
    xs, *others = (make_list(dtype, device) for _ in range(1 + lists))
    wanted = getattr(ew.foreach, name)(xs, *others, *numbers, **keywords)
    assert_same(fused(name, xs, *others, *numbers, **keywords), wanted)


@pytest.mark.parametrize("dtype", FLOATS, ids=name_of)
def test_unary_functions_and_norms(dtype):
    xs = make_list(dtype, shapes=[(5,), (1031,)])
    for name in UNARY:
        assert_same(fused(name, xs), getattr(ew.foreach, name)(xs))
    for order in (0, 1, 2, 3, -1.5, float("inf")):
        assert_same(fused("norm", xs, order).unbind(), ew.foreach.norm(xs, order))


@pytest.mark.parametrize("other", [torch.float32, torch.int32], ids=name_of)
def test_operands_of_another_dtype(device, other):
    xs, one = make_list(torch.bfloat16, device), make((), other, device) * 101
    for operand in (one, [y * 101 for y in make_list(other, device)]):
        assert_same(fused("mul", xs, operand), ew.foreach.mul(xs, operand))


def test_a_rule(device):
    class Rule(ew.optim.Optimizer):
        def rule(self, param, grad, state, group):
            param.add_(grad, alpha=0.3).div_(7).addcmul_(grad, grad, value=0.3)

    grads = make_list(device=device)
    params = with_gradients(grads)
    wanted = cloned(params)
    Rule(params, {}).step()
    ew.foreach.add_(wanted, grads, alpha=0.3)
    ew.foreach.div_(wanted, 7)
    ew.foreach.addcmul_(wanted, grads, grads, value=0.3)
    assert_same(params, wanted)
