"""Runs an optimizer with a fused step beside a twin with its plain one."""

import copy
import types
from collections import Counter

import torch

import eachwise as ew
from eachwise._fuse_step import plan

SHAPES = [(18, 20), (7,), (18, 20), (3, 2, 2, 2), (7,), (5, 3), (1031,)]
MATRICES = [(8, 12), (12, 8), (8, 12), (5, 5), (12, 8), (8, 12), (3, 9)]


def parameters_of(optimizer):
    return [param for group in optimizer.param_groups for param in group["params"]]


def assert_alike(actual, wanted, tolerance, path="state"):
    """Equal in structure, types, dtypes and devices, and close in value."""
    assert type(actual) is type(wanted), path
    if isinstance(wanted, torch.Tensor):
        assert actual.requires_grad == wanted.requires_grad, path
        scale = wanted.detach().abs().max().item() if wanted.numel() and not wanted.is_sparse else 1
        close = (
            {"rtol": tolerance, "atol": tolerance * scale} if wanted.is_floating_point() or wanted.is_complex() else {}
        )
        torch.testing.assert_close(actual, wanted, **close, check_stride=True, msg=lambda text: f"{path}: {text}")
    elif isinstance(wanted, dict):
        assert list(actual) == list(wanted), path
        for key in wanted:
            assert_alike(actual[key], wanted[key], tolerance, f"{path}[{key!r}]")
    elif isinstance(wanted, (list, tuple)):
        assert len(actual) == len(wanted), path
        for index, pair in enumerate(zip(actual, wanted, strict=True)):
            assert_alike(*pair, tolerance, f"{path}[{index}]")
    elif isinstance(wanted, float):
        assert abs(actual - wanted) <= tolerance * abs(wanted), path
    else:
        assert actual == wanted, path


def attributes_of(optimizer):
    kinds = (bool, int, float, str, list, torch.Tensor)
    return {
        name: value for name, value in vars(optimizer).items() if isinstance(value, kinds) and name != "param_groups"
    }


class Twins:
    """`make` takes groups of parameters. `fused` counts the steps that did not take the plain way."""

    def __init__(self, make, device="cpu", dtype=torch.float32, shapes=SHAPES, options=({}, {}, {}), fuse=ew.fuse_step):
        self.random = torch.Generator().manual_seed(1)
        values = [torch.randn(shape, generator=self.random, dtype=dtype).to(device) for shape in shapes]

        def made():
            params = [torch.nn.Parameter(value.clone()) for value in values]
            return make(
                [{"params": params[at :: len(options)], **copy.deepcopy(each)} for at, each in enumerate(options)]
            )

        self.ours, self.plain = fuse(made()), made()
        self.both = self.ours, self.plain
        self.fused, self.reasons = 0, Counter()

    def set_gradients(self, missing=()):
        for index, pair in enumerate(zip(*map(parameters_of, self.both), strict=True)):
            gradient = torch.randn(pair[0].shape, generator=self.random, dtype=pair[0].dtype).to(pair[0].device)
            for param in pair:
                param.grad = None if index in missing else torch.empty_like(param).copy_(gradient)

    def step(self, take=lambda optimizer: optimizer.step()):
        """From one state of the random generators."""
        before, taken, original = Counter(ew.stats()["fallbacks"]), [], plan.Plan.take
        plan.Plan.take = lambda self: taken.append(None) or original(self)
        seed = int(torch.randint(2**31, (), generator=self.random))
        try:
            torch.manual_seed(seed)
            ours = take(self.ours)
        finally:
            plan.Plan.take = original
        self.fused += bool(taken)
        self.reasons += Counter(ew.stats()["fallbacks"]) - before
        torch.manual_seed(seed)
        return types.SimpleNamespace(ours=ours, plain=take(self.plain))

    def compare(self, tolerance=2e-5):
        ours, plain = map(parameters_of, self.both)
        assert_alike(ours, plain, tolerance, "params")
        assert_alike([each.grad for each in ours], [each.grad for each in plain], tolerance, "grads")
        assert_alike(self.ours.state_dict(), self.plain.state_dict(), tolerance)
        assert_alike(*map(attributes_of, self.both), tolerance, "attributes")

    def train(self, steps=30, tolerance=2e-5, missing=lambda step: (), between=lambda step: None):
        for step in range(steps):
            self.set_gradients(missing(step))
            self.step()
            between(step)
            if step % 10 in (0, 1, 9) or step == steps - 1:
                self.compare(tolerance)
        return self

    def assert_refused(self, words):
        assert any(words in reason for reason in self.reasons), self.reasons
