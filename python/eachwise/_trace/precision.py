"""How an optimizer's step changes precision, in PyTorch's ops. A trace records these without knowing the dtypes."""

import torch
from torch import Tensor

_WORD = 0xFFFFFFFF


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
