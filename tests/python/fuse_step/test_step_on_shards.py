"""Steps on DTensors, over two ranks."""

import types

import torch

from ranks import Checks
from stepping import Twins, assert_alike, parameters_of

check = Checks()


def train_on_shards(world, make):
    from torch.distributed.tensor import Replicate, Shard, distribute_tensor

    def sharded(groups):
        for group in groups:
            placed = (
                distribute_tensor(p.data, world.mesh, [Shard(0) if p.dim() > 1 else Replicate()])
                for p in group["params"]
            )
            group["params"] = list(map(torch.nn.Parameter, placed))
        return make(groups)

    twins = Twins(sharded, world.device, shapes=[(5, 3), (7,), (1, 4), (6, 2), (3,), (2, 2)])
    for _ in range(6):
        for pair in zip(*map(parameters_of, twins.both), strict=True):
            gradient = torch.randn(pair[0].shape, device=world.device)
            for param in pair:
                param.grad = distribute_tensor(gradient.clone(), world.mesh, param.placements)
        twins.step()

    def described(optimizer):
        tensors = [each for p in parameters_of(optimizer) for each in (p, *optimizer.state[p].values())]
        return [
            (each.to_local().detach(), each.placements) if hasattr(each, "placements") else each for each in tensors
        ]

    assert_alike(*map(described, twins.both), 2e-5)
    return twins


class Normalized(torch.optim.Optimizer):
    def __init__(self, groups):
        super().__init__(groups, {})

    @torch.no_grad()
    def step(self):
        for param in parameters_of(self):
            param.sub_(param.grad / param.grad.norm())


@check
def elementwise_steps_run_on_the_shards(world):
    for options in ({}, {"foreach": True}, {"fused": True}):
        twins = train_on_shards(world, lambda groups, options=options: torch.optim.AdamW(groups, **options))
        assert (twins.fused, twins.reasons) == (5, {})


@check
def a_norm_is_that_of_the_whole_tensor(world):
    twins = train_on_shards(world, Normalized)
    assert (twins.fused, twins.reasons) == (6, {})


@check
def what_the_engine_lacks_takes_the_plain_step(world):
    class Cumulative(Normalized):
        @torch.no_grad()
        def step(self):
            for param in parameters_of(self):
                param.sub_(param.grad.cumsum(-1))

    train_on_shards(world, Cumulative).assert_refused("on DTensors")


def make_world(device, ranks):
    from torch.distributed.device_mesh import init_device_mesh

    return types.SimpleNamespace(device=device, mesh=init_device_mesh(device, (ranks,)))


def test_two_ranks(device, tmp_path):
    check.start_ranks(__file__, device, 2, tmp_path)


if __name__ == "__main__":
    check.run_ranks(make_world)
