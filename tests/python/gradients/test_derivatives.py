"""Each op's gradient beside PyTorch's and beside finite differences, and those of random programs."""

import itertools
import math
import random
import sys

import pytest
import torch
import torch.nn.functional as F
from torch.utils._pytree import tree_leaves

import eachwise as ew
from eachwise._trace.table import rows, trait
from harness import ROOT, counting
from shaping import twin

sys.path.append(str(ROOT / "tests/python/shapes"))
pytestmark = pytest.mark.filterwarnings("ignore")
PARTS = 8


def gradients(function, tensors, seed=0):
    """With the same cotangents for the same seed."""
    leaves = [twin(each, False).detach().requires_grad_(each.requires_grad) for each in tensors]
    results = tree_leaves(function(*leaves))
    wanted, flowing = [each for each in leaves if each.requires_grad], [each for each in results if each.requires_grad]
    generator = torch.Generator().manual_seed(seed)
    cotangents = [torch.randn(each.shape, generator=generator, dtype=torch.float64).to(each) for each in flowing]
    found = torch.autograd.grad(flowing, wanted, cotangents, allow_unused=True) if flowing else [None] * len(wanted)
    filled = [torch.zeros_like(leaf) if each is None else each for leaf, each in zip(wanted, found, strict=True)]
    return [each.requires_grad for each in results], filled


def compare(function, tensors, **tolerances):
    """Gives whether the engine ran both passes."""
    expected = gradients(function, tensors)
    with counting() as counted:
        found = gradients(ew.fuse(function), tensors)
    torch.testing.assert_close(found, expected, equal_nan=True, **tolerances)
    return not counted.fallbacks


def check_differences(function, tensors):
    """Unless the plain function fails that too, at a kink."""

    leaves = [each.detach().clone().requires_grad_(each.requires_grad) for each in tensors]
    kept = [each.requires_grad and each.dtype == torch.float64 for each in tree_leaves(function(*leaves))]

    def passes(call):
        def results(*args):
            return tuple(itertools.compress(tree_leaves(call(*args)), kept))

        return torch.autograd.gradcheck(results, leaves, fast_mode=True, raise_exception=False)

    assert not any(kept) or passes(ew.fuse(function)) or not passes(function)


@pytest.mark.parametrize("part", range(PARTS))
@pytest.mark.long(every=2)
def test_samples_of_the_operator_database(part, device):
    """On a GPU, where each sample may need two kernels, one of each op."""
    from test_traced_operators import REFUSALS, fused_call, traced_operators

    for op in traced_operators()[part::PARTS]:
        if not op.supports_autograd or torch.float64 not in op.supported_backward_dtypes(device):
            continue
        samples, fused = list(op.sample_inputs(device, torch.float64, requires_grad=True)), 0
        for sample in samples[:: 1 + len(samples) // 16] if device == "cpu" else samples:
            function, tensors = fused_call(op, sample)
            if fused and device != "cpu":
                break
            try:
                if not 0 < len(tree_leaves(function(*tensors))) <= 16 or not any(x.requires_grad for x in tensors):
                    continue
                fused += compare(function, tensors)
                if device == "cpu":
                    check_differences(function, tensors)
            except Exception as error:
                if not (isinstance(error, TypeError) and any(words in str(error) for words in REFUSALS)):
                    error.add_note(f"{op.name} {op.variant_test_name}: {sample.summary()}")
                    raise
        assert fused or op.variant_test_name.startswith(("nuc", "decimals", "complex")), op.name


def test_each_row_that_has_a_derivative_in_pytorch_has_one_here():
    without = {
        name
        for name, row in rows().items()
        if name[0] != "_"
        and f"_{name}'0" not in rows()
        and f"_{name}'1" not in rows()
        and not row.traits & trait.aliases
    }
    truths = "eq ne lt le gt ge isnan isinf isfinite any all argmax argmin count_nonzero"
    others = "cat detach floor_divide powsum round_stochastically zeros_like ones_like empty_like full_like"
    assert {name for name in without if not name.startswith(("logical", "bitwise"))} == {*f"{truths} {others}".split()}


EDGES = [0.0, -0.0, 1.0, -1.0, 0.5, 2.0, -2.5, 3.0, -3.0, 6.0, 30.0, math.inf, -math.inf, math.nan]
UNARY = """abs acos asin atan ceil cos cosh erf erfc exp exp2 expm1 frac lgamma log log10 log1p log2 nan_to_num
    neg reciprocal
    relu rsqrt sgn sigmoid sign sin sinh sqrt square tan tanh""".split()
BINARY = "add atan2 clamp_max clamp_min copysign div fmax fmin fmod hypot maximum minimum mul pow remainder sub".split()
# At an infinity or a NaN, these differ between PyTorch's own vector and scalar loops, or its devices.
ACTIVATIONS = "relu6 hardtanh leaky_relu elu gelu silu softplus mish logsigmoid hardsigmoid hardswish".split()
REDUCTIONS = {
    **{name: lambda x, name=name: getattr(x, name)(-1) for name in ("amax", "amin", "std", "logsumexp")},
    **{
        f"{name} of all": lambda x, name=name: getattr(x[-2], name)() + getattr(x[0], name)() for name in ("max", "min")
    },
    **{f"{name} with places": lambda x, name=name: getattr(x, name)(-1).values for name in ("max", "min")},
    **{f"norm {p}": lambda x, p=p: x.norm(p, -1) for p in (1, 2, 3, 0.5, 1.5, math.inf, -math.inf)},
}


def on_a_grid(device, values, count):
    columns = zip(*itertools.product(values, repeat=count), strict=True)
    return [torch.tensor(each, dtype=torch.float64, device=device, requires_grad=True) for each in columns]


def test_kinks_ties_and_nan(device):
    for names, owner, values, count in (
        (UNARY, torch, EDGES, 1),
        (BINARY, torch, EDGES, 2),
        (ACTIVATIONS, F, EDGES[:-3], 1),
    ):
        for name in names:
            assert compare(
                getattr(owner, name), on_a_grid(device, values, count), msg=lambda text, name=name: f"{name}: {text}"
            )
    assert compare(torch.clamp, on_a_grid(device, EDGES, 3))
    for exponent in (0, 1, 2, 3, 0.5, -1, -2, 2.5):
        assert compare(lambda x, exponent=exponent: x**exponent, on_a_grid(device, EDGES[:-3], 1))


@pytest.mark.parametrize("name", REDUCTIONS)
def test_ties_and_nan_in_reductions(device, name):
    values = [[1, 3, 3, -3], [0, 0, 0, 0], [2, 2, 2, 2], [0, 1, -1, 5], [1, math.nan, 4, math.nan], [-1, -1, 7, 7]]
    values = values if "m" in name[:2] or "inf" in name else values[:4]
    assert compare(REDUCTIONS[name], [torch.tensor(values, dtype=torch.float64, device=device, requires_grad=True)])


def test_an_extreme_is_found_again_among_sums_of_products(device):
    x, y, z = (torch.randn(300, 70, device=device, requires_grad=True) for _ in range(3))
    for dim in (0, 1):
        assert compare(
            lambda x, y, z, dim=dim: (x * y + z * z).amax(dim) * (x * y).sum(dim), [x, y, z], rtol=1e-4, atol=1e-4
        )


@pytest.mark.parametrize("first", range(PARTS))
def test_random_programs(first, device):
    """A write to what has a view goes to PyTorch."""
    from test_random_shapes import random_arguments, random_program

    fused = []
    for seed in range(first, 480 if device == "cpu" else 48, PARTS):
        draw = random.Random(seed)
        torch.manual_seed(seed)
        arguments = random_arguments(draw, device)
        source, names = random_program(draw, arguments), {"torch": torch}
        exec(source.replace("x2):", "x2):\n    x0, x1 = x0 * 1.5, x1.clone()"), names)
        arguments = [each.detach().requires_grad_(draw.random() < 0.8) for each in arguments]
        try:
            gradients(names["program"], arguments)
        except RuntimeError:  # a write to what PyTorch has saved, or a view of other strides
            continue
        try:
            fused.append(compare(names["program"], arguments))
            assert fused[-1] or "_(" in source
            if seed % 4 == 0 and device == "cpu" and any(each.requires_grad for each in arguments):
                check_differences(names["program"], arguments)
        except Exception as error:
            error.add_note(f"seed {seed}: {[(each.shape, each.stride()) for each in arguments]}\n{source}")
            raise
    assert any(fused)
