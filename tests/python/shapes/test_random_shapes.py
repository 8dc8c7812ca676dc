"""Random programs of views, broadcasts, reductions and writes, on random layouts, beside PyTorch in float64."""

import math
import random

import pytest
import torch

from shaping import check, scattered, twin

SIZES = [1, 1, 2, 2, 3, 4, 4, 6, 8, 9, 17, 40]


def some_dims(draw, x):
    dims = draw.sample(range(x.dim()), draw.randint(1, x.dim()))
    return tuple(dim - draw.choice([0, x.dim()]) for dim in dims)


def other_shape(draw, count):
    shape = []
    while count > 1 and len(shape) < 3:
        shape.append(draw.choice([size for size in range(1, count + 1) if count % size == 0]))
        count //= shape[-1]
    return (*shape, count)


def some_index(draw, x):
    def one(size):
        start = draw.randint(-size, size)
        slices = [slice(None), slice(start, None), slice(None, start), slice(draw.randint(0, 1), None, 2)]
        return draw.choice([*slices, *([draw.randrange(-size, size)] if size else [])])

    front = draw.randint(0, x.dim())
    back = draw.randint(0, x.dim() - front)
    parts = [*map(one, x.shape[:front]), ..., *map(one, x.shape[x.dim() - back :])]
    if draw.random() < 0.2:
        parts.insert(draw.randint(0, len(parts)), None)
    return tuple(parts)


def some_line(draw, values):
    """An expression over some of the values, whose shapes may or may not allow it."""
    a, b = (draw.choice(list(values)[-5:] if draw.random() < 0.7 else list(values)) for _ in range(2))
    x = values[a]
    dim, keeps = draw.randrange(-max(x.dim(), 1), max(x.dim(), 1)), draw.random() < 0.6
    dims = some_dims(draw, x) if x.dim() else 0
    reduction = draw.choice(["sum", "sum", "mean", "amax", "amin", "logsumexp"])
    views = [
        f"{a}.{draw.choice(['view', 'reshape', 'reshape'])}({other_shape(draw, x.numel())})",
        f"{a}.transpose({dim}, -1)",
        f"{a}.permute({draw.sample(range(x.dim()), x.dim())})",
        f"{a}[{some_index(draw, x)}]",
        f"{a}.chunk(2, {dim})[{draw.choice([0, -1])}]",
        draw.choice([f"{a}.unsqueeze({dim})", f"{a}.squeeze({dim})", f"{a}.flatten({dim})", f"{a}.contiguous()"]),
        f"{a}.unsqueeze(-1).expand(*{a}.shape, 3)",
    ]
    reductions = [
        f"{a}.{reduction}({dims}, keepdim={keeps})",
        f"{a} - {a}.{reduction}({dims}, keepdim=True)",
        f"{a} / ({a}.norm({draw.choice([1, 2, 3])}, {dims}, keepdim=True) + 1)",
        draw.choice([f"{a}.softmax({dim})", f"{a} + {a}.sum()", f"{a}.var({dims}, correction=0, keepdim={keeps})"]),
    ]
    arithmetic = [f"{a} + {b}", f"{a} * {b}.tanh()", f"torch.maximum({a}, {b}) * 0.5", f"{a} - 1"]
    joins = [f"torch.cat([{a}, {b} * 2], {dim})", f"torch.stack([{a}, -{a}], {dim})"]
    # A copy, since PyTorch's own result is undefined where an output overlaps an input.
    writes = [f"{a}.add_({b}.clone())", f"{a}.mul_(0.5)", f"{a}.copy_({b}.sin())"]
    return draw.choice(draw.choices([views, reductions, arithmetic, joins, writes], [6, 3, 4, 1, 2])[0])


def random_program(draw, arguments):
    values = {f"x{k}": twin(each) for k, each in enumerate(arguments)}
    lines = []
    for _ in range(draw.randint(2, 12)):
        line = some_line(draw, values)
        target = values[line[:2]] if line[:2] in values and "_(" in line else None
        if target is not None and 0 in target.stride():
            continue
        try:
            result = eval(line, {"torch": torch}, values)
        except (RuntimeError, IndexError):
            continue
        if (result.numel() <= 20_000 and result.dim() <= 6) or target is not None:
            name = f"{'uvw'[len(lines) // 10]}{len(lines) % 10}"
            values[name] = result
            lines.append(f"{name} = {line}")
    results = [*list(values)[-1:], *draw.sample(list(values), draw.randint(0, 2))]
    return "\n    ".join(["def program(x0, x1, x2):", *lines, f"return {', '.join(results)},"])


def random_arguments(draw, device):
    shape = [draw.choice(SIZES) if draw.random() > 0.02 else 0 for _ in range(draw.choice([0, 1, 2, 2, 2, 3, 3, 4]))]
    while math.prod(shape) > 5000:
        shape.pop()
    others = [[size if draw.random() < 0.7 else 1 for size in shape[draw.randint(0, 1) :]] for _ in range(2)]
    return [scattered(each, device=device, draw=draw) for each in (shape, *others)]


def check_seed(seed, device):
    draw = random.Random(seed)
    torch.manual_seed(seed)
    arguments = random_arguments(draw, device)
    source, names = random_program(draw, arguments), {"torch": torch}
    exec(source, names)
    try:
        check(names["program"], *([each, twin(each).mul_(0.7)] for each in arguments))
    except Exception as error:
        error.add_note(f"seed {seed}: {[(each.shape, each.stride()) for each in arguments]}\n{source}")
        raise


@pytest.mark.parametrize("first", range(16))
def test_random_programs(first, device):
    """On a GPU, each program is compiled."""
    for seed in range(first, 1600 if device == "cpu" else 160, 16):
        check_seed(seed, device)
