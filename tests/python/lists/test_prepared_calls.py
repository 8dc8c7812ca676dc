"""A call that is made again reuses its launches, and notices whatever has changed since."""

import random

import pytest
import torch

import eachwise as ew
from harness import cloned, make
from reference import assert_same, loop


def moved(rng, lists, memory):
    """To another place in one buffer, on or off a cache line, perhaps over other items."""
    column, item = rng.choice(lists), rng.randrange(len(lists[0]))
    start = rng.randrange(100) * rng.choice([1, 32, 4096])
    column[item] = memory[start : start + column[item].numel()]


def renewed(rng, lists, memory):
    column = rng.choice(lists)
    column[1:] = cloned(column[1:])


def made_twins(rng, lists, memory):
    lists[1][:] = lists[0]


def resized(rng, lists, memory):
    item, size = rng.randrange(1, len(lists[0])), rng.choice([0, 3, 700, 5000])
    for column in lists:
        column[item] = make((size,), device=memory.device)


def retyped(rng, lists, memory):
    item, dtype = rng.randrange(1, len(lists[0])), rng.choice([torch.float32, torch.float64])
    for column in lists:
        column[item] = column[item].to(dtype)


def strided(rng, lists, memory):
    item = rng.randrange(1, len(lists[0]))
    lists[1][item] = lists[1][item].repeat_interleave(2)[::2]


def swapped_storage(rng, lists, memory):
    tensor = rng.choice(lists[0][1:])
    tensor.data = tensor.clone()


CHANGES = [lambda *_: None, moved, moved, renewed, renewed, made_twins, resized, retyped, strided, swapped_storage]


def on_copies(lists):
    """On the CPU, with the same sharing of memory."""
    storages = {x.untyped_storage().data_ptr(): x.untyped_storage() for column in lists for x in column}
    storages = {address: storage.cpu().clone() for address, storage in storages.items()}

    def copy(x):
        storage = storages[x.untyped_storage().data_ptr()]
        return torch.empty(0, dtype=x.dtype).set_(storage, x.storage_offset(), x.shape, x.stride())

    return [list(map(copy, column)) for column in lists]


@pytest.mark.parametrize("items", [2, 9, 1200])
@pytest.mark.parametrize("seed", range(3))
def test_any_change_between_calls(device, items, seed):
    rng, memory = random.Random(seed), make((420_000,), device=device)
    sizes = [rng.choice([1, 40, 1000]) for _ in range(items)]
    lists = [[make((size,), device=device) for size in sizes] for _ in range(2)]
    for _ in range(60 if items < 100 else 6):
        rng.choice(CHANGES)(rng, lists, memory)
        copies, weights = on_copies(lists), [rng.choice([0.25, 0.5, 2.0]) for _ in sizes]
        try:
            loop("minimum_", *copies)
        except RuntimeError:  # an item partly overlaps itself
            with pytest.raises(RuntimeError, match="overlaps"):
                ew.foreach.minimum_(*lists)
            lists = list(map(cloned, lists))
            continue
        ew.foreach.minimum_(*lists)
        ew.foreach.mul_(lists[0], weights)
        loop("mul_", copies[0], weights)
        assert_same([x.cpu() for x in lists[0]], copies[0])
        norms = [x.double().abs().sum().item() for x in copies[0]]
        assert [x.item() for x in ew.foreach.norm(lists[0], 1)] == pytest.approx(norms, rel=1e-6)
        assert ew._clip.get_total_norm(lists[0], 1).item() == pytest.approx(sum(norms), rel=1e-6)
