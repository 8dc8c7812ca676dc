"""Muon, Adafactor and state of other shapes, on two and four ranks beside one process."""

import pytest
import torch
import torch.distributed as dist

import eachwise as ew
from compacting import INT8, assert_moved_alike
from harness import cloned, counting
from optim_reference import assert_identical, give_gradients, parameters
from ranks import Checks

check = Checks()
SHAPES = [(16, 24), (16, 24), (25, 6), (16, 24), (3, 8), (1, 8), (6, 4, 3, 3), (7,), (16, 24), (16, 24), (64, 128)]


class World:
    def __init__(self, device, ranks):
        from torch.distributed import tensor

        self.device, self.ranks, self.tensor = device, ranks, tensor
        self.line = tensor.init_device_mesh(device, (ranks,))
        self.layouts = [(self.line, [tensor.Shard(0)]), (self.line, [tensor.Shard(-1)])]
        if ranks == 4:
            grid = tensor.init_device_mesh(device, (2, 2))
            self.layouts += [(grid, [first, tensor.Shard(0)]) for first in (tensor.Replicate(), tensor.Shard(-1))]

    def spread(self, tensor, layout):
        return self.tensor.distribute_tensor(tensor.detach().clone(), *layout, src_data_rank=None)


def compare(world, make, layout, tolerance, shapes=SHAPES):
    wholes = parameters(world.device, shapes=shapes)
    params, start = [torch.nn.Parameter(world.spread(p, layout)) for p in wholes], cloned(wholes)
    opt, alone = make(params), make(wholes)
    for seed in range(3):
        give_gradients(wholes, seed)
        for p, q in zip(params, wholes, strict=True):
            p.grad = world.spread(q.grad, layout)
        alone.step()
        with counting() as counted:
            opt.step()
        assert counted.fallbacks == {}
    assert_moved_alike([p.full_tensor() for p in params], wholes, start, tolerance)
    return opt


@check
def shards_match_one_process(world):
    for layout in world.layouts:
        compare(world, lambda each: ew.optim.Muon(each, lr=0.02, max_grad_norm=1.0, ema_decay=0.9), layout, 0.02)
        compare(world, lambda each: ew.optim.Adafactor(each, max_grad_norm=1.0), layout, 1e-4)
    compare(world, lambda each: ew.optim.Muon(each, lr=0.02, **INT8), world.layouts[0], 0.05)
    compare(world, lambda each: ew.optim.Muon(each, lr=0.02, experts=True), world.layouts[0], 0.02, [(3, 8, 6)] * 2)


@check
def each_matrix_is_orthogonalized_on_one_rank(world):
    for layout in world.layouts:
        opt = compare(world, lambda each: ew.optim.Muon(each, ns_steps=1), layout, 0.02, [(8, 12)] * 8)
        with torch.profiler.profile(record_shapes=True) as profile:
            opt.step()
        shapes = [event.input_shapes[0] for event in profile.events() if event.name == "aten::baddbmm"]
        assert shapes == [[8 // world.ranks, 8, 8], [8 // world.ranks, 8, 12]]


def network(world):
    """Its gradients have full rank. Otherwise the iterations would amplify rounding errors to whole directions."""
    torch.manual_seed(0)
    layers = torch.nn.Linear(6, 9), torch.nn.Tanh(), torch.nn.Linear(9, 21)
    return torch.nn.Sequential(*layers).to(world.device)


def fit(world, model, opt, seeds):
    for seed in seeds:
        opt.zero_grad()
        model(
            torch.randn(64, 6, generator=torch.Generator().manual_seed(seed)).to(world.device)
        ).square().sum().backward()
        opt.step()


@check
def fully_shard_trains_and_resumes(world):
    import torch.distributed.checkpoint as dcp
    from torch.distributed.checkpoint.state_dict import StateDictOptions, get_state_dict, set_state_dict
    from torch.distributed.fsdp import fully_shard

    for kind in (ew.optim.Muon, ew.optim.Adafactor):
        plain, *models = network(world), *(fully_shard(network(world), mesh=world.line) for _ in range(3))
        start, opts = cloned(plain.parameters()), [kind(each.parameters(), lr=0.02) for each in models]
        fit(world, plain, kind(plain.parameters(), lr=0.02), range(4))
        fit(world, models[0], opts[0], range(2))

        folder = world.folder / kind.__name__
        dcp.save(dict(zip("mo", get_state_dict(models[0], opts[0]), strict=True)), checkpoint_id=folder)
        loaded = dict(zip("mo", get_state_dict(models[1], opts[1]), strict=True))
        dcp.load(loaded, checkpoint_id=folder)
        set_state_dict(models[1], opts[1], model_state_dict=loaded["m"], optim_state_dict=loaded["o"])
        options = StateDictOptions(full_state_dict=True)
        weights, state = get_state_dict(models[0], opts[0], options=options)
        set_state_dict(models[2], opts[2], model_state_dict=weights, optim_state_dict=state, options=options)

        for model, opt in zip(models, opts, strict=True):
            fit(world, model, opt, range(2, 4))
        found = [[p.detach().full_tensor() for p in model.parameters()] for model in models]
        assert_identical(found[1:], found[:1] * 2)
        assert_moved_alike(found[0], plain.parameters(), start, 0.05)
    dist.barrier()


@check
def the_first_fsdp_is_refused(world):
    from torch.distributed.fsdp import FullyShardedDataParallel

    for use_orig_params in (False, True):
        device = torch.device("cpu") if world.device == "cpu" else torch.cuda.current_device()
        model = FullyShardedDataParallel(network(world), device_id=device, use_orig_params=use_orig_params)
        for kind in (ew.optim.Muon, ew.optim.Adafactor):
            with pytest.raises(RuntimeError, match=f"{kind.__name__} cannot be used .* use fully_shard"):
                fit(world, model, kind(model.parameters()), [0])


def test_two_ranks(device, tmp_path):
    check.start_ranks(__file__, device, 2, tmp_path)


@pytest.mark.long
def test_four_ranks(tmp_path):
    check.start_ranks(__file__, "cpu", 4, tmp_path)


if __name__ == "__main__":
    check.run_ranks(World)
