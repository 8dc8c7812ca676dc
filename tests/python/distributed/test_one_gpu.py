"""Two ranks that share a GPU over gloo, so that the distributed code meets real kernels on a machine with one card."""

import copy
import types

import torch
import torch.distributed as dist

import eachwise as ew
from harness import counting
from ranks import Checks

check = Checks()
OPTIMIZERS = [
    lambda params: ew.optim.AdamW(params, max_grad_norm=0.5, ema_decay=0.9),
    lambda params: ew.optim.Lamb(params, max_grad_norm=0.5),
    lambda params: ew.optim.Adafactor(params),
    lambda params: ew.fuse_step(torch.optim.NAdam(params)),
]


@check
def replicas_match_one_process(world):
    for make in OPTIMIZERS:
        alone = torch.nn.Sequential(torch.nn.Linear(6, 33), torch.nn.Tanh(), torch.nn.Linear(33, 5))
        alone.to(world.device, torch.float64)
        replica = torch.nn.parallel.DistributedDataParallel(copy.deepcopy(alone), gradient_as_bucket_view=True)
        optimizers = [make(model.parameters()) for model in (alone, replica)]
        for batch in torch.randn(4, 2, 8, 6, dtype=torch.float64).to(world.device):
            for model, opt, x in zip((alone, replica), optimizers, (batch, batch[world.rank]), strict=True):
                opt.zero_grad()
                model(x).square().mean().backward()
                opt.step()
        torch.testing.assert_close(list(replica.parameters()), list(alone.parameters()))


@check
def shards_match_one_process(world):
    from torch.distributed import tensor

    def spread(whole):
        return tensor.distribute_tensor(whole.detach().clone(), mesh, [tensor.Shard(0)], src_data_rank=None)

    mesh = tensor.DeviceMesh.from_group(dist.group.WORLD, world.device)
    for make in OPTIMIZERS:
        wholes = [torch.randn(shape, dtype=torch.float64).to(world.device) for shape in [(5, 3), (1031,), (70, 40)]]
        shards = [spread(whole) for whole in wholes]
        alone, sharded = make(wholes), make(shards)
        with counting() as counted:
            for _ in range(4):
                for whole, shard in zip(wholes, shards, strict=True):
                    whole.grad = torch.randn(whole.shape, dtype=whole.dtype).to(world.device)
                    shard.grad = spread(whole.grad)
                alone.step()
                sharded.step()
        assert counted.fallbacks == {}
        torch.testing.assert_close([each.to_local() for each in shards], [each.chunk(2)[world.rank] for each in wholes])


def test_two_ranks(device, tmp_path):
    check.start_ranks(__file__, device, 2, tmp_path, may_share_gpus=True)


if __name__ == "__main__":
    check.run_ranks(lambda device, _: types.SimpleNamespace(device=device, rank=dist.get_rank()))
