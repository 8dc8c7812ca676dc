"""Optimizers over several ranks give what one process gives."""

import copy
import math
from unittest import mock

import pytest
import torch
import torch.distributed as dist

import eachwise as ew
from harness import counting, make
from optim_reference import NAMES, assert_identical, copies, fullest, give_gradients, snapshot
from ranks import Checks

check = Checks()
FEATURES = {"max_grad_norm": 1.0, "ema_decay": 0.9, "skip_nonfinite": True}


class World:
    def __init__(self, device, ranks):
        from torch.distributed import tensor

        self.device, self.ranks, self.rank, self.tensor = device, ranks, dist.get_rank(), tensor
        self.line = tensor.init_device_mesh(device, (ranks,))
        self.grid = tensor.init_device_mesh(device, (max(ranks // 2, 1), min(ranks, 2)), mesh_dim_names=("a", "b"))
        self.shard, self.replicate = tensor.Shard, tensor.Replicate()

    def spread(self, whole, mesh, placements):
        if mesh is None:
            return whole.detach().clone()
        return self.tensor.distribute_tensor(whole.detach().clone(), mesh, placements, src_data_rank=None)


def whole(tensor):
    return (tensor.full_tensor() if hasattr(tensor, "full_tensor") else tensor).detach()


def assert_same_run(opt, alone, **tolerance):
    for p, q in zip(opt.param_groups[0]["params"], alone.param_groups[0]["params"], strict=True):
        torch.testing.assert_close(whole(p), q.detach(), **tolerance)
        torch.testing.assert_close({name: whole(x) for name, x in opt.state[p].items()}, alone.state[q], **tolerance)
    torch.testing.assert_close(opt.grad_norm, alone.grad_norm)


def run_both(world, name, layouts, dtype=torch.float32, all_reduces=1, **features):
    """`layouts` has each parameter's shape, mesh and placements. The second step is skipped for one rank's NaN."""
    wholes = [torch.nn.Parameter(make(shape, dtype, world.device)) for shape, _, _ in layouts]
    params = [torch.nn.Parameter(world.spread(p, *layout[1:])) for p, layout in zip(wholes, layouts, strict=True)]
    opt, alone = fullest(name, params, **features), fullest(name, wholes, **features)
    for seed in range(4):
        give_gradients(wholes, seed)
        if seed == 1:
            wholes[0].grad[0] = math.nan
        for p, q, layout in zip(params, wholes, layouts, strict=True):
            p.grad = world.spread(q.grad, *layout[1:])
        with counting() as counted, mock.patch.object(dist, "all_reduce", wraps=dist.all_reduce) as all_reduce:
            opt.step()
        assert (all_reduce.call_count, counted.fallbacks) == (all_reduces, {})
        alone.step()
    return opt, alone


def uneven(world):
    """With empty shards."""
    return [(shape, world.line, [world.shard(0)]) for shape in [(5, 3), (1,), (1031,), (1, 40)]]


@check
def shards_match_one_process(world):
    others = [((4, 5), world.line, [world.shard(1)]), ((7,), world.line, [world.replicate]), ((3,), None, None)]
    for name in NAMES:
        assert_same_run(*run_both(world, name, uneven(world) + others, **FEATURES))


@check
def two_meshes_take_one_all_reduce(world):
    layouts = [
        ((5, 3), world.grid, [world.shard(0), world.shard(1)]),
        ((9,), world.grid, [world.replicate, world.shard(0)]),
        ((9,), world.grid, [world.shard(0), world.replicate]),
        ((1,), world.grid["b"], [world.shard(0)]),
        ((6,), world.line, [world.shard(0)]),
    ]
    for name in ("AdamW", "Lamb"):
        assert_same_run(*run_both(world, name, layouts, **FEATURES))
        assert_same_run(*run_both(world, name, layouts[1:2], **FEATURES))


@check
def meshes_that_leave_ranks_out(world):
    layouts = [((5,), world.grid[name], [world.shard(0)]) for name in "ab"]
    assert_same_run(*run_both(world, "AdamW", layouts, all_reduces=int(world.ranks <= 2), **FEATURES))


@check
def stochastic_rounding_does_not_depend_on_the_ranks(world):
    features = {"stochastic_rounding": True, "skip_nonfinite": True, "momentum": 0.5, "dampening": 0, "lr": 2**-9}
    assert_same_run(*run_both(world, "SGD", uneven(world), torch.bfloat16, **features), rtol=0, atol=0)


@check
def a_pending_sum_in_a_gradient_is_completed(world):
    p = torch.nn.Parameter(world.spread(torch.zeros(4, device=world.device), world.line, [world.replicate]))
    p.grad = world.tensor.DTensor.from_local(torch.ones(4, device=world.device), world.line, [world.tensor.Partial()])
    opt = ew.optim.SGD([p], lr=1, max_grad_norm=100)
    opt.step()
    assert (whole(p).tolist(), opt.grad_norm.item()) == ([-world.ranks] * 4, 2 * world.ranks)


def network(world, dtype=torch.float32):
    layers = [torch.nn.Linear(6, 7), torch.nn.Tanh(), torch.nn.Linear(7, 1)]
    return torch.nn.Sequential(*layers).to(world.device, dtype)


def sharded(world, model):
    from torch.distributed.fsdp import fully_shard

    fully_shard(model[0], mesh=world.line)
    return fully_shard(model, mesh=world.line)


def fit(world, model, opt, seeds, shares_work=True):
    for seed in seeds:
        inputs = torch.randn(4 * world.ranks, 6, generator=torch.Generator().manual_seed(seed))
        inputs = inputs.chunk(world.ranks)[world.rank] if shares_work else inputs
        opt.zero_grad()
        (model(inputs.to(world.device, next(model.parameters()).dtype)) - 3).square().mean().backward()
        opt.step()


@check
def ddp_and_fsdp2_match_one_process(world):
    def ddp(world, model):
        return torch.nn.parallel.DistributedDataParallel(model, gradient_as_bucket_view=True)

    for wrap in (ddp, sharded):
        for name in ("AdamW", "SGD", "Lamb"):
            plain = network(world)
            model = wrap(world, copy.deepcopy(plain))
            opt, alone = (fullest(name, each.parameters(), **FEATURES) for each in (model, plain))
            fit(world, model, opt, range(4))
            fit(world, plain, alone, range(4), shares_work=False)
            assert_same_run(opt, alone)
            x = torch.ones(6, device=world.device)
            with torch.no_grad():  # FSDP2 keeps what such a forward gathers
                torch.testing.assert_close(model(x), plain(x))
                with opt.use_ema(), alone.use_ema():
                    torch.testing.assert_close(model(x), plain(x))
            fit(world, model, opt, [4])
            fit(world, plain, alone, [4], shares_work=False)
            assert_same_run(opt, alone)


@check
def replicas_round_alike_whatever_their_seeds(world):
    model = torch.nn.parallel.DistributedDataParallel(network(world, torch.bfloat16))
    torch.manual_seed(world.rank)
    fit(world, model, ew.optim.AdamW(model.parameters(), stochastic_rounding=True), range(5))
    for p, first in zip(model.parameters(), copies(model.parameters()), strict=True):
        dist.broadcast(first.data, 0)
        assert_identical(p, first)


@check
def a_distributed_checkpoint_resumes_bit_for_bit(world):
    import torch.distributed.checkpoint as dcp
    from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict

    def state_of(model, opt):
        return dict(zip(("model", "optimizer"), get_state_dict(model, opt), strict=True))

    def local(opt):
        return torch.utils._pytree.tree_map(lambda x: getattr(x, "_local_tensor", x), snapshot(opt))

    model, fresh = (sharded(world, network(world, torch.bfloat16)) for _ in range(2))
    opt = ew.optim.AdamW(model.parameters(), lr=0.01, stochastic_rounding=True, rounding_seed=5, **FEATURES)
    fit(world, model, opt, range(3))
    dcp.save(state_of(model, opt), checkpoint_id=world.folder / "checkpoint")
    resumed = ew.optim.AdamW(fresh.parameters(), ema_decay=0.5)
    loaded = state_of(fresh, resumed)
    dcp.load(loaded, checkpoint_id=world.folder / "checkpoint")
    set_state_dict(fresh, resumed, model_state_dict=loaded["model"], optim_state_dict=loaded["optimizer"])
    fit(world, model, opt, range(3, 6))
    fit(world, fresh, resumed, range(3, 6))
    assert_identical(local(resumed), local(opt))


@check
def the_first_fsdp_is_refused_a_norm(world):
    from torch.distributed.fsdp import FullyShardedDataParallel

    for use_orig_params in (False, True):
        device = torch.device("cpu") if world.device == "cpu" else torch.cuda.current_device()
        model = FullyShardedDataParallel(network(world), device_id=device, use_orig_params=use_orig_params)
        late = ew.optim.AdamW(model.parameters(), ema_decay=0.9)
        fit(world, model, late, [0])
        late.param_groups[0]["max_grad_norm"] = 1.0
        for refused in (late.step, ew.optim.Lamb(model.parameters()).step, late.use_ema().__enter__):
            with pytest.raises(RuntimeError, match="use fully_shard"):
                refused()


def test_two_ranks(device, tmp_path):
    check.start_ranks(__file__, device, 2, tmp_path)


@pytest.mark.long
def test_four_ranks(tmp_path):
    check.start_ranks(__file__, "cpu", 4, tmp_path)


if __name__ == "__main__":
    check.run_ranks(World)
