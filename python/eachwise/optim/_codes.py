"""The 8-bit code of state, as docs/memory.md defines it. Checkpoints rely on it.

Its functions take stand-ins in a step, and real tensors in a conversion.
"""

import functools
import math
from typing import Any

import torch
from torch import Size, Tensor

from .._trace.precision import bits_of, float_of, in_blocks, out_of_blocks, rough_cube_root, traced

CODES, SCALES = ":codes", ":scales"
"""The ends of the names of a moment's two tensors."""

_FEWEST_ELEMENTS, _SHORTEST_ROW, _BLOCK = 4096, 8, 64

_TOP = 127
_LEAST_SCALE = 2.0**-100  # whose reciprocal, times the top code's cube, is finite
_TO_CUBES = _TOP**3 * (1 + 2.0**-16)  # more than the root's error above, so that the largest element gets the top code
_FRACTION = 14  # the bits that a float32 from 512 to 1024 has after the point

_STEP = 20  # the bits of a float32 below its exponent and three more
_LARGEST_SCALE = 0x7F700000


@functools.lru_cache(maxsize=4096)
def scales_shape(shape: Size) -> Size | None:
    """The parameter's up to the dimension that blocks cut, which there counts them. None for one that has no blocks.

    A block is the shortest slice of at least 64 elements that divides a row evenly, or else the whole row.
    """
    first = min(1, len(shape) - 1)
    if shape.numel() < _FEWEST_ELEMENTS or shape[first:].numel() < _SHORTEST_ROW:
        return None
    cut = max((dim for dim in range(first, len(shape)) if shape[dim:].numel() >= _BLOCK), default=first)
    size, most = shape[cut], max(shape[cut:].numel() // _BLOCK, 1)
    divisors = (each for low in range(1, math.isqrt(size) + 1) if size % low == 0 for each in (low, size // low))
    return Size([*shape[:cut], max(each for each in divisors if each <= most)])


def _from_cubes(codes: Tensor, scales: Tensor) -> Tensor:
    root = codes.float() * (1 / _TOP)  # exactly 1 for the top code
    return root * root * root * -scales


def _from_logarithms(codes: Tensor, scales: Tensor) -> Tensor:
    return float_of(bits_of(scales) - ((codes.int() & 0xFF) << _STEP))


def decode(codes: Tensor, scales: Tensor, is_signed: bool | None = None) -> Tensor:
    """In float32. Where `is_signed` is None, each scale's sign says which code its block has."""
    blocks, column = traced(in_blocks, codes, scales), traced(in_blocks, scales, scales)
    if is_signed is None:
        values = torch.where(column < 0, _from_cubes(blocks, column), _from_logarithms(blocks, column))
    else:
        values = (_from_cubes if is_signed else _from_logarithms)(blocks, column)
    return traced(out_of_blocks, values, codes)


def _with_noise(bits: Tensor, noise: Tensor | None, dropped: int) -> Tensor:
    return bits if noise is None else bits + (noise >> 32 - dropped)


def _to_cubes(blocks: Tensor, largest: Tensor, noise: Tensor | None) -> tuple[Tensor, Tensor]:
    scales = largest.clamp_min(_LEAST_SCALE)
    root = traced(rough_cube_root, blocks.abs() * (scales.reciprocal() * _TO_CUBES))
    root = root.fmin(torch.full_like(root, _TOP)).copysign(blocks)
    return _with_noise(bits_of(root + 768.5), noise, _FRACTION) >> _FRACTION, -scales


def _to_logarithms(blocks: Tensor, largest: Tensor, noise: Tensor | None) -> tuple[Tensor, Tensor]:
    top = ((bits_of(largest) + (2**_STEP - 1)) & -(2**_STEP)).clamp_max(_LARGEST_SCALE)
    below = (top + (2**_STEP // 2 - 1) - _with_noise(bits_of(blocks.abs()), noise, _STEP)) >> _STEP
    return below.clamp_max(0xFF).clamp_min(0), float_of(top)


def encode(values: Tensor, like: Tensor, is_signed: bool | None, noise: Any = None) -> tuple[Tensor, Tensor]:
    """The codes, and scales shaped as `like`. It rounds to the nearest code, unless each element has int32 noise."""
    blocks = traced(in_blocks, values.float(), like)
    noise = None if noise is None else traced(in_blocks, noise, like)
    # An infinity times 0 is a NaN, which fmax drops. A GPU multiplies twice as fast as it compares.
    largest = (blocks * 0 + blocks.abs()).fmax(torch.zeros_like(blocks)).amax(-1, keepdim=True)
    if is_signed is None:
        has_negative = (blocks < 0).float().amax(-1, keepdim=True) > 0
        both = zip(_to_cubes(blocks, largest, noise), _to_logarithms(blocks, largest, noise), strict=True)
        codes, scales = (torch.where(has_negative, *each) for each in both)
    else:
        codes, scales = (_to_cubes if is_signed else _to_logarithms)(blocks, largest, noise)
    return traced(out_of_blocks, codes.char(), values), traced(out_of_blocks, scales, like)


@functools.lru_cache(maxsize=64)
def of_constant(value: float, is_signed: bool | None) -> tuple[float, float]:
    """The code and the scale of a block that is filled with it."""
    block = torch.full((1,), value, dtype=torch.float32, device="cpu")
    code, scale = encode(block, block, is_signed)
    return code.item(), scale.item()


def are_sound(scales: Tensor, is_signed: bool | None) -> bool:
    """Whether `encode` could have given them."""
    of_cubes = (scales <= -_LEAST_SCALE) & scales.isfinite()
    of_logarithms = (bits_of(scales) >= 0) & (bits_of(scales) % 2**_STEP == 0) & scales.isfinite()
    return bool((of_cubes | of_logarithms if is_signed is None else of_cubes if is_signed else of_logarithms).all())
