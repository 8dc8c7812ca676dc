"""A master weight: a 16-bit parameter, and a signed count of smaller steps from there. Checkpoints rely on it.

Its functions take stand-ins in a step, and real tensors outside one.
"""

from typing import Any

import torch
from torch import Tensor

from .._trace.precision import bits_of, float_of

LOW_BITS = "master:low_bits"
LOW_DTYPES = {24: torch.int8, 32: torch.int16}

HALVES = {torch.bfloat16: (16, 1.0), torch.float16: (13, 2.0**-112)}
"""The bits that float32 has beyond each; and a factor that gives its subnormals those of float32."""


def _times(x: Tensor, factor: float) -> Tensor:
    return x if factor == 1 else x * factor


def _dropped(half: torch.dtype, low: torch.dtype) -> int:
    return max(HALVES[half][0] - 8 * low.itemsize, 0)


def join(param: Tensor, low_bits: Tensor, half: torch.dtype, low: torch.dtype) -> Tensor:
    """In float32. The dtypes are those of the two tensors."""
    factor, wide = HALVES[half][1], param.float()
    whole = float_of(bits_of(_times(wide, factor)) + (low_bits.int() << _dropped(half, low)))
    # Low bits from before a load of weights may step from a zero or an infinity into the NaNs.
    return torch.where(whole != whole, wide, _times(whole, 1 / factor))


def split(value: Tensor, half: torch.dtype, low: torch.dtype, noise: Any = None) -> tuple[Tensor, Tensor]:
    """The parameter's value, still in float32, and its low bits. They are the nearest, unless there is int32 noise."""
    (spare, factor), dropped = HALVES[half], _dropped(half, low)
    bits = bits_of(_times(value, factor))
    if dropped:
        bits = bits + 2**dropped // 2
        bits = bits if noise is None else bits + (noise >> 32 - dropped)
    high = (bits + 2**spare // 2) & -(2**spare)
    rest = bits if spare == 16 else bits - high  # the cast drops the high half anyway
    return torch.where(value != value, value, _times(float_of(high), 1 / factor)), (rest >> dropped).to(low)


def without_low_bits(value: Tensor, noise: Tensor) -> Tensor:
    """One of the two bfloat16 values around it, still in float32. The int32 noise makes their mean the value."""
    return torch.where(value != value, value, float_of((bits_of(value) + (noise >> 16 & 0xFFFF)) & -0x10000))
