"""Saving and resuming, and what is refused."""

import copy
import io
import math
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.distributed.checkpoint.state_dict import StateDictOptions, get_state_dict, set_state_dict

import eachwise as ew
from optim_reference import (
    FULLEST,
    IN_PYTORCH,
    NAMES,
    assert_identical,
    copies,
    fullest,
    give_gradients,
    parameters,
    snapshot,
    train,
)

FEATURES = {"max_grad_norm": 1.0, "ema_decay": 0.9, "stochastic_rounding": True, "rounding_seed": 77}


def through_a_file(value):
    file = io.BytesIO()
    torch.save(value, file)
    file.seek(0)
    return torch.load(file, weights_only=True, map_location="cpu")


@pytest.mark.parametrize(
    ("dtype", "state_dtype"), [(torch.bfloat16, torch.float32), (torch.bfloat16, None), (torch.float32, torch.bfloat16)]
)
@pytest.mark.parametrize("name", NAMES)
def test_a_resumed_run_continues_bit_for_bit(device, name, dtype, state_dtype):
    params = parameters(device, dtype, [(1031,), (3, 5)])
    opt = fullest(name, params, state_dtype=state_dtype, **FEATURES)
    train(opt, range(3))
    resumed = getattr(ew.optim, name)(copies(params))
    resumed.load_state_dict(through_a_file(opt.state_dict()))
    assert_identical(snapshot(resumed), snapshot(opt))
    for each in (opt, resumed):
        train(each, range(3, 6))
    assert_identical(snapshot(resumed), snapshot(opt))


@pytest.mark.parametrize("option", [None, "flatten_optimizer_state_dict", "cpu_offload"])
@pytest.mark.parametrize("name", NAMES)
def test_a_resume_through_get_and_set_state_dict(device, name, option):
    options = StateDictOptions(**({option: True} if option else {}))
    model, fresh = (torch.nn.Linear(30, 20, device=device, dtype=torch.bfloat16) for _ in range(2))
    opt, resumed = (
        fullest(name, model.parameters(), state_dtype=torch.float32, **FEATURES),
        fullest(name, fresh.parameters(), ema_decay=0.5),
    )
    train(opt, range(3))
    weights, state = through_a_file(get_state_dict(model, opt, options=options))
    resumed.ema_parameters()
    resumed.load_state_dict(resumed.state_dict())  # as Accelerate does
    set_state_dict(fresh, resumed, model_state_dict=weights, optim_state_dict=state, options=options)
    for each in (opt, resumed):
        train(each, range(3, 6))
    assert_identical(snapshot(resumed), snapshot(opt))


@pytest.mark.parametrize("steps_first", [0, 3])
@pytest.mark.parametrize("name", IN_PYTORCH)
def test_a_run_may_move_to_pytorch_and_back(device, name, steps_first):
    params = parameters(device)
    wanted = copies(params)
    train(getattr(torch.optim, name)(wanted, **FULLEST[name]), range(steps_first + 6))
    opt = fullest(name, params)
    train(opt, range(steps_first))
    for module, first in ((torch.optim, steps_first), (ew.optim, steps_first + 3)):
        saved, opt = through_a_file(opt.state_dict()), getattr(module, name)(params)
        opt.load_state_dict(saved)
        train(opt, range(first, first + 3))
    torch.testing.assert_close(params, wanted)


def test_an_option_that_a_checkpoint_lacks_keeps_its_value(device):
    params = parameters(device, torch.bfloat16)
    stock = torch.optim.AdamW(params, lr=0.25)
    train(stock, range(2))
    opt = ew.optim.AdamW(params, state_dtype=torch.float32, **FEATURES)
    opt.load_state_dict(stock.state_dict())
    assert opt.param_groups[0].items() >= {**FEATURES, "lr": 0.25, "eachwise_format": 1}.items()
    assert_identical(opt.state[params[0]]["exp_avg"], stock.state[params[0]]["exp_avg"].float())
    before = params[0].detach().float()
    train(opt, [2])
    torch.testing.assert_close(opt.ema_parameters()[0], before.lerp(params[0].detach().float(), 0.1))
    assert (opt.state[params[0]]["step"], stock.state[params[0]]["step"]) == (3, 2)


def test_options_that_are_tensors_stay_the_same_tensors(device):
    params, lr, decay = parameters(device), torch.tensor(0.5, device=device), torch.tensor(0.5, device=device)
    opt = ew.optim.SGD([{"params": params[:2]}, {"params": params[2:]}], lr=lr, ema_decay=decay)
    groups = [{"params": params[:2], "lr": torch.tensor(0.25)}, {"params": params[2:], "lr": torch.tensor(0.125)}]
    opt.load_state_dict(torch.optim.SGD(groups).state_dict())
    assert [(group["lr"] is lr, group["lr"], group["ema_decay"] is decay) for group in opt.param_groups] == [
        (True, 0.25, True),
        (False, 0.125, True),
    ]


def test_numpy_options_and_inference_mode_do_not_stop_a_resume(device):
    options = {"lr": np.float32(0.5), "betas": np.array([0.5, 0.75]), "rounding_seed": np.int64(3)}
    opt = ew.optim.AdamW(parameters(device, torch.bfloat16), stochastic_rounding=True, **options)
    train(opt, [0])
    resumed = ew.optim.AdamW(copies(opt.param_groups[0]["params"]))
    with torch.inference_mode():
        resumed.load_state_dict(through_a_file(opt.state_dict()))
    for each in (opt, resumed):
        train(each, [1])
    assert_identical(snapshot(resumed), snapshot(opt))


def test_momentum_survives_a_skipped_first_step_and_a_stay_in_pytorch(device):
    params = parameters(device)
    wanted, opt = copies(params), ew.optim.SGD(params, lr=0.1, momentum=0.9, skip_nonfinite=True)
    give_gradients(params, 0, math.nan)
    opt.step()
    for module, seeds in ((torch.optim, [0, 1]), (ew.optim, [2])):
        saved, opt = opt.state_dict(), module.SGD(params)
        opt.load_state_dict(saved)
        train(opt, seeds)
    train(torch.optim.SGD(wanted, lr=0.1, momentum=0.9), range(3))
    torch.testing.assert_close(params, wanted)


@pytest.mark.parametrize(
    ("option", "value"),
    [
        *(("lr", value) for value in (math.nan, -1, None, torch.ones(2))),
        *(("betas", value) for value in ((1.0, 0.9), (0.9, 1.0), (-0.1, 0.9), (0.9, -0.1), (math.nan, 0.9))),
        ("eps", -1.0),
    ],
    ids=str,
)
def test_an_option_that_is_made_invalid_later_is_refused(option, value):
    opt = ew.optim.AdamW(parameters("cpu"))
    train(opt, [0])
    before, opt.param_groups[0][option] = snapshot(opt), value
    with pytest.raises(ValueError, match=rf"^param_groups\[0\]: {option}"):
        opt.step()
    assert_identical(snapshot(opt), before)


def test_a_load_shares_no_memory_with_its_source(device):
    opt = fullest("AdamW", parameters(device), **FEATURES)
    train(opt, [0])
    other, before = ew.optim.AdamW(copies(opt.param_groups[0]["params"])), snapshot(opt)
    other.load_state_dict(opt.state_dict())
    train(other, [1])
    assert_identical(snapshot(opt), before)


def test_each_step_count_has_a_storage_of_its_own(device):
    opt = ew.optim.AdamW(parameters(device))
    train(opt, [0])
    counts = [state["step"] for state in opt.state_dict()["state"].values()]
    assert {(count.shape, count.untyped_storage().nbytes()) for count in counts} == {((), 4)}


def test_load_hooks_see_the_whole_state():
    opt, seen = ew.optim.AdamW(parameters("cpu")), []
    train(opt, [0])
    opt.register_load_state_dict_pre_hook(lambda _, saved: saved | {"state": {0: saved["state"][0]}})
    opt.register_load_state_dict_post_hook(lambda loaded: seen.append(len(loaded.state)))
    opt.load_state_dict(opt.state_dict())
    assert seen == [1]


@pytest.mark.parametrize("name", NAMES)
def test_a_checkpoint_of_format_1_opens_and_continues(device, name):
    """The file has each optimizer's checkpoint after three steps, and its parameters and state after a fourth."""
    kept = torch.load(Path(__file__).parent / "data/optimizers_format_1.pt", weights_only=True)[name]
    params = [torch.nn.Parameter(value.to(device)) for value in kept["params"]]
    opt = getattr(ew.optim, name)([{"params": params[:1]}, {"params": params[1:]}])
    opt.load_state_dict(kept["checkpoint"])
    saved = through_a_file(opt.state_dict())
    assert_identical(saved["state"], kept["checkpoint"]["state"])
    for now, then in zip(saved["param_groups"], kept["checkpoint"]["param_groups"], strict=True):
        assert now.items() >= then.items()
    for p, gradient in zip(params, kept["gradients"], strict=True):
        p.grad = gradient.to(device)
    opt.step()
    torch.testing.assert_close(snapshot(opt), kept["after"], check_device=False, rtol=1e-5, atol=1e-6)


def other_shape(saved):
    saved["state"][4]["exp_avg_sq"] = torch.ones(7, 3, 2)


def broadcast_shape(saved):
    saved["state"][2]["ema"] = torch.ones(1)


def newer_format(saved):
    saved["param_groups"][0]["eachwise_format"] = 3


def fewer_parameters(saved):
    saved["param_groups"][0]["params"].pop()


def bad_option(saved):
    saved["param_groups"][0]["betas"] = (0.9, 1.0)


def another_of_pytorch(saved):
    another_optimizer(saved, torch.optim.RMSprop)


def another_optimizer(saved, kind=ew.optim.Lamb):
    other = kind(parameters("cpu"))
    train(other, [0])
    saved.update(other.state_dict())


def no_checkpoint(saved):
    del saved["state"]


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (other_shape, r"'exp_avg_sq' of param_groups\[0\]\[\"params\"\]\[4\] .* \(7, 3, 2\), but .* \(2, 3, 7\)"),
        (broadcast_shape, r"'ema' of .*\[2\] in the checkpoint has shape \(1,\)"),
        (newer_format, "format is 3, .* upgrade eachwise"),
        (fewer_parameters, r"groups have \[4\] parameters, but the optimizer's have \[5\]"),
        (bad_option, r"checkpoint's param_groups\[0\]: betas\[1\] must be"),
        (another_optimizer, "one of 'Lamb', but the optimizer is 'Adam'"),
        (another_of_pytorch, "no state 'exp_avg'"),
        (no_checkpoint, "must be a dict with 'state'"),
    ],
)
def test_a_bad_checkpoint_changes_nothing(device, damage, message):
    opt = ew.optim.AdamW(parameters(device), **FEATURES)
    train(opt, [0])
    saved = copy.deepcopy(opt.state_dict())
    saved["param_groups"][0]["lr"] = 5
    damage(saved)
    train(opt, [1])
    before = snapshot(opt)
    with pytest.raises(ValueError, match=message):
        opt.load_state_dict(saved)
    assert_identical(snapshot(opt), before)
    assert opt.param_groups[0]["lr"] == 1e-3


BAD_OPTIONS = [
    *((name, "lr", value) for name in NAMES for value in (-1, math.nan)),
    *(("AdamW", "lr", value) for value in ("0.1", None, torch.ones(2), torch.tensor(-1.0))),
    *(("AdamW", "betas", value) for value in ((1.0, 0.9), (0.9, -0.1), 0.9, (0.9,))),
    *(("AdamW", "max_grad_norm", value) for value in (0, -1.0, math.nan, True)),
    *(("AdamW", "ema_decay", value) for value in (-0.1, 1.5, math.nan)),
    ("AdamW", "state_dtype", torch.float16),
    ("AdamW", "rounding_seed", 0.5),
    ("AdamW", "skip_nonfinite", "no"),
    ("AdamW", "differentiable", True),
    ("Lamb", "eps", -1),
    ("Lion", "weight_decay", -1),
    ("SGD", "momentum", -1),
    ("Adagrad", "lr_decay", -1),
    ("Adagrad", "initial_accumulator_value", -1),
    ("RMSprop", "alpha", -1),
]


@pytest.mark.parametrize(("name", "option", "value"), BAD_OPTIONS, ids=str)
def test_an_invalid_option_is_named(name, option, value):
    kind, params = getattr(ew.optim, name), parameters("cpu")
    with pytest.raises(ValueError, match=f"^{option}"):
        kind(params, **{option: value})
    opt = kind(params[:1])
    with pytest.raises(ValueError, match=rf"^param_groups\[1\]: {option}"):
        opt.add_param_group({"params": params[1:], option: value})
    assert len(opt.param_groups) == 1


def test_options_that_do_not_go_together_or_do_not_exist():
    with pytest.raises(ValueError, match="nesterov needs a momentum"):
        ew.optim.SGD(parameters("cpu"), nesterov=True)
    with pytest.raises(TypeError, match="max_norm"):
        ew.optim.SGD(parameters("cpu"), max_norm=1)
    with pytest.raises(ValueError, match="defaults must not name 'ema_decay'"):
        ew.optim.Optimizer(parameters("cpu"), {"ema_decay": 0.9})


def sparse_gradient(opt, p):
    p.grad = p.grad.to_sparse()


def reshaped_parameter(opt, p):
    p.data = p.data.flatten()


def reshaped_state(opt, p):
    opt.state[p]["exp_avg"] = torch.ones(7, device=p.device)


def state_of_one_value(opt, p):
    opt.state[p]["exp_avg"] = torch.ones((), device=p.device)


def decay_above_one(opt, p):
    opt.param_groups[1]["ema_decay"] = 1.5


@pytest.mark.parametrize(("steps_first", "groups_differ"), [(0, False), (1, False), (1, True)])
@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (sparse_gradient, r"gradient of param_groups\[1\]\[\"params\"\]\[2\] is sparse"),
        (reshaped_parameter, r"gradient of .*\[2\] has shape \(2, 3, 7\) on .*, but the parameter has shape \(42,\)"),
        (reshaped_state, r"'exp_avg' of .*\[2\] has shape \(7,\)"),
        (state_of_one_value, r"'exp_avg' of .*\[2\] has shape \(\)"),
        (decay_above_one, r"param_groups\[1\]: ema_decay must be from 0 to 1"),
    ],
)
def test_a_step_that_is_refused_changes_nothing(device, damage, message, steps_first, groups_differ):
    params = parameters(device)
    opt = ew.optim.AdamW([{"params": params[:2]}, {"params": params[2:], "amsgrad": groups_differ}], ema_decay=0.9)
    train(opt, range(steps_first))
    give_gradients(params, 1)
    damage(opt, params[-1])
    before = snapshot(opt)
    with pytest.raises((RuntimeError, ValueError), match=message):
        opt.step()
    assert_identical(snapshot(opt), before)


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        (lambda param, state: param.nonzero(), "nonzero"),
        (lambda param, state: {}.get(param), "an argument as a key"),
        (lambda param, state: param - 1, "in place, and return None"),
        (lambda param, state: state.update(extra=param), "added or removed the state 'extra'"),
        (lambda param, state: state.update(step=param.long().add_(0.5)), "can't be cast"),
    ],
)
def test_a_faulty_rule_changes_no_parameter(device, rule, message):
    class Faulty(ew.optim.Optimizer):
        def rule(self, param, grad, state, group):
            param -= grad
            return rule(param, state) if group["is_faulty"] else None

    params = parameters(device)
    before = copies(params)
    opt = Faulty([{"params": params[:2], "is_faulty": False}, {"params": params[2:]}], {"is_faulty": True})
    with pytest.raises(Exception, match=message):
        train(opt, [0])
    assert_identical(params, before)
