"""Checkpoints with 8-bit state and master weights: resuming, converting and refusing them."""

import copy
import io
import math
import warnings
from pathlib import Path

import pytest
import torch

import eachwise as ew
from compacting import INT8, SHAPES, Signum, assert_moved_alike, by_the_manual
from harness import cloned
from optim_reference import NAMES, assert_identical, copies, fullest, parameters, snapshot, train

pytestmark = pytest.mark.filterwarnings("error:the checkpoint")
FILE = Path(__file__).parent / "data/optimizer_format_2.pt"


def through_a_file(opt):
    torch.save(opt.state_dict(), file := io.BytesIO())
    return torch.load(io.BytesIO(file.getvalue()), weights_only=True, map_location="cpu"), file.tell()


@pytest.mark.parametrize("name", [*NAMES, "Signum"])
def test_a_resumed_run_has_the_same_bits(name, device):
    params = parameters(device, torch.bfloat16, SHAPES[:4])
    make = Signum if name == "Signum" else lambda *args, **options: fullest(name, *args, **options)
    opt = make(params, master_bits=24, ema_decay=0.9, stochastic_rounding=True, rounding_seed=3, **INT8)
    train(opt, range(2))
    saved, resumed = through_a_file(opt)[0], make(copies(params))
    resumed.load_state_dict(saved)
    assert saved["param_groups"][0]["eachwise_format"] == 2
    assert_identical(snapshot(resumed), snapshot(opt))
    for each in (opt, resumed):
        train(each, range(2, 4))
    assert_identical(snapshot(resumed), snapshot(opt))


def test_it_stays_small_and_is_written_in_place(device):
    params = parameters(device, torch.bfloat16, [(256, 256)])
    opt = ew.optim.AdamW(params, master_bits=24, **INT8)
    train(opt, range(1))
    (saved, size), tensors = through_a_file(opt), dict(opt.state[params[0]])
    assert size < 3.25 * 256**2
    train(opt, range(1))
    opt.load_state_dict(saved)
    assert all(opt.state[params[0]][name] is each for name, each in tensors.items())
    torch.testing.assert_close(tensors, saved["state"][0], rtol=0, atol=0, check_device=False)


def test_a_group_without_these_options_stays_in_format_1():
    opt = ew.optim.AdamW(parameters("cpu"), master_bits=None, offload=False)
    (group,) = opt.state_dict()["param_groups"]
    assert group["eachwise_format"] == 1
    assert group.keys().isdisjoint({"master_bits", "offload"})


@pytest.mark.parametrize("kind", [torch.optim.AdamW, ew.optim.AdamW])
def test_float32_converts_to_8_bits_and_back(kind, device):
    params = parameters(device, shapes=[*SHAPES, (300, 1024)])
    wide = kind(params)
    train(wide, range(3))
    start, small = cloned(params), ew.optim.AdamW(copies(params), **INT8)
    small.load_state_dict(through_a_file(wide)[0])
    back = ew.optim.AdamW(copies(params), state_dtype=torch.float32)
    back.load_state_dict(small.state_dict())
    for key in (0, 2, 3, 5, 7):
        first, coded, last = (each.state_dict()["state"][key] for each in (wide, small, back))
        for name, rtol, atol in (("exp_avg", 0.07, 5e-4), ("exp_avg_sq", 1 / 16, 1e-10)):
            torch.testing.assert_close(last[name].double().cpu(), by_the_manual(coded, name), rtol=1e-6, atol=0)
            torch.testing.assert_close(last[name], first[name], rtol=rtol, atol=atol)
    stock = torch.optim.AdamW(copies(params))
    stock.load_state_dict(copy.deepcopy(back.state_dict()))
    for each in (wide, small, stock):
        train(each, range(3, 5))
    for each in (small, stock):
        assert_moved_alike(each.param_groups[0]["params"], params, start, 0.04)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_options_that_change_between_steps_convert_the_state(dtype, device):
    params = parameters(device, dtype, [(64, 64)])
    start, options = cloned(params), {"lr": 0.01, "state_dtype": torch.float32, "master_bits": 32}
    opt, steady = ew.optim.AdamW(params, **options), ew.optim.AdamW(copies(params), **options)
    for seed, (state_dtype, bits) in enumerate([(torch.float32, 32), (torch.int8, 24), (torch.float32, 32)]):
        opt.param_groups[0].update(state_dtype=state_dtype, master_bits=bits)
        train(opt, [seed])
        kept = sum(each.nbytes for each in opt.state[params[0]].values()) / 64**2
        assert kept == pytest.approx(3.125 if bits == 24 else 10, abs=0.01)
    train(steady, range(3))
    assert_moved_alike(opt.master_parameters(), steady.master_parameters(), start, 0.02)


def test_float32_parameters_have_no_room_for_low_bits():
    opt = ew.optim.AdamW(parameters("cpu", torch.bfloat16), master_bits=24)
    train(opt, range(1))
    wide = ew.optim.AdamW([each.requires_grad_() for each in opt.master_parameters()])
    with pytest.warns(UserWarning, match="low bits"):
        wide.load_state_dict(opt.state_dict())
    assert all("master:low_bits" not in state for state in wide.state.values())


@pytest.mark.parametrize("bits", [24, 32])
def test_a_run_comes_back_from_torch_without_its_stale_low_bits(bits):
    params = parameters("cpu", torch.bfloat16)
    opt, stock = ew.optim.AdamW(params, master_bits=bits), torch.optim.AdamW(params)
    train(opt, range(2))
    stock.load_state_dict(through_a_file(opt)[0])
    train(stock, range(2))
    with pytest.warns(UserWarning, match="low bits"):
        opt.load_state_dict(stock.state_dict())
    assert all(map(torch.equal, opt.master_parameters(), (each.float() for each in params)))
    train(opt, range(1))
    assert all(state["step"] == 5 and "master:low_bits" in state for state in opt.state.values())


DAMAGE = {
    "missing": ("exp_avg:scales", lambda scales: None),
    "no_codes": ("exp_avg:codes", lambda codes: None),
    "too_few": ("exp_avg_sq:scales", lambda scales: scales[:, :1]),
    "transposed": ("exp_avg_sq:scales", lambda scales: scales.T),
    "cast": ("exp_avg:scales", torch.Tensor.bfloat16),
    "cast_codes": ("exp_avg:codes", torch.Tensor.float),
    "cast_low_bits": ("master:low_bits", torch.Tensor.float),
    "nan": ("exp_avg:scales", lambda scales: scales.index_fill(0, torch.tensor(3), math.nan)),
    "infinite": ("exp_avg_sq:scales", lambda scales: scales.index_fill(0, torch.tensor(3), math.inf)),
    "negated": ("exp_avg_sq:scales", torch.neg),
    "of_the_other_moment": ("exp_avg:scales", torch.abs),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_damage_is_refused(damage, device):
    params = parameters(device, torch.bfloat16, [(5,), (64, 128)])
    opt = ew.optim.AdamW(params, master_bits=24, **INT8)
    train(opt, range(1))
    saved, (name, change) = through_a_file(opt)[0], DAMAGE[damage]
    saved["state"][1][name] = change(saved["state"][1][name])
    train(opt, range(1))
    before = snapshot(opt)
    with pytest.raises(ValueError, match=name):
        opt.load_state_dict(saved)
    assert_identical(snapshot(opt), before)
    if list(DAMAGE).index(damage) < list(DAMAGE).index("nan"):  # a step would have to synchronize to see values
        opt.state[params[1]][name] = change(opt.state[params[1]][name])
        with pytest.raises(ValueError, match=name):
            opt.step()
        assert_identical(cloned(params), before[0])


def test_the_kept_file_of_format_2(device):
    """Its step is AdamW's in float64, from the values that the manual says the file holds."""
    kept = torch.load(FILE, weights_only=True)
    param, state = kept["parameter"].to(device).requires_grad_(), kept["checkpoint"]["state"][0]
    opt = ew.optim.AdamW([param])
    with warnings.catch_warnings(action="error"):
        opt.load_state_dict(kept["checkpoint"])
    high = kept["parameter"].view(torch.int16).int() << 16
    exact = (high + (state["master:low_bits"].int() << 8)).view(torch.float32).double().requires_grad_()
    assert_identical(next(opt.master_parameters()).cpu().double(), exact.detach())
    reference = torch.optim.AdamW([exact], lr=0.01)
    reference.state[exact] = {name: by_the_manual(state, name) for name in ("exp_avg", "exp_avg_sq")}
    reference.state[exact]["step"] = torch.tensor(3.0)
    train(opt, [3])
    exact.grad = param.grad.cpu().double()
    reference.step()
    torch.testing.assert_close(next(opt.master_parameters()).cpu().double(), exact.detach(), rtol=2**-15, atol=1e-7)
    differing = opt.state[param]["exp_avg_sq:codes"].cpu() != kept["next_codes"]
    assert differing.sum() < 4  # the noise is the same
