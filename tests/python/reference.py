"""What a list operation must give: PyTorch's per-tensor op in a loop. Nothing here uses eachwise."""

import pytest
import torch

from harness import HALVES, cloned

SYNONYMS = {"maximum": "clamp_min", "minimum": "clamp_max"}
ERRORS = (RuntimeError, TypeError, ValueError, IndexError)


def per_tensor(name, *args, **kwargs):
    base = name.removesuffix("_")
    if base in ("addcmul", "addcdiv"):
        value = args[3] if len(args) > 3 else kwargs.get("value", kwargs.get("scalars", 1))
        args, kwargs = args[:3], {"value": value.item() if isinstance(value, torch.Tensor) else value}
    if base == "norm":
        return torch.linalg.vector_norm(*args, **kwargs)
    if name.endswith("_"):
        return getattr(args[0], SYNONYMS.get(base, base) + "_")(*args[1:], **kwargs)
    return getattr(torch, SYNONYMS.get(base, base))(*args, **kwargs)


def items_of(args, kwargs):
    def pick(value, i):
        return value[i] if isinstance(value, list | tuple) or getattr(value, "ndim", 0) == 1 else value

    for i in range(next(len(value) for value in args if isinstance(value, list | tuple))):
        yield [pick(value, i) for value in args], {key: pick(value, i) for key, value in kwargs.items()}


def loop(name, *args, **kwargs):
    return [per_tensor(name, *item, **options) for item, options in items_of(args, kwargs)]


def rounded_once(name, *args, **kwargs):
    """The per-tensor op on a copy, with 16-bit values computed in float. Some of PyTorch's round on the way."""
    base = name.removesuffix("_")
    result = per_tensor(name, *([args[0].clone(), *args[1:]] if name != base else args), **kwargs)
    if result.dtype not in HALVES or base in ("zero", "copy", "norm"):
        return result
    if name != base and per_tensor(base, *args, **kwargs).dtype != result.dtype:
        return result

    def widen(value):
        is_number = not isinstance(value, torch.Tensor) or (value.ndim == 0 and value.is_cpu)
        return value if is_number else value.to(result.dtype).float()

    first = args[0].to(result.dtype).float() if isinstance(args[0], torch.Tensor) else args[0]
    rest = [value.float() if getattr(value, "dtype", None) in HALVES else value for value in map(widen, args[1:3])]
    return result.copy_(per_tensor(base, first, *rest, *args[3:], **kwargs))


def expected(name, *args, **kwargs):
    """The results of a call whose items share no memory. It changes no argument."""
    return [rounded_once(name, *item, **options) for item, options in items_of(args, kwargs)]


def layout(tensor):
    strides = [stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True) if size > 1]
    return tensor.dtype, tensor.device, tensor.shape, strides if tensor.numel() else None


def assert_same(actual, wanted, ulps=0, scale=0):
    """The same layouts and values. `ulps` are those of float or double, of the value and of `scale` for terms that
    cancel. Unless it is 0, a 16-bit value may then fall to either of its neighbours."""
    assert [layout(tensor) for tensor in actual] == [layout(tensor) for tensor in wanted]
    for dtype in {tensor.dtype for tensor in wanted}:
        rtol = atol = 0
        if ulps and (dtype.is_floating_point or dtype.is_complex):
            precision = torch.finfo(dtype)
            error = ulps * min(precision.eps, torch.finfo(torch.float32).eps)
            rtol = error + (precision.eps if precision.bits == 16 else 0)
            atol = error * scale + precision.smallest_normal * precision.eps
        got, want = (
            torch.cat([tensor.detach().reshape(-1).cpu() for tensor in side if tensor.dtype == dtype])
            for side in (actual, wanted)
        )
        torch.testing.assert_close(got, want, rtol=rtol, atol=atol, equal_nan=True)


def check_call(function, name, *args, ulps=0, scale=0, **kwargs):
    """That `function` gives the loop's results; or raises as it does, and changes nothing. Gives the results."""
    in_place = name.endswith("_")
    given = [cloned(args[0]), *args[1:]] if in_place else args
    try:
        wanted = expected(name, *args, **kwargs)
    except ERRORS as error:
        with pytest.raises(type(error)):
            function(*given, **kwargs)
        if in_place:
            assert_same(given[0], cloned(args[0]))
        return None
    results = function(*given, **kwargs)
    results = given[0] if in_place else results
    assert_same(results, wanted, ulps, scale)
    return results
