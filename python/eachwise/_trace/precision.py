"""How an optimizer's step changes precision, in PyTorch's ops. A trace records these without knowing the dtypes."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

_WORD = 0xFFFFFFFF
_GOLDEN = 0x9E3779B1 - 2**32


def widen(input: Tensor) -> Tensor:
    return input if input.dtype == torch.float64 else input.float()


def _avalanche(x: Tensor) -> Tensor:
    x = (x ^ (x >> 16)) * 0x85EBCA6B & _WORD
    x = (x ^ (x >> 13)) * 0xC2B2AE35 & _WORD
    return x ^ (x >> 16)


def round_stochastically(input: Tensor, like: Tensor, place: Tensor, stream: Tensor) -> Tensor:
    """`input` in the dtype of `like`. For bfloat16, as device/math/dither.hpp does, with counters from `place` on."""
    if like.dtype != torch.bfloat16:
        return input.to(like.dtype)
    counter = torch.arange(input.numel(), device=input.device).view(input.shape) + place
    noise = _avalanche((counter + _avalanche(stream & _WORD)) & _WORD) >> 16
    rounded = ((input.float().view(torch.int32) + noise.int()) & -0x10000).view(torch.float32)
    return torch.where(input.isnan(), input, rounded).bfloat16()


def in_blocks(input: Tensor, scales: Tensor) -> Tensor:
    """With a row for each scale."""
    return input.reshape(scales.numel(), -1 if scales.numel() else 1)


def out_of_blocks(input: Tensor, like: Tensor) -> Tensor:
    return input.reshape(like.shape)


def positions(input: Tensor) -> Tensor:
    """Of its elements, as int32 that wraps. The engine counts them in the order of the parameter's memory."""
    return torch.arange(input.numel(), device=input.device).view(input.shape).int()


def rough_cube_root(input: Tensor) -> Tensor:
    return input ** (1 / 3)


def view_dtype(input: Tensor, dtype: torch.dtype) -> Tensor:
    return input.view(dtype)


def traced(function: Callable[..., Tensor], *args: Any) -> Tensor:
    """Calls a function of this file, or records it if its first argument is a stand-in."""
    result: Tensor = args[0]._call(function, args) if hasattr(args[0], "_variable") else function(*args)
    return result


def bits_of(input: Tensor) -> Tensor:
    return traced(view_dtype, input, torch.int32)


def float_of(bits: Tensor) -> Tensor:
    return traced(view_dtype, bits, torch.float32)


def noise(like: Tensor, place: Tensor, stream: Tensor) -> Tensor:
    """An int32 for each element, which is uniform, and independent from one stream to the next.

    Neighbours are a golden section apart. That takes one addition an element, where a hash would take eight.
    """
    return traced(positions, like) * _GOLDEN + (place.int() * _GOLDEN + _avalanche(stream & _WORD).int())
