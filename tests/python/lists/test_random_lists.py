"""Random ragged, mixed, aliased and strided lists give the bits of the per-tensor loop."""

import math

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import eachwise as ew
from harness import Stock, serving
from reference import assert_same, loop

DTYPES = [torch.bfloat16, torch.float32, torch.int32]
POOL = 4000

# The number of lists, and numbers after them with which a fused multiply-add rounds as two operations do.
CALLS = {
    "add": (2, ()),
    "mul": (2, ()),
    "maximum": (2, ()),
    "copy": (2, ()),
    "sub": (1, (3,)),
    "neg": (1, ()),
}


@st.composite
def items(draw, lists):
    """The (dtype, shape, strides, offset) of each operand of an item. They are views into a pool for each dtype."""
    shape = draw(st.sampled_from([(), (0,), (1,), (7,), (64,), (333,), (3, 1, 5), (4, 6), (2, 0), (600,)]))
    dtype = draw(st.sampled_from(DTYPES))
    operands = []
    for position in range(lists):
        form = draw(st.sampled_from(["dense"] * 5 + ["strided", "transposed"] + ["row", "0d"] * (position > 0)))
        own = {"row": shape[1:], "0d": ()}.get(form, shape)
        strides = [math.prod(own[:d] if form == "transposed" else own[d + 1 :]) for d in range(len(own))]
        strides = [2 * stride for stride in strides] if form == "strided" else strides
        # The operands of one item never overlap, which PyTorch would refuse; those of different items often do.
        region = (position + (operands[0][3] // POOL if operands else draw(st.integers(0, 1)))) % 2
        operands.append((dtype, own, strides, region * POOL + draw(st.integers(0, 2500) | st.integers(0, 9))))
    if lists == 2 and dtype == torch.float32 and draw(st.booleans()):
        operands[1] = (draw(st.sampled_from(DTYPES)), *operands[1][1:])
    return operands


@pytest.mark.parametrize("name", CALLS)
@settings(max_examples=60)
@given(data=st.data())
def test_random_lists(name, device, data):
    lists, numbers = CALLS[name]
    places = data.draw(st.lists(items(lists), min_size=1, max_size=12))
    form = name + "_" if name == "copy" or data.draw(st.booleans()) else name
    values = torch.randint(-3, 4, (2 * POOL,), generator=torch.Generator().manual_seed(0))
    ours, theirs = ({dtype: values.to(device, dtype) for dtype in DTYPES} for _ in range(2))

    def arguments(pools):
        views = [[pools[dtype].as_strided(*place) for dtype, *place in item] for item in places]
        return *map(list, zip(*views, strict=True)), *numbers

    wanted = loop(form, *arguments(theirs))
    if data.draw(st.booleans()):
        results = getattr(ew.foreach, form)(*arguments(ours))
    else:
        with serving():
            results = getattr(Stock(), form)(*arguments(ours))
    assert_same(results, wanted)
    assert_same(list(ours.values()), list(theirs.values()))
