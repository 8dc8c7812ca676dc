"""The foreach samples of PyTorch's own operator database."""

import functools

import pytest
import torch

import eachwise as ew
from harness import COMPLEX, DTYPES, HALVES, Stock, cloned, counting, name_of, profiled_kernels, serving
from reference import ERRORS, check_call

pytest.importorskip("expecttest", reason="torch.testing._internal needs expecttest")
pytestmark = pytest.mark.filterwarnings("ignore:Casting complex", "ignore:ComplexHalf")

# The database has no samples for these.
NAMES = sorted({name.removesuffix("_") for name in ew.foreach.__all__} - {"clone", "powsum"})
BATCHED_FOR_COMPLEX = "abs add addcdiv addcmul copy div lerp mul neg norm reciprocal sqrt sub zero".split()


@functools.cache
def database():
    from torch.testing._internal import common_methods_invocations as source

    kinds = ("unary", "binary", "pointwise", "reduce", "other")
    return {op.name.removeprefix("_foreach_"): op for kind in kinds for op in getattr(source, f"foreach_{kind}_op_db")}


def samples(name, dtype, device, **options):
    op = database()[name]
    options = {"num_input_tensors": [7], "allow_higher_dtype_scalars": True, **options}
    for sample in op.sample_inputs(device, dtype, **options):
        if isinstance(sample.kwargs.get("value"), list | torch.Tensor):  # as torch._foreach_addcmul names them
            sample.kwargs["scalars"] = sample.kwargs.pop("value")
        yield (sample.input, *sample.args), sample.kwargs


def forms(name):
    return [form for form in (name, name + "_") if form in ew.foreach.__all__]


def compare_with_stock(results, form, args, kwargs):
    """With PyTorch's list kernel, at the tolerance of PyTorch's own tests."""
    given = [cloned(args[0]), *args[1:]] if form.endswith("_") else args
    try:
        stock = getattr(torch, f"_foreach_{form}")(*given, **kwargs)
    except ERRORS:
        return
    assert results is not None, "PyTorch's list kernel takes this call"
    stock = given[0] if form.endswith("_") else stock
    assert [x.dtype for x in results] == [x.dtype for x in stock]
    for dtype in {x.dtype for x in stock}:
        ours, theirs = (torch.cat([x.flatten() for x in side if x.dtype == dtype]).cpu() for side in (results, stock))
        if dtype not in HALVES or (stock[0].is_cuda and "pow" not in form):  # the others round numbers to 16 bits
            # Terms of up to 800 cancel in addcmul, and a reduction's order differs.
            wide = {"rtol": 2e-5, "atol": 2e-4} if dtype in (torch.float32, torch.complex64) else {}
            torch.testing.assert_close(ours, theirs, equal_nan=True, **wide)


def error_bounds(name):
    if name in ("add", "sub", "lerp", "addcmul", "addcdiv", "lgamma"):
        return {"ulps": 8, "scale": 200}
    return {"ulps": 64 if name in ("pow", "norm") else 6}


@pytest.mark.parametrize("dtype", DTYPES, ids=name_of)
@pytest.mark.parametrize("name", NAMES)
@pytest.mark.long(every=5)
def test_samples(name, dtype, device):
    tried = 0
    for args, kwargs in samples(name, dtype, device):
        for form in forms(name):
            with counting() as counted:
                results = check_call(getattr(ew.foreach, form), form, *args, **kwargs, **error_bounds(name))
                with serving():
                    check_call(getattr(Stock(), form), form, *args, **kwargs, **error_bounds(name))
            compare_with_stock(results, form, args, kwargs)
            tried += 1
            if results is None or (name, dtype) == ("abs", torch.bool):
                continue
            result_dtypes = {dtype, *(result.dtype for result in results)}
            if torch.complex32 not in result_dtypes and (name in BATCHED_FOR_COMPLEX or not result_dtypes & {*COMPLEX}):
                assert (counted.calls, counted.fallbacks) == (2, {})
    assert tried


@pytest.mark.parametrize("name", NAMES)
def test_noncontiguous_samples(name, device):
    for args, kwargs in samples(name, torch.float32, device, noncontiguous=True, allow_higher_dtype_scalars=False):
        for form in forms(name):
            check_call(getattr(ew.foreach, form), form, *args, **kwargs, **error_bounds(name))


def test_the_database_is_covered():
    assert set(database()) - {"clone", "powsum", "mm"} == set(NAMES)  # some come with later versions of torch


def test_error_inputs(device, foreach):
    found = [(name, op) for name, op in database().items() if op.error_inputs_func is not None]
    if not found:
        pytest.skip("this torch lists no error inputs for its foreach operators")
    for name, op in found:
        for bad in op.error_inputs(device):
            with pytest.raises(bad.error_type):
                getattr(foreach, name)(bad.sample_input.input, *bad.sample_input.args, **bad.sample_input.kwargs)


def test_a_profile_shows_only_eachwise(gpu, enabled):
    calls = [
        (getattr(Stock(), form), *next(samples(name, torch.float32, gpu))) for name in NAMES for form in forms(name)
    ]
    for function, args, kwargs in calls:
        function(*args, **kwargs)
    with profiled_kernels() as kernels, counting() as counted:
        for function, args, kwargs in calls:
            function(*args, **kwargs)
    assert [kernel for kernel in kernels if "eachwise" not in kernel] == []
    assert len(kernels) == counted.launches >= len(calls)
