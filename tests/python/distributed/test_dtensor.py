"""DTensors, in real processes. This file is also the program that each rank runs."""

import math

import torch

import eachwise as ew
from harness import counting, make, serving, with_gradients
from ranks import Checks

check = Checks()


class World:
    def __init__(self, device, ranks):
        from torch.distributed import tensor

        self.device, self.tensor = device, tensor
        self.line = tensor.init_device_mesh(device, (ranks,))
        self.grid = tensor.init_device_mesh(device, (1, ranks))
        self.shard, self.replicate, self.partial = tensor.Shard, tensor.Replicate(), tensor.Partial()

    def spread(self, whole, mesh=None, placements=None):
        return self.tensor.distribute_tensor(whole.clone(), mesh or self.line, placements or [self.shard(0)])

    def wholes(self, *shapes):
        return [make(shape, device=self.device) for shape in shapes]


def assert_wholes(tensors, wanted):
    wholes = [x.full_tensor() if hasattr(x, "full_tensor") else x for x in tensors]
    torch.testing.assert_close(wholes, list(wanted), rtol=1e-6, atol=1e-6)


@check
def equal_placements_are_batched(world):
    xs, ys = (world.wholes((5, 3), (1,), (8,)) for _ in range(2))
    sharded, others = [*map(world.spread, xs)], [*map(world.spread, ys)]
    with counting() as counted:
        sums = ew.foreach.add(sharded, others, alpha=2)
        ew.foreach.mul_(sharded, others)
    assert (counted.launches, counted.fallbacks) == (2, {})
    assert all(x._version > 0 for x in sharded)
    assert_wholes(sums, [x + 2 * y for x, y in zip(xs, ys, strict=True)])
    assert_wholes(sharded, [x * y for x, y in zip(xs, ys, strict=True)])


@check
def enabled_runs_on_the_shards(world):
    xs = world.wholes((5, 3), (8,))
    sharded = [*map(world.spread, xs)]
    with serving(), counting() as counted:
        torch._foreach_mul_(sharded, 3)
    assert counted.launches == 1
    assert_wholes(sharded, [3 * x for x in xs])


@check
def other_placements_are_redistributed(world):
    x, y = world.wholes((4, 4), (4, 4))
    assert_wholes(ew.foreach.add([world.spread(x)], [world.spread(y, placements=[world.shard(1)])]), [x + y])
    pending = world.tensor.DTensor.from_local(x, world.line, [world.partial])
    assert_wholes(ew.foreach.mul([pending], [pending]), [(x * world.line.size()) ** 2])
    assert_wholes(ew.foreach.norm([world.spread(x)]), [x.norm()])


@check
def a_sharded_result_keeps_its_layout(world):
    (x,) = world.wholes((4, 6))
    (result,) = ew.foreach.neg([world.spread(x).t()])
    assert_wholes([result, result.t().reshape(-1)], [-x.t(), -x.reshape(-1)])


def check_clipping(world, order, clip):
    wholes = world.wholes((5, 3), (1,), (7,), (4, 6), (3,), (2, 2))
    gradients = [
        world.spread(wholes[0]),
        world.spread(wholes[1], world.grid, [world.replicate, world.shard(0)]),  # all that a rank has is empty
        world.spread(wholes[2], placements=[world.replicate]),
        world.spread(wholes[3], world.grid, [world.shard(0), world.shard(1)]),
        wholes[4].clone(),
        world.tensor.DTensor.from_local(wholes[5] / world.line.size(), world.line, [world.partial]),
    ]
    parameters = [type("Holder", (), {"grad": gradient}) for gradient in gradients]
    wanted = torch.linalg.vector_norm(torch.cat([whole.flatten() for whole in wholes]), order)
    norm = clip(parameters, 0.5, order)
    assert all(placement.is_replicate() for placement in norm.placements)
    assert_wholes([norm, *gradients], [wanted, *(whole * min(0.5 / (wanted + 1e-6), 1) for whole in wholes)])


@check
def clipping_over_two_meshes(world):
    for order in (1, 2, 3, math.inf, -math.inf):
        check_clipping(world, order, ew.clip_grad_norm_)


@check
def clipping_in_two_steps_when_enabled(world):
    def clip(parameters, max_norm, order):
        norm = torch.nn.utils.get_total_norm([parameter.grad for parameter in parameters], order)
        torch.nn.utils.clip_grads_with_norm_(parameters, max_norm, norm)
        return norm

    with serving():
        check_clipping(world, 2, clip)


@check
def nan_on_one_rank_reaches_all(world):
    whole = torch.tensor([1.0, math.nan], device=world.device)
    assert ew.clip_grad_norm_(with_gradients([world.spread(whole)]), 1.0, math.inf).full_tensor().isnan()


@check
def clipping_by_value(world):
    (whole,) = world.wholes((9,))
    gradient = world.spread(whole)
    with serving():
        torch.nn.utils.clip_grad_value_(with_gradients([gradient]), 1.0)
    assert_wholes([gradient], [whole.clamp(-1, 1)])


@check
def fused_functions_run_on_the_shards(world):
    def rule(x, y, rate):
        x -= rate * y * x.norm() / (y - y.mean()).abs().max().clamp(min=0.1)
        return x * y, x.sum(), x.min(), (x > 0).all(), x.norm(3), x.norm(math.inf)

    xs, ys = (world.wholes((5, 3), (1,), (8,), (4, 6)) for _ in range(2))
    layouts = [(), (), (world.line, [world.replicate]), (world.grid, [world.replicate, world.shard(1)])]
    sharded, others = (
        [world.spread(x, *layout) for x, layout in zip(wholes, layouts, strict=True)] for wholes in (xs, ys)
    )
    with counting() as counted:
        products, *reductions = ew.fuse(rule)(sharded[:3], others[:3], 0.1)
        ew.fuse(rule)(sharded[3], others[3], 0.1)
    assert counted.fallbacks == {}
    wanted = [rule(x, y, 0.1) for x, y in zip(xs, ys, strict=True)]
    assert_wholes([*sharded, *products], [*xs, *(each[0] for each in wanted[:3])])
    assert_wholes(reductions, [torch.stack([each[k] for each in wanted[:3]]) for k in range(1, 6)])


@check
def fused_functions_redistribute_other_placements(world):
    x, y = world.wholes((4, 4), (4, 4))
    assert_wholes(ew.fuse(torch.add)([world.spread(x)], [world.spread(y, placements=[world.shard(1)])]), [x + y])


def test_dtensor(device, tmp_path):
    check.start_ranks(__file__, device, 2, tmp_path)


if __name__ == "__main__":
    check.run_ranks(World)
