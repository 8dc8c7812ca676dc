"""For the tests of 8-bit state, master weights and offload."""

import torch

import eachwise as ew
from optim_reference import exact

INT8 = {"state_dtype": torch.int8}
SHAPES = [(67, 128), (5, 3), (4160,), (41, 100), (0,), (16, 32, 3, 3), ()]


class Signum(ew.optim.Optimizer):
    def __init__(self, params, **features):
        super().__init__(params, {"lr": 0.01}, **features)

    def initial_state(self, group):
        return {"average": 0.0}

    def rule(self, param, grad, state, group):
        state["average"].lerp_(grad, 0.1)
        param -= group["lr"] * state["average"].sign()


def by_the_manual(state, name):
    """A coded moment's values in float64, from the formulas of docs/memory.md."""
    scales = exact(state[f"{name}:scales"]).reshape(-1, 1)
    codes = state[f"{name}:codes"].cpu().long().reshape(len(scales), -1)
    fraction, exponent = scales.frexp()
    eighths = 8 * exponent + (16 * fraction - 8).long() - codes % 256
    logarithmic = torch.ldexp((8 + eighths % 8).double() / 16, eighths // 8) * (scales != 0)
    return torch.where(scales < 0, -scales * (codes.double() / 127) ** 3, logarithmic).view(
        state[f"{name}:codes"].shape
    )


def assert_moved_alike(found, expected, start, tolerance):
    """The error of each, as a part of the way that it has gone."""
    for each in zip(found, expected, start, strict=True):
        a, b, first = map(exact, each)
        assert (a - b).norm() <= tolerance * (b - first).norm() + 1e-6, (a.shape, (a - b).norm() / (b - first).norm())


def state_bytes(opt, device=None):
    tensors = [each for state in opt.state.values() for each in state.values() if device in (None, each.device.type)]
    return sum(each.untyped_storage().nbytes() for each in tensors)
