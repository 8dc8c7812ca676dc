"""8-bit state, master weights and offload over four ranks, and their checkpoint resumed on two."""

import warnings

import torch
import torch.distributed as dist

import eachwise as ew
from compacting import INT8, assert_moved_alike
from eachwise.optim import _pinned
from harness import cloned, counting
from optim_reference import assert_identical, copies, give_gradients, parameters
from ranks import Checks

check = Checks()
OPTIONS = {**INT8, "master_bits": 24, "ema_decay": 0.9, "skip_nonfinite": True, "lr": 0.01}


class World:
    def __init__(self, device, ranks):
        from torch.distributed import tensor

        self.device, self.ranks, self.tensor = device, ranks, tensor
        self.line = tensor.init_device_mesh(device, (ranks,))
        if device == "cpu":  # offload with a mock for the driver
            _pinned.DEVICES, _pinned._pin, _pinned._unpin = ("cpu",), lambda address, *_: address, lambda *_: True

    def spread(self, tensor, dim=0, mesh=None):
        placements = [self.tensor.Shard(dim)]
        return self.tensor.distribute_tensor(tensor.detach().clone(), mesh or self.line, placements, src_data_rank=None)


def whole(tensors):
    return [each.full_tensor() if hasattr(each, "full_tensor") else each for each in tensors]


def step(world, opt, seeds):
    """With the same gradients, however the parameters are sharded."""
    params = opt.param_groups[0]["params"]
    for seed in seeds:
        wholes = [torch.empty(p.shape, dtype=p.dtype, device=world.device) for p in params]
        give_gradients(wholes, seed)
        for p, q in zip(params, wholes, strict=True):
            p.grad = world.spread(q.grad, p.placements[0].dim, p.device_mesh) if hasattr(p, "placements") else q.grad
        with counting() as counted:
            opt.step()
        assert counted.fallbacks == {}


class Centered(ew.optim.Optimizer):
    def __init__(self, params, lr, **features):
        super().__init__(params, {"lr": lr}, **features)

    def initial_state(self, group):
        return {"exp_avg": 0.0}

    def rule(self, param, grad, state, group):
        param -= group["lr"] * state["exp_avg"].lerp_(grad - grad.mean(0, keepdim=True), 0.5)


def compare(world, kind, layouts, **options):
    """`layouts` has each shape with its sharded dimension. Gives whether each parameter's state is coded."""
    wholes = parameters(world.device, torch.bfloat16, [shape for shape, _ in layouts])
    params = [torch.nn.Parameter(world.spread(p, dim)) for p, (_, dim) in zip(wholes, layouts, strict=True)]
    clipped = OPTIONS | {"max_grad_norm": 10.0}
    start, opt, alone = cloned(wholes), kind(params, **clipped, **options), kind(wholes, **clipped)
    step(world, opt, range(2))
    step(world, alone, range(2))
    assert_moved_alike(whole(opt.master_parameters()), alone.master_parameters(), start, 0.03)
    formats = [None] * world.ranks
    dist.all_gather_object(formats, ["exp_avg:codes" in opt.state[p] for p in params])
    assert formats == formats[:1] * world.ranks
    return formats[0]


@check
def shards_have_one_format_and_one_process_s_result(world):
    layouts = [((6144,), 0), ((96, 64), 0), ((1601, 1280), 0), ((2, 4096), 0), ((16, 512), 1), ((64, 192), 1)]
    assert compare(world, ew.optim.AdamW, layouts) == [True] * 5 + [world.ranks in (1, 3)]


@check
def rules_with_reductions(world):
    for kind in (ew.optim.Lamb, Centered):
        assert compare(world, kind, [((67, 64), 0), ((2, 4096), 0)], offload=True) == [True, True]


def network(world, mesh):
    """Its vector has 66 blocks, which four ranks cut and two do not."""
    from torch.distributed.fsdp import fully_shard

    torch.manual_seed(0)
    layers = torch.nn.Sequential(torch.nn.Linear(8, 4224), torch.nn.Linear(4224, 3)).to(world.device, torch.bfloat16)
    return layers if mesh is None else fully_shard(layers, mesh=mesh)


def state_of(model, opt, **options):
    from torch.distributed.checkpoint.state_dict import StateDictOptions, get_state_dict

    return dict(zip(("model", "opt"), get_state_dict(model, opt, options=StateDictOptions(**options)), strict=True))


def restore(model, opt, state, **options):
    from torch.distributed.checkpoint.state_dict import StateDictOptions, set_state_dict

    given = {"model_state_dict": state["model"], "optim_state_dict": state["opt"]}
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "the (checkpoint|state)")
        set_state_dict(model, opt, **given, options=StateDictOptions(**options))


@check
def a_distributed_checkpoint_goes_to_any_number_of_ranks(world):
    import torch.distributed.checkpoint as dcp

    halves = world.tensor.init_device_mesh(
        world.device, (-(-world.ranks // 2), min(world.ranks, 2)), mesh_dim_names=("a", "b")
    )["b"]
    for case, (first, flat, others) in enumerate(
        [(world.line, False, [world.line, halves, None]), (halves, True, [halves, world.line])]
    ):
        model, options = network(world, first), {"flatten_optimizer_state_dict": flat}
        opt = ew.optim.AdamW(model.parameters(), **OPTIONS)
        step(world, opt, range(2))
        dcp.save(state_of(model, opt, **options), checkpoint_id=world.folder / f"saved{case}")
        start = whole(opt.master_parameters())
        step(world, opt, range(2, 4))
        for mesh in others:
            fresh = network(world, mesh)
            resumed = ew.optim.AdamW(fresh.parameters(), offload=mesh is first, **OPTIONS)
            dcp.load(loaded := state_of(fresh, resumed, **options), checkpoint_id=world.folder / f"saved{case}")
            restore(fresh, resumed, loaded, **options)
            assert_identical(whole(resumed.master_parameters()), start)
            step(world, resumed, range(2, 4))
            found, expected = whole(resumed.master_parameters()), whole(opt.master_parameters())
            assert_identical(found, expected) if mesh is first else assert_moved_alike(found, expected, start, 0.04)


@check
def a_full_checkpoint_is_sharded_and_converted(world):
    for options in ({**OPTIONS, "state_dtype": torch.float32}, OPTIONS):
        model, fresh = network(world, None), network(world, world.line)
        opt, resumed = ew.optim.AdamW(model.parameters(), **options), ew.optim.AdamW(fresh.parameters(), **OPTIONS)
        step(world, opt, range(2))
        restore(fresh, resumed, state_of(model, opt, full_state_dict=True), full_state_dict=True)
        start = list(opt.master_parameters())
        assert_identical(whole(resumed.master_parameters()), start)
        assert "exp_avg:codes" in resumed.state[fresh[0].weight]
        step(world, opt, range(2, 4))
        step(world, resumed, range(2, 4))
        assert_moved_alike(whole(resumed.master_parameters()), opt.master_parameters(), start, 0.04)


@check
def fsdp_computes_with_master_weights_that_were_loaded(world):
    wide, model = copies(network(world, None).float().parameters()), network(world, world.line)
    wide = [p.detach() * 1.001 for p in wide]
    opt = ew.optim.AdamW(model.parameters(), **OPTIONS | {"master_bits": 32})
    opt.load_master_parameters(wide)
    assert_identical(whole(opt.master_parameters()), wide)
    losses = []
    for _ in range(2):
        losses.append(model(torch.ones(2, 8, dtype=torch.bfloat16, device=world.device)).sum())
        losses[-1].backward()
        opt.step()
    assert losses[1] < losses[0]


def test_ranks(device, tmp_path):
    check.start_ranks(__file__, device, 4, tmp_path)


if __name__ == "__main__":
    check.run_ranks(World)
