"""Views into one buffer, at every offset and with every tail. The elements around them must stay as they were."""

import pytest
import torch

import eachwise as ew
from harness import counting, make, name_of
from reference import assert_same, loop

WIDTHS = [torch.uint8, torch.bfloat16, torch.float32, torch.float64, torch.complex128]
LENGTHS = [1, 2, 3, 7, 8, 9, 15, 16, 17, 31, 33, 255, 257, 1023, 1025, 4099]


def views(memory, places):
    """A view for each (offset, length), with its offset counted from a 32-element boundary, and gaps between."""
    start, found = 32, []
    for offset, length in places:
        found.append(memory[start + offset : start + offset + length])
        start += (offset + length + 32) // 32 * 32
    return found


def buffer_for(places, dtype, device):
    return make((sum(length + 64 for _, length in places) + 64,), dtype, device)


def offsets(dtype):
    return range(16 // dtype.itemsize + 1)


@pytest.mark.parametrize("dtype", WIDTHS, ids=name_of)
def test_tails(dtype, device):
    places = [(0, length) for length in [*range(70), *LENGTHS]]
    memory, other = buffer_for(places, dtype, device), buffer_for(places, dtype, device)
    wanted = memory.clone()
    loop("add_", views(wanted, places), views(other, places))
    ew.foreach.add_(views(memory, places), views(other, places))
    assert_same([memory], [wanted])


@pytest.mark.parametrize("dtype", WIDTHS, ids=name_of)
def test_alignment_of_output_and_input(dtype, device):
    for written in offsets(dtype):
        inputs = [(read, length) for read in offsets(dtype) for length in (1, 5, 37, 1031)]
        outputs = [(written, length) for _, length in inputs]
        memory, other = buffer_for(inputs, dtype, device), buffer_for(inputs, dtype, device)
        wanted = memory.clone()
        sums = loop("add_", views(wanted, outputs), views(other, inputs))
        with counting() as counted:
            assert_same(ew.foreach.add(views(memory, outputs), views(other, inputs)), sums)
            ew.foreach.add_(views(memory, outputs), views(other, inputs))
        assert_same([memory], [wanted])
        assert not counted.fallbacks


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32], ids=name_of)
def test_alignment_of_one_tensor(dtype, device):
    memory, other = make((1100,), dtype, device), make((1100,), dtype, device)
    wanted = memory.clone()
    for written in offsets(dtype):
        for read in offsets(dtype):
            wanted[written : written + 1031].sub_(other[read : read + 1031])
            ew.foreach.sub_([memory[written : written + 1031]], [other[read : read + 1031]])
    assert_same([memory], [wanted])


@pytest.mark.parametrize(
    ("target", "source"),
    [(torch.bfloat16, torch.float32), (torch.float32, torch.float16), (torch.float64, torch.uint8)],
    ids=name_of,
)
def test_alignment_of_mixed_widths(target, source, device):
    outputs = [(offset, length) for offset in range(9) for length in LENGTHS]
    inputs = [(i % 17, length) for i, (_, length) in enumerate(outputs)]
    memory, other = buffer_for(outputs, target, device), buffer_for(inputs, source, device)
    wanted = memory.clone()
    loop("copy_", views(wanted, outputs), views(other, inputs))
    ew.foreach.copy_(views(memory, outputs), views(other, inputs))
    assert_same([memory], [wanted])


@pytest.mark.parametrize("dtype", [torch.float16, torch.float32, torch.float64], ids=name_of)
def test_alignment_of_reductions(dtype, device):
    places = [(offset, length) for offset in offsets(dtype) for length in LENGTHS]
    memory = buffer_for(places, dtype, device).fill_(torch.nan)
    xs = views(memory, places)
    for x in xs:
        x.fill_(-1)
    assert torch.stack(ew.foreach.norm(xs, 1, torch.float64)).tolist() == [length for _, length in places]
    assert torch.stack(ew.foreach.max(xs)).unique().tolist() == [-1]


@pytest.mark.parametrize("dtype", [torch.uint8, torch.bfloat16, torch.float32], ids=name_of)
def test_tails_that_end_an_allocation(dtype, device):
    """With PYTORCH_NO_CUDA_MEMORY_CACHING=1, compute-sanitizer sees any read past the end."""
    pairs = [(skip, length) for skip in (0, 1, 3) for length in LENGTHS]
    xs = [make((length,), dtype, device) for _, length in pairs]
    ys = [make((skip + length,), dtype, device)[skip:] for skip, length in pairs]
    wanted = loop("add", xs, ys)
    ew.foreach.add_(xs, ys)
    assert_same(xs, wanted)
