"""Broadcasts and reductions along dimensions of DTensors, over several ranks."""

import pytest
import torch
import torch.nn.functional as F
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import Replicate, Shard, distribute_tensor

import eachwise as ew
from harness import counting, make
from ranks import Checks
from test_optim_distributed import World

check = Checks()
SHAPES = [(7, 5), (2, 9), (12, 3, 4)]  # some shards are short, and one is empty


def along(dim):
    def function(x):
        x.sub_(x.mean(dim, keepdim=True) / 2)
        extremes = x.amax(dim), x.amin(dim), (x > 1).any(dim), x.count_nonzero(dim)
        return x.sum(dim), x.norm(dim=dim), x.var(dim), *extremes, x / x.abs().sum((0, 1), keepdim=True)

    return function


def factored(x):
    rows, columns = (x * x).mean(-1), (x * x).mean(-2)
    return (x * (rows / rows.mean(-1, keepdim=True)).unsqueeze(-1).rsqrt() * columns.unsqueeze(-2).rsqrt(),)


def written_after(x):
    return x.sum().add_(1), x.norm(dim=0).square_().clamp_(max=10), x * x.amax(0, keepdim=True).neg_()


def compare(world, function, mesh, placements):
    """Gives what went to PyTorch."""
    wholes = [make(shape, torch.float64, world.device) for shape in SHAPES]
    shards = [distribute_tensor(each.clone(), mesh, placements) for each in wholes]
    with counting() as counted:
        results = ew.fuse(function)(shards)
    for whole, sharded, *found in zip(wholes, shards, *results, strict=True):
        torch.testing.assert_close([each.full_tensor() for each in (*found, sharded)], [*function(whole), whole])
    return counted.fallbacks


@check
def a_reduction_along_a_sharded_dimension_is_global(world):
    line = init_device_mesh(world.device, (torch.distributed.get_world_size(),))
    grid = init_device_mesh(world.device, (1, line.size()))
    for function in (along(0), along(1), along(-1), factored, written_after):
        for mesh, placements in [(line, [Shard(0)]), (line, [Replicate()]), (grid, [Shard(0), Shard(1)])]:
            assert compare(world, function, mesh, placements) == {}


@check
def rows_within_a_shard_are_normalized_there_and_the_rest_is_pytorch_s(world):
    line = init_device_mesh(world.device, (torch.distributed.get_world_size(),))
    assert compare(world, lambda x: (x.softmax(-1), F.rms_norm(x, x.shape[-1:])), line, [Shard(0)]) == {}
    for function in (lambda x: (x.softmax(0),), lambda x: (x[1:] * 2, x.transpose(0, 1) + 1)):
        assert set(compare(world, function, line, [Shard(0)])) == {"subclass"}


@pytest.mark.parametrize("ranks", [3], ids=["three_ranks"])
def test_on_ranks(device, ranks, tmp_path):
    check.start_ranks(__file__, device, ranks, tmp_path)


if __name__ == "__main__":
    check.run_ranks(World)
