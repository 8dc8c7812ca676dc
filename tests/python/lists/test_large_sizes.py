"""Sizes and offsets beyond 32 bits."""

import pytest
import torch

import eachwise as ew


def require_memory(gibibytes):
    torch.cuda.empty_cache()
    if torch.cuda.mem_get_info()[0] < (gibibytes + 2) * 2**30:
        pytest.skip(f"needs {gibibytes} GiB of free memory")


def test_clipping_past_two_billion_elements(gpu):
    require_memory(9)
    parameter = torch.empty(2**31 + 1, dtype=torch.bfloat16, device=gpu)
    parameter.grad = torch.zeros_like(parameter)
    parameter.grad[-1] = 8
    assert ew.clip_grad_norm_([parameter], 2.0).item() == 8
    assert parameter.grad[-1].item() == 2
    assert ew.foreach.max([parameter.grad])[0].item() == 2
    assert [bound.item() for bound in parameter.grad[:-1].aminmax()] == [0, 0]


def test_every_byte_past_four_gibibytes_is_written_once(gpu):
    require_memory(5)
    memory = torch.zeros(2**32 + 4099, dtype=torch.uint8, device=gpu)
    ew.foreach.add_([memory[1:8], memory[8:-9], memory[-9:-1]], 1)
    assert [bound.item() for bound in memory[1:-1].aminmax()] == [1, 1]
    assert memory[0].item() == memory[-1].item() == 0
