"""Tensors in any layout, and the comparison of a fused function with the plain one in float64."""

import random
import re

import torch
from torch.utils._pytree import tree_leaves

import eachwise as ew
from harness import counting, make


def scattered(shape, dtype=torch.float64, device="cpu", draw=random):
    """Random values, with the dimensions in any order in memory, perhaps with gaps and at an odd address."""
    order = draw.sample(range(len(shape)), len(shape)) if draw.random() < 0.4 else range(len(shape))
    strides, stride = [0] * len(shape), draw.choice([1, 1, 1, 1, 2])
    for dim in reversed(order):
        strides[dim] = stride
        stride *= max(shape[dim], 1) + draw.choice([0, 0, 0, 1, 3])
    offset = draw.choice([0, 0, 1, 5])
    return make((offset + stride,), dtype, device).as_strided(shape, strides, offset)


def memory_of(tensor):
    return tensor.as_strided((tensor.untyped_storage().nbytes() // tensor.element_size(),), (1,), 0)


def twin(tensor, widens=True):
    """In the same place of a copy of its memory."""
    if not isinstance(tensor, torch.Tensor):
        return tensor
    dtype = torch.float64 if widens and tensor.is_floating_point() else tensor.dtype
    return memory_of(tensor).to(dtype, copy=True).as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())


def strides_of(tensor):
    return [stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True) if size > 1 and tensor.numel()]


def assert_near(actual, exact, roundings=1):
    assert actual.shape == exact.shape
    if not actual.is_floating_point():
        return torch.testing.assert_close(actual, exact)
    noise = 1e-11 if actual.dtype == torch.float64 else 2e-5
    size = exact.nan_to_num(0, 0, 0).abs().max().item() if exact.numel() else 0
    rtol = noise + roundings * torch.finfo(actual.dtype).eps
    torch.testing.assert_close(actual.double(), exact.double(), rtol=rtol, atol=noise * max(size, 1), equal_nan=True)


def assert_kept_rows_were_loaded(function, *lists):
    """In the source for a GPU, which the CPU does not run: a pass keeps in registers only what the one before held."""
    for source in (each.source for group in ew.explain(function, *lists).groups for each in group.passes):
        held = set()
        for sweep in re.findall(r"sweep<.*", source):
            _, kept, fresh, _ = (set(re.findall(r"a\d+", each)) for each in re.findall(r"inputs_of\((.*?)\)", sweep))
            assert kept <= held, source
            held = kept | fresh


def check(function, *lists, fallbacks=None):
    """Results, with their dtypes and strides, and all of the arguments' memory. Gives what was counted."""
    exact, plain = ([[twin(each, widens) for each in column] for column in lists] for widens in (True, False))
    wanted, forms = ([tree_leaves(function(*item)) for item in zip(*side, strict=True)] for side in (exact, plain))
    fused = ew.fuse(function)
    assert_kept_rows_were_loaded(fused, *lists)
    with counting() as counted:
        results = fused(*lists)
    columns = results if isinstance(results, tuple) else [results]
    for position, item in enumerate(zip(*columns, strict=True) if results is not None else ()):
        for actual, value, form in zip(item, wanted[position], forms[position], strict=True):
            assert_near(actual, value)
            assert (actual.dtype, strides_of(actual)) == (form.dtype, strides_of(torch.empty_like(form)))
    for column, exact_column in zip(lists, exact, strict=True):
        for actual, value in zip(column, exact_column, strict=True):
            if isinstance(actual, torch.Tensor):
                assert_near(memory_of(actual), memory_of(value))
    assert counted.fallbacks == (fallbacks or {})
    return counted
