"""A call that is made again reuses its launches, and notices whatever has changed since."""

import random

import pytest
import torch

import eachwise as ew
from harness import cloned, counting, make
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


@ew.fuse
def add_to_rows(x, y, dim):
    x.add_(y)
    return x.sum(dim)


def with_other_shape(rng, xs, ys, item):
    xs[item] = xs[item].reshape(rng.choice([(4, 6), (6, 4), (2, 12), (1, 24), (2, 3, 4)]))
    ys[item] = xs[item].new_ones(xs[item].shape[-1])


def with_other_strides(rng, xs, ys, item):
    xs[item] = xs[item].mT.contiguous().mT
    ys[item] = torch.stack([ys[item], -ys[item]], -1)[..., 0]


def with_other_broadcast(rng, xs, ys, item):
    shape = rng.choice([(), (1,), xs[item].shape, (*xs[item].shape[:-1], 1)])
    ys[item] = torch.randint(9, shape).to(xs[item])


def with_other_dtype(rng, xs, ys, item):
    ys[item] = ys[item].to(rng.choice([torch.float32, torch.int32]))


def with_other_memory(rng, xs, ys, item):
    xs[item] = torch.cat([xs[item].new_ones(1), xs[item].flatten()])[1:].view(xs[item].shape)


def with_shared_memory(rng, xs, ys, item):
    xs[item], ys[item] = xs[item - 1], ys[item - 1]


@pytest.mark.parametrize("seed", range(3))
def test_any_change_between_calls_with_shapes(device, seed):
    rng = random.Random(seed)
    xs, ys = ([torch.randint(9, shape, device=device).float() for _ in range(40)] for shape in [(4, 6), (6,)])
    changes = [with_other_shape, with_other_strides, with_other_broadcast, with_other_dtype, with_other_memory]
    for _ in range(40):
        rng.choice([*changes, with_shared_memory])(rng, xs, ys, rng.randrange(1, len(xs)))
        copies = on_copies([xs, ys])
        with counting() as counted:
            sums = add_to_rows(xs, ys, -1)
        assert counted.fallbacks == {}
        assert_same([each.cpu() for each in sums], [x.add_(y).sum(-1) for x, y in zip(*copies, strict=True)])
        assert_same([x.cpu() for x in xs], copies[0])


def test_sizes_that_change_for_a_later_item_alone(device):
    rows = ew.fuse(lambda x, like: x.view(like.shape).sum(-1))
    xs = list(torch.arange(72.0, device=device).view(3, 24))
    for last in [(2, 12), (2, 12), (6, 4), (3, 8)]:
        likes = [torch.empty(shape, device=device) for shape in [(4, 6), (8, 3), last]]
        assert_same(rows(xs, likes), [x.view(like.shape).sum(-1) for x, like in zip(xs, likes, strict=True)])


def test_a_storage_that_shrinks_between_calls_with_shapes(device):
    xs = [torch.zeros(4, 12, device=device)[:, ::2] for _ in range(3)]
    ys = [torch.ones(6, device=device) for _ in xs]
    add_to_rows(xs, ys, -1)
    xs[2].untyped_storage().resize_(4 * 46)  # room for all its elements, but not for the gaps
    with pytest.raises(RuntimeError, match=r"\[2\] is larger than its storage"):
        add_to_rows(xs, ys, -1)
    assert xs[0].eq(1).all()


@pytest.mark.parametrize("items", [3, 700, 3000])
def test_values_that_are_neighbours_and_then_are_not(device, items):
    count = ew.fuse(lambda x, total: total.add_(x.sum()))
    xs, memory = list(torch.arange(2.0 * items, device=device).view(items, 2)), torch.zeros(2 * items, device=device)
    wanted = memory.clone()
    for places in [range(items), range(items), [*range(items - 1), items], range(items), [0, *range(2, items + 1)]]:
        with counting() as counted:
            count(xs, [memory[place] for place in places])
        wanted[list(places)] += torch.stack(xs).sum(1)
        assert torch.equal(memory, wanted)
        assert counted.fallbacks == {}
