"""Every traced op on the samples of PyTorch's own operator database, beside that op in float64."""

import functools

import pytest
import torch
from torch import Tensor
from torch.utils._pytree import tree_flatten, tree_leaves, tree_unflatten

import eachwise as ew
from eachwise._trace import catalog, stand_in
from harness import counting
from shaping import twin

pytest.importorskip("expecttest", reason="torch.testing._internal needs expecttest")
pytestmark = pytest.mark.filterwarnings("ignore")

DTYPES = [torch.float32, torch.bfloat16, torch.float64, torch.int64, torch.uint8, torch.bool]
# The database calls these through functions of its own.
WRAPPED = "view view_as reshape reshape_as expand expand_as contiguous T mT __getitem__ where bfloat16 bool byte char"
WRAPPED += (
    " double float half int long short __radd__ __rsub__ __rmul__ __rdiv__ __rpow__ __rmod__ __rand__ __ror__ __rxor__"
)
# What the manual says is refused, as the messages word it.
REFUSALS = (
    "indexing by a tensor",
    "`where` with one argument",
    "`linalg.norm` with an order",
    "`memory_format`",
    "`device`",
    "a move to a device",
    "`round` with `decimals`",
    "`requires_grad`",
    "`norm('nuc')`",
    "a branch on a tensor's value",
)
PARTS = 16


@functools.cache
def traced_operators():
    from torch.testing._internal.common_methods_invocations import op_db

    known = {*catalog.entries(), *stand_in._REWRITTEN}
    return [op for op in op_db if op.op in known or op.name in WRAPPED.split()]


def fused_call(op, sample):
    """All tensors are arguments, also those within lists."""
    leaves, structure = tree_flatten(
        ((sample.input, *sample.args), sample.kwargs), lambda each: type(each) is torch.Size
    )
    places = [at for at, each in enumerate(leaves) if isinstance(each, Tensor)]

    def function(*tensors):
        given = dict(zip(places, tensors, strict=True))
        args, kwargs = tree_unflatten([given.get(at, each) for at, each in enumerate(leaves)], structure)
        return tuple(tree_leaves(op.op(*args, **kwargs)))

    return function, [leaves[at] for at in places]


def assert_agrees(op, actual, own, exact):
    assert (actual.dtype, actual.shape) == (own.dtype, own.shape)
    if "empty" in op.name:
        return
    if own.dtype != torch.bfloat16:
        tolerances = {"rtol": 2e-5, "atol": 1e-4} if own.dtype == torch.float32 else {}
        torch.testing.assert_close(actual, own, equal_nan=True, **tolerances)
        return
    # PyTorch rounds inside some ops, and that may move it further from the exact result.
    is_near = [torch.isclose(actual.double(), each.double(), 2**-7, 1e-4, equal_nan=True) for each in (own, exact)]
    assert (is_near[0] | is_near[1]).all(), f"{actual} is not {exact}"


def check_sample(op, sample):
    """Gives whether the engine ran it."""
    function, tensors = fused_call(op, sample)
    wanted = function(*(twin(each, False) for each in tensors))
    if not tensors or not wanted or len(wanted) > 32:
        return False
    exact = function(*map(twin, tensors)) if torch.bfloat16 in (each.dtype for each in wanted) else wanted
    try:
        with counting() as counted:
            results = ew.fuse(function)(*tensors)
    except TypeError as error:
        if any(words in str(error) for words in REFUSALS):
            return False
        raise
    for each in zip(results, wanted, exact, strict=True):
        assert_agrees(op, *each)
    return not counted.fallbacks


@pytest.mark.parametrize("part", range(PARTS))
@pytest.mark.long(every=4)
def test_samples(part, device):
    """On a GPU, where each sample may need a kernel, a few of each op."""
    for op in traced_operators()[part::PARTS]:
        ran = 0
        dtypes = [each for each in DTYPES if each in op.supported_dtypes(device)]
        for dtype in dtypes if device == "cpu" else dtypes[:1]:
            samples = list(op.sample_inputs(device, dtype))
            stride = 1 + len(samples) // (60 if device == "cpu" else 4)
            for position, sample in enumerate(samples):
                if position % stride and (ran or device == "cpu"):
                    continue
                try:
                    ran += check_sample(op, sample)
                except Exception as error:
                    error.add_note(f"{op.name} {op.variant_test_name} {dtype}: {sample.summary()}")
                    raise
        assert ran or op.variant_test_name.startswith(("nuc", "decimals", "complex")), op.name


def test_the_database_has_every_row():
    """Those that are left have other names there, or only tests of ours."""
    sampled = {op.name.rpartition(".")[2] for op in traced_operators()}
    rows = {entry.row.name for entry in catalog.entries().values() if entry.row.name[0] != "_"}
    assert rows - sampled == {*"copy detach rdiv round_stochastically slice to view_dtype zero".split()}


@pytest.mark.long
def test_error_inputs():
    """A refusal of the whole form is a TypeError. Left out: a number in a tensor's place, and a fill that overflows."""
    for op in traced_operators():
        for bad in op.error_inputs("cpu") if op.error_inputs_func else ():
            function, tensors = fused_call(op, bad.sample_input)
            if bad.error_type is Exception or (op.name == "masked_fill" and "overflow" in bad.error_regex):
                continue
            with pytest.raises((bad.error_type, TypeError)):
                ew.fuse(function)(*tensors)
