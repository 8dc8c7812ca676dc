"""Random programs, fused, against float64 PyTorch."""

import random

import pytest
import torch
import torch.nn.functional as F

import eachwise as ew

# Each is continuous, with a slope of a few at most on values of a few, so that rounding errors stay small.
OPERATIONS = [
    lambda a, b, k: (a + b) / 2,
    lambda a, b, k: a * k - b / 2,
    lambda a, b, k: torch.tanh(a * b),
    lambda a, b, k: a / (1 + b * b),
    lambda a, b, k: torch.lerp(a + 0 * b, b, k),
    lambda a, b, k: torch.maximum(a, b),
    lambda a, b, k: torch.where(a > b, b, a),
    lambda a, b, k: a.clamp(-k, k),
    lambda a, b, k: (a.abs() + 1).log(),
    lambda a, b, k: (a * a + 1).rsqrt(),
    lambda a, b, k: F.gelu(a),
    lambda a, b, k: torch.sin(a) * torch.sigmoid(b),
    lambda a, b, k: a - b.mean(),
    lambda a, b, k: a / (1 + b.norm()),
    lambda a, b, k: a * k + torch.tanh(b.max()),
]


def random_program(rng):
    steps = [
        (rng.choice(OPERATIONS), rng.random(), rng.random(), rng.random(), rng.random())
        for _ in range(rng.randint(2, 9))
    ]

    def program(*arguments):
        values = list(arguments)
        for operation, first, second, number, write in steps:
            values.append(operation(values[int(first * len(values))], values[int(second * len(values))], number))
            if write < 0.3:
                arguments[int(write * 10)].copy_(values[-1])
        return values[-1] * 1, values[-2].sum()

    return program


@pytest.mark.parametrize("seed", range(40))
def test_random_programs(device, seed):
    rng = random.Random(seed)
    program, generator = random_program(rng), torch.Generator().manual_seed(seed)
    dtype = rng.choice([torch.float32, torch.float32, torch.float64])
    lengths = [rng.choice([1, 7, 64, 1000, 5003]) for _ in range(rng.randint(2, 6))]
    offsets = [rng.randint(0, 3) for _ in range(3)]
    lists = [[torch.randn(o + n, generator=generator, dtype=dtype).to(device)[o:] for n in lengths] for o in offsets]
    exact = [[x.to("cpu", torch.float64, copy=True) for x in xs] for xs in lists]
    expected, sums = zip(*map(program, *exact), strict=True)

    before = ew.stats()["fallbacks"]
    actual, actual_sums = ew.fuse(program)(*lists)
    assert ew.stats()["fallbacks"] == before
    bound = 200 * torch.finfo(dtype).eps
    loosely_typed = {"check_dtype": False, "check_device": False, "rtol": bound}
    torch.testing.assert_close([actual, *lists], [list(expected), *exact], atol=bound, **loosely_typed)
    torch.testing.assert_close(actual_sums, torch.stack(sums), atol=bound * max(lengths) ** 0.5, **loosely_typed)


# Where a value is needed after its memory is overwritten, passes must store it late or read it back.
MOVES = [
    lambda a, b: a.clone(),
    lambda a, b: a.detach(),
    lambda a, b: a.double(),
    lambda a, b: torch.sin(a + b),
    lambda a, b: torch.sin(a * b),
    lambda a, b: a.copy_(b) if a.ndim >= b.ndim else a.copy_(b.mean()),
    lambda a, b: a.add_(b).sin_() if a.ndim >= b.ndim else a.mul_(b.max().cos()),
    lambda a, b: a.fill_(0.25),
    lambda a, b: (a.sum() if a.ndim else a).sin(),
    lambda a, b: a / (1 + (b.norm() if b.ndim else b.abs())),
]


@pytest.mark.parametrize("seed", range(10))
def test_random_swaps_and_writes_across_passes(device, seed):
    rng = random.Random(seed)
    for _ in range(20):
        steps = [(rng.choice(MOVES), rng.random(), rng.random()) for _ in range(rng.randint(3, 24))]

        def program(*arguments, steps=steps):
            values = list(arguments)
            for move, first, second in steps:
                values.append(move(values[int(first**2 * len(values))], values[int(second * len(values))]))
            return values[-1] * 1, values[-2] * 1

        shapes = [[(3,), (5000,), (2, 7)]] * 3 + [[(), (), ()]] * 2
        rng.shuffle(shapes)
        exact = [[torch.randn(shape, dtype=torch.float64) for shape in each] for each in shapes]
        lists = [[x.to(device, copy=True) for x in xs] for xs in exact]
        expected = [list(column) for column in zip(*map(program, *exact), strict=True)]
        actual = [list(column) for column in ew.fuse(program)(*lists)]
        torch.testing.assert_close([*actual, *lists], [*expected, *exact], rtol=0, atol=1e-7, check_device=False)
