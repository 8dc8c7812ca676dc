"""Scalers, checkpoints, small meshes and offloaded shards, over several ranks."""

import copy
import math
from unittest import mock

import pytest
import torch
from torch.distributed.checkpoint.state_dict import (
    StateDictOptions,
    get_state_dict,
    set_model_state_dict,
    set_optimizer_state_dict,
    set_state_dict,
)

import eachwise as ew
from harness import make
from optim_reference import FULLEST, Twin, assert_identical, exact, fullest, give_gradients
from ranks import Checks
from resuming import addresses, no_warnings, tensors_of
from test_optim_distributed import World, fit, network, sharded, whole

check = Checks()


def assert_all_close(actual, expected):
    torch.testing.assert_close(
        [exact(whole(each)) for each in actual], list(map(exact, expected)), rtol=2e-5, atol=2e-5
    )


@check
def an_overflow_on_one_rank_skips_the_step_on_all(world):
    from torch.distributed.fsdp import FullyShardedDataParallel
    from torch.distributed.fsdp.sharded_grad_scaler import ShardedGradScaler

    device = torch.device("cpu") if world.device == "cpu" else torch.cuda.current_device()
    for use_orig_params in (False, True, None):
        results = []
        for module in (ew.optim, torch.optim):
            torch.manual_seed(0)
            model = network(world)
            if use_orig_params is not None:
                model = FullyShardedDataParallel(model, device_id=device, use_orig_params=use_orig_params)
            opt = module.AdamW(model.parameters(), lr=0.1, fused=False if use_orig_params is None else None)
            scaler = ShardedGradScaler(world.device, init_scale=8)
            for overflows in (True, False):
                opt.zero_grad()
                scaler.scale(model(torch.ones(6, device=world.device)).sum()).backward()
                if overflows and world.rank == 0:
                    next(model.parameters()).grad[0] = math.inf
                scaler.step(opt)
                scaler.update()
            results.append(([p.detach() for p in model.parameters()], scaler.get_scale()))
        torch.testing.assert_close(*results)


@check
def the_first_fsdp_resumes_with_its_averages(world):
    from torch.distributed.fsdp import FullyShardedDataParallel

    device = torch.device("cpu") if world.device == "cpu" else torch.cuda.current_device()
    options = StateDictOptions(full_state_dict=True)
    for steps_first in (0, 2):
        models = [FullyShardedDataParallel(network(world), device_id=device) for _ in range(2)]
        opts = [ew.optim.AdamW(model.parameters(), lr=0.1, ema_decay=0.5) for model in models]
        fit(world, models[0], opts[0], range(steps_first))
        weights, state = copy.deepcopy(get_state_dict(models[0], opts[0], options=options))
        set_state_dict(models[1], opts[1], model_state_dict=weights, optim_state_dict=state, options=options)
        for model, opt in zip(models, opts, strict=True):
            fit(world, model, opt, [5])
        torch.testing.assert_close(*(opt.ema_parameters() for opt in opts), rtol=0, atol=0)


def small_meshes(world):
    """Layouts that leave ranks out: alone, and beside ones that span all."""
    ranks = range(world.ranks)
    first, last = (world.tensor.DeviceMesh(world.device, list(some) or [0]) for some in (ranks[:-1], ranks[1:]))
    shard, replicate = [world.shard(0)], [world.replicate]
    small = [((5, 3), first, shard), ((), first, replicate), ((4,), last, shard), ((3,), last, replicate)]
    yield from (small[:1], small[1:2], small)
    yield from ([*small, ((7,), world.line, placements)] for placements in (shard, replicate))


def seen_by_this_rank(world, layouts):
    is_global = any(mesh.size() == world.ranks for _, mesh, _ in layouts)
    return [is_global or mesh.get_coordinate() is not None for _, mesh, _ in layouts]


@check
def a_rank_that_a_mesh_leaves_out_steps(world):
    for layouts in small_meshes(world):
        is_one_norm = len(layouts) != 4  # else each rank has its own, and only that is compared
        for name in ("AdamW", "Lamb"):
            wholes = [torch.nn.Parameter(make(shape, device=world.device)) for shape, _, _ in layouts]
            params = [torch.nn.Parameter(world.spread(p, *each[1:])) for p, each in zip(wholes, layouts, strict=True)]
            features = {"max_grad_norm": 0.5, "ema_decay": 0.5}
            opt = fullest(name, params, stochastic_rounding=True, **features)
            twin = Twin(name, wholes, **features, **FULLEST[name])
            for seed in range(2):
                give_gradients(wholes, seed)
                for p, q, layout in zip(params, wholes, layouts, strict=True):
                    p.grad = world.spread(q.grad, *layout[1:])
                opt.step()
                twin.step()
                opt.load_state_dict(copy.deepcopy(opt.state_dict()))
            seen = [q.grad.flatten() * each for q, each in zip(wholes, seen_by_this_rank(world, layouts), strict=True)]
            torch.testing.assert_close(opt.grad_norm, torch.cat(seen).norm())
            assert [opt.state[p]["step"] for p in params] == [2] * len(params)
            with no_warnings(), opt.use_ema():
                pass
            for p, q, average in zip(params, twin.params, twin.averages, strict=True):
                if is_one_norm and p.device_mesh.get_coordinate() is not None:
                    assert_all_close([p, opt.state[p]["ema"]], [q, average])


@check
def a_rank_that_a_mesh_leaves_out_clips(world):
    for layouts in small_meshes(world):
        for order in (2, math.inf):
            gradients = [make(shape, device=world.device) for shape, _, _ in layouts]
            params = [
                torch.nn.Parameter(world.spread(g, *each[1:])) for g, each in zip(gradients, layouts, strict=True)
            ]
            for p in params:
                p.grad = p.detach().clone()
            seen = [g.flatten() * each for g, each in zip(gradients, seen_by_this_rank(world, layouts), strict=True)]
            norm = torch.cat(seen).norm(order)
            torch.testing.assert_close(whole(ew.clip_grad_norm_(params, 0.25, order)), norm)
            for p in params:
                if p.device_mesh.get_coordinate() is not None:
                    torch.testing.assert_close(p.grad.to_local(), p.detach().to_local() * 0.25 / norm)


@check
def a_full_checkpoint_of_pytorchs_leaves_nothing_of_the_earlier_run(world):
    for name in ("AdamW", "SGD"):
        for broadcasts, steps_first in ((False, 0), (False, 2), (True, 0), (True, 2)):
            plain, model = network(world), sharded(world, network(world))
            stock = getattr(torch.optim, name)(plain.parameters(), **FULLEST[name])
            opt = fullest(name, model.parameters(), ema_decay=0.75)
            fit(world, plain, stock, range(3), shares_work=False)
            fit(world, model, opt, range(steps_first))
            where = addresses(opt)
            weights, state = ({}, {}) if broadcasts and world.rank else copy.deepcopy(get_state_dict(plain, stock))
            options = StateDictOptions(full_state_dict=True, broadcast_from_rank0=broadcasts)
            with no_warnings():
                # Without weights on a rank, set_state_dict would take the call for one about the optimizer alone.
                set_optimizer_state_dict(model, opt, state, options=options)
                set_model_state_dict(model, weights, options=options)
            assert all(where.get(key, address) == address for key, address in addresses(opt).items())
            loaded = list(map(exact, plain.parameters()))
            assert_all_close(opt.ema_parameters(), loaded)
            fit(world, plain, stock, [3], shares_work=False)
            fit(world, model, opt, [3])
            now = list(map(exact, plain.parameters()))
            assert_all_close(model.parameters(), now)
            assert_all_close(opt.ema_parameters(), [0.75 * a + 0.25 * b for a, b in zip(loaded, now, strict=True)])


@check
def a_checkpoint_from_before_the_first_step_resumes_twice(world):
    import torch.distributed.checkpoint as dcp

    def state_of(model, opt):
        return dict(zip(("model_state_dict", "optim_state_dict"), get_state_dict(model, opt), strict=True))

    plain = network(world)
    model, twin = sharded(world, copy.deepcopy(plain)), Twin("Adagrad", list(plain.parameters()), None, 0.5, lr_decay=1)
    opt = ew.optim.Adagrad(model.parameters(), lr_decay=1, ema_decay=0.5)
    for turn in range(2):
        dcp.save(state_of(model, opt), checkpoint_id=world.folder / f"turn {turn}")
        model = sharded(world, network(world))
        opt = ew.optim.Adagrad(model.parameters(), ema_decay=0.9)
        dcp.load(loaded := state_of(model, opt), checkpoint_id=world.folder / f"turn {turn}")
        with no_warnings():
            set_state_dict(model, opt, **loaded)
    fit(world, plain, torch.optim.SGD(plain.parameters(), lr=0), [0], shares_work=False)
    twin.step()
    fit(world, model, opt, [0])
    with no_warnings(), opt.use_ema():
        assert_all_close(model.parameters(), twin.averages)
    assert_all_close(model.parameters(), twin.params)

    opt = ew.optim.Adagrad(model.parameters())
    dcp.load(loaded := state_of(model, opt), checkpoint_id=world.folder / "turn 0")
    with pytest.warns(UserWarning, match=r"\['ema'\] starts anew"):
        set_state_dict(model, opt, **loaded)


@check
def state_stays_beside_a_shard_that_is_not_on_its_meshs_device(world):
    values = make((2 * world.ranks, 3), device=world.device)
    p = torch.nn.Parameter(world.spread(values, world.line, [world.shard(0)]))
    p.grad = p.detach().clone()
    opt = ew.optim.SGD([p], lr=0.5, momentum=0.5, ema_decay=0.5)
    with mock.patch.object(type(world.line), "device_type", "meta"):
        opt.step()
        doubled = ew.foreach.mul([p.grad], 2)[0]
    assert {each.device for each in (doubled, *tensors_of(opt).values())} == {p.device}
    assert_all_close([doubled, p, opt.state[p]["ema"]], [2 * values, 0.5 * values, 0.75 * values])


@check
def fsdp2_with_cpu_offload(world):
    from torch.distributed.fsdp import CPUOffloadPolicy, fully_shard

    features = {"max_grad_norm": 0.5, "ema_decay": 0.5}
    for name in ("AdamW", "Lamb"):
        plain = network(world)
        model = fully_shard(
            copy.deepcopy(plain), mesh=world.line, offload_policy=CPUOffloadPolicy(world.device != "cpu")
        )
        opt = fullest(name, model.parameters(), **features)
        twin = Twin(name, list(plain.parameters()), **features, **FULLEST[name])
        for seed in range(3):
            with torch.no_grad():
                torch._foreach_copy_(list(plain.parameters()), [p.to(world.device) for p in twin.params])
            fit(world, plain, torch.optim.SGD(plain.parameters(), lr=0), [seed], shares_work=False)
            twin.step()
            fit(world, model, opt, [seed])
            saved, opt = opt.state_dict(), fullest(name, model.parameters(), **features)
            opt.load_state_dict(saved)
            assert {each.device.type for each in tensors_of(opt).values()} == {"cpu"}
        torch.testing.assert_close(
            exact(ew.clip_grad_norm_(model.parameters(), math.inf).to_local()).float(), twin.norm.float()
        )
        for actual, expected in ((model.parameters(), twin.params), (opt.ema_parameters(), twin.averages)):
            shards = [world.spread(q.to(world.device), world.line, [world.shard(0)]).to_local() for q in expected]
            assert_all_close([p.to_local() for p in actual], shards)
        assert_identical(opt.state[next(model.parameters())]["step"], torch.tensor(3.0))


def test_two_ranks(device, tmp_path):
    check.start_ranks(__file__, device, 2, tmp_path)


@pytest.mark.long
def test_three_ranks(tmp_path):
    check.start_ranks(__file__, "cpu", 3, tmp_path)


if __name__ == "__main__":
    check.run_ranks(World)
