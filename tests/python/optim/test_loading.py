"""Where a load puts the state, what it makes of other libraries' checkpoints, and what it warns of."""

import copy
import io
import math
import weakref

import pytest
import torch
from torch.distributed.checkpoint.state_dict import (
    get_optimizer_state_dict,
    get_state_dict,
    set_optimizer_state_dict,
    set_state_dict,
)

import eachwise as ew
from optim_reference import (
    FULLEST,
    IN_PYTORCH,
    NAMES,
    Twin,
    assert_identical,
    copies,
    follow,
    fullest,
    give_gradients,
    parameters,
    snapshot,
    train,
)
from resuming import DISTRIBUTED, addresses, as_if_capturing, no_warnings, tensors_of, through_a_file

pytestmark = pytest.mark.filterwarnings("error::UserWarning:eachwise", "error::UserWarning:test_loading")


def linear(device):
    return torch.nn.Linear(4, 3, device=device)


@pytest.mark.parametrize("name", NAMES)
def test_a_load_writes_into_the_tensors_that_are_there(device, name):
    opt = fullest(name, parameters(device), ema_decay=0.9)
    train(opt, [0])
    early, early_state = through_a_file(opt.state_dict()), snapshot(opt)[1]
    train(opt, [1, 2])
    late_state, where = snapshot(opt)[1], addresses(opt)
    late = opt.state_dict()
    for saved, wanted in ((opt.state_dict(), late_state), (early, early_state), (late, late_state)):
        opt.load_state_dict(saved)
        assert addresses(opt) == where
        assert_identical(snapshot(opt)[1], wanted)


def test_a_checkpoint_may_hold_the_optimizers_tensors_in_another_order(device):
    opt = ew.optim.AdamW(parameters(device, shapes=[(4,), (4,)]), ema_decay=0.9)
    train(opt, [0])
    saved, wanted = opt.state_dict(), snapshot(opt)[1][::-1]
    saved["state"] = {0: saved["state"][1], 1: saved["state"][0]}
    opt.load_state_dict(saved)
    assert_identical(snapshot(opt)[1], wanted)


def test_state_that_shares_a_tensor_gets_two(device):
    first, second = params = parameters(device, shapes=[(4,), (4,)])
    opt = ew.optim.AdamW(params)
    train(opt, [0])
    saved, wanted = through_a_file(opt.state_dict()), snapshot(opt)[1]
    opt.state[second] = dict(opt.state[first])
    opt.load_state_dict(saved)
    assert_identical(snapshot(opt)[1], wanted)


def test_an_earlier_state_dict_keeps_a_rate_that_is_a_tensor(device):
    rate = torch.tensor(0.5, device=device)
    opt = ew.optim.SGD(parameters(device), lr=rate)
    earlier = opt.state_dict()
    opt.load_state_dict(ew.optim.SGD(parameters(device), lr=torch.tensor(0.25)).state_dict())
    assert (earlier["param_groups"][0]["lr"].item(), rate.item()) == (0.5, 0.25)


@pytest.mark.parametrize("source", ["itself", "earlier", "new", "pytorch"])
@pytest.mark.parametrize("name", ["AdamW", "SGD", "Adagrad"])
def test_a_graph_replays_from_what_was_loaded(gpu, name, source):
    params, rate = parameters(gpu), torch.tensor(0.25, device=gpu)
    opt = fullest(name, params, lr=rate, ema_decay=0.5)
    stock = getattr(torch.optim, name)(copies(params), **FULLEST[name] | {"lr": 0.125})
    train(stock, [7])
    saved = {"new": through_a_file(opt.state_dict()), "pytorch": stock.state_dict()}
    train(opt, [0])
    saved["earlier"] = through_a_file(opt.state_dict())
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        opt.step()
    graph.replay()
    saved["itself"] = opt.state_dict()
    others = copies(params)
    eager = fullest(name, others, ema_decay=0.5)
    eager.load_state_dict(through_a_file(saved[source]))
    eager.param_groups[0]["lr"] = torch.tensor(float(eager.param_groups[0]["lr"]), device=gpu)
    opt.load_state_dict(saved[source])
    for seed in range(2):
        train(eager, [seed])
        torch._foreach_copy_([p.grad for p in params], [p.grad for p in others])
        graph.replay()
    assert_identical(snapshot(opt), snapshot(eager))


@pytest.mark.parametrize("name", IN_PYTORCH)
def test_after_a_capture_what_a_checkpoint_lacks_starts_anew_in_place(name):
    params, rate = parameters("cpu"), torch.tensor(0.5)
    opt = fullest(name, params, lr=rate, ema_decay=0.5)
    train(opt, [0])
    with as_if_capturing():
        opt.step()
    where, options = addresses(opt), FULLEST[name] | {"lr": 0.125}
    opt.load_state_dict(getattr(torch.optim, name)(params, **options).state_dict())
    assert opt.param_groups[0]["lr"] is rate
    assert_identical(opt.ema_parameters(), [p.detach() for p in params])
    follow(opt, Twin(name, params, ema_decay=0.5, **options), range(2))
    assert addresses(opt) == where


def test_after_a_capture_what_does_not_fit_is_named_and_kept_alive():
    params = parameters("cpu")
    opt = ew.optim.AdamW(params)
    other = ew.optim.AdamW(copies(params), lr=0.5, state_dtype=torch.bfloat16)
    for each in (opt, other):
        train(each, [0])
    with as_if_capturing():
        opt.step()
    used = list(map(weakref.ref, tensors_of(opt).values()))
    with pytest.warns(UserWarning, match=r"\['exp_avg', 'exp_avg_sq', 'lr', 'state_dtype'\]: capture it again"):
        opt.load_state_dict(other.state_dict())
    assert all(each() is not None for each in used)
    assert_identical(snapshot(opt)[1], snapshot(other)[1])


@pytest.mark.parametrize("steps_first", [0, 2])
@pytest.mark.parametrize("route", ["full", "sharded"])
@pytest.mark.parametrize("name", IN_PYTORCH)
def test_an_average_starts_from_the_loaded_weights(device, name, route, steps_first):
    source, model = linear(device), linear(device)
    stock = getattr(torch.optim, name)(source.parameters(), **FULLEST[name])
    opt = fullest(name, model.parameters(), ema_decay=0.75)
    train(stock, range(3))
    train(opt, range(steps_first))
    weights, state = through_a_file(get_state_dict(source, stock, options=DISTRIBUTED[route]))
    set_state_dict(model, opt, model_state_dict=weights, optim_state_dict=state, options=DISTRIBUTED[route])
    loaded = [p.detach().clone() for p in source.parameters()]
    assert_identical(opt.ema_parameters(), loaded)
    for each in (stock, opt):
        train(each, [3])
    now = [p.detach() for p in source.parameters()]
    torch.testing.assert_close([p.detach() for p in model.parameters()], now)
    torch.testing.assert_close(opt.ema_parameters(), [0.75 * a + 0.25 * b for a, b in zip(loaded, now, strict=True)])


@pytest.mark.parametrize("dtype", [torch.float32, torch.complex64])
def test_an_average_that_was_made_ahead_waits_for_the_weights(device, dtype):
    model = torch.nn.ParameterList(parameters(device, dtype))
    opt = ew.optim.SGD(model.parameters(), lr=1, ema_decay=0.5)
    get_optimizer_state_dict(model, opt)
    model.load_state_dict({name: torch.full_like(p, 4) for name, p in model.named_parameters()})
    for each in (opt, copy.deepcopy(opt)):
        with each.use_ema():
            assert_identical([p.detach() for p in each.param_groups[0]["params"]], [p * 0 + 4 for p in model])
    for p in model:
        p.grad = torch.full_like(p, 2)
    opt.step()
    assert_identical(opt.ema_parameters(), [torch.full_like(p, 3) for p in model])


def test_a_full_load_warns_of_a_checkpoint_whose_parameters_are_numbered():
    model = linear("cpu")
    stock, opt = (module.SGD(model.parameters(), momentum=0.5) for module in (torch.optim, ew.optim))
    train(stock, [0])
    with pytest.warns(UserWarning, match="loses state that is numbered"):
        set_optimizer_state_dict(model, opt, stock.state_dict(), options=DISTRIBUTED["full"])


def test_a_flattened_checkpoint_brings_state_that_the_optimizer_lacks(device):
    source, model = linear(device), linear(device)
    saving, opt = ew.optim.AdamW(source.parameters(), amsgrad=True, ema_decay=0.5), ew.optim.AdamW(model.parameters())
    train(saving, range(2))
    saved = get_optimizer_state_dict(source, saving, options=DISTRIBUTED["flat"])
    set_optimizer_state_dict(model, opt, saved, options=DISTRIBUTED["flat"])
    assert_identical(snapshot(opt)[1], snapshot(saving)[1])


@pytest.mark.parametrize("name", IN_PYTORCH)
def test_the_probing_step_counts_where_it_does_in_pytorch(device, name):
    model, options = linear(device), FULLEST[name] | ({"lr_decay": 0.5} if name == "Adagrad" else {})
    wanted = copy.deepcopy(model)
    for module, each in ((ew.optim, model), (torch.optim, wanted)):
        opt = getattr(module, name)(each.parameters(), **options)
        get_optimizer_state_dict(each, opt)
        train(opt, range(2))
    torch.testing.assert_close(list(model.parameters()), list(wanted.parameters()))


def test_timms_lamb_continues_with_its_count(device):
    timm = pytest.importorskip("timm.optim")
    params = parameters(device, shapes=[(5, 3), (7,)])
    theirs = timm.Lamb(params, lr=0.01)
    train(theirs, range(200))
    opt = ew.optim.Lamb(own := copies(params))
    opt.load_state_dict(through_a_file(theirs.state_dict()))
    for each in (theirs, opt):
        train(each, [200])
    assert [opt.state[p]["step"] for p in own] == [201, 201]
    assert "step" not in opt.param_groups[0]
    torch.testing.assert_close(own, params)


def test_a_count_in_the_group_is_used_and_none_at_all_is_warned_of(device):
    params = parameters(device)
    stock = torch.optim.AdamW(params)
    train(stock, range(5))
    saved, opt = through_a_file(stock.state_dict()), ew.optim.AdamW(own := copies(params))
    for state in saved["state"].values():
        del state["step"]
    with pytest.warns(UserWarning, match="no count 'step'"):
        opt.load_state_dict(saved)
    saved["param_groups"][0]["step"] = 5
    opt.load_state_dict(saved)
    for each in (stock, opt):
        train(each, [5])
    torch.testing.assert_close(own, params)


@pytest.mark.parametrize("route", ["plain", "sharded"])
@pytest.mark.parametrize(
    ("theirs", "steps", "ours", "message"),
    [
        ("NAdam", 1, "AdamW", "of NAdam|mu_product"),
        ("NAdam", 0, "Adam", "of NAdam|mu_product"),
        ("RAdam", 1, "AdamW", "RAdam"),
        ("AdamW", 1, "Lamb", "of Adam, but the optimizer is Lamb"),
        ("AdamW", 1, "Lion", "of Adam|exp_avg_sq"),
        ("Adadelta", 1, "RMSprop", "of Adadelta|acc_delta"),
        ("RMSprop", 1, "SGD", "of RMSprop|square_avg"),
        ("SGD", 1, "AdamW", "of SGD"),
    ],
)
def test_another_algorithms_checkpoint_is_named_before_any_write(theirs, steps, ours, message, route):
    model = linear("cpu")
    stock, opt = getattr(torch.optim, theirs)(model.parameters()), getattr(ew.optim, ours)(model.parameters())
    train(stock, range(steps))
    train(opt, [5])
    before = snapshot(opt)

    def load():
        if route == "plain":
            return opt.load_state_dict(stock.state_dict())
        saved = get_optimizer_state_dict(model, stock)
        return set_optimizer_state_dict(model, opt, saved, options=DISTRIBUTED[route])

    with no_warnings(), pytest.raises(UserWarning, match=message):
        load()
    assert_identical(snapshot(opt), before)


@pytest.mark.parametrize("option", [{"trust_clip": True}, {"bias_correction": False}], ids=str)
def test_an_option_of_timms_that_changes_the_formula_is_named(option):
    theirs = pytest.importorskip("timm.optim").Lamb(parameters("cpu"), **option)
    with pytest.warns(UserWarning, match=next(iter(option))):
        ew.optim.Lamb(parameters("cpu")).load_state_dict(theirs.state_dict())


@pytest.mark.parametrize("name", NAMES)
def test_state_that_was_made_ahead_is_kept(device, name):
    model = linear(device)
    opt = fullest(name, model.parameters(), skip_nonfinite=True)
    give_gradients(model.parameters(), 0, math.nan)
    opt.step()
    model.bias.grad = None
    give_gradients([model.weight], 0)
    opt.step()
    wanted = snapshot(opt)[1]
    assert wanted[1]["step"] == 0
    for _ in range(2):
        saved, model = through_a_file(get_optimizer_state_dict(model, opt)), linear(device)
        opt = fullest(name, model.parameters())
        set_optimizer_state_dict(model, opt, saved)
        assert_identical(snapshot(opt)[1], wanted)


def test_saving_the_optimizer_inside_use_ema_warns(device):
    model = linear(device)
    opt = ew.optim.AdamW(model.parameters(), ema_decay=0.5)
    train(opt, [0])
    with opt.use_ema():
        for save in (opt.state_dict, lambda: get_state_dict(model, opt), lambda: torch.save(opt, io.BytesIO())):
            with pytest.warns(UserWarning, match="saved inside use_ema"):
                save()


@pytest.mark.parametrize("change", ["other weights", "the averages", "through data"])
def test_loading_weights_inside_use_ema_warns(device, change):
    model = linear(device)
    opt = ew.optim.AdamW(model.parameters(), ema_decay=0.5)
    train(opt, [0])
    before = snapshot(opt)

    def load():
        with opt.use_ema():
            if change == "through data":
                model.bias.data.zero_()
            else:
                model.load_state_dict(
                    through_a_file((model if change == "the averages" else linear("cpu")).state_dict())
                )

    with pytest.warns(UserWarning, match="changed inside use_ema"):
        load()
    with no_warnings(), opt.use_ema(), opt.use_ema():
        model(torch.ones(4, device=device))
    assert_identical(snapshot(opt), before)


def test_each_option_that_a_load_switches_off_is_named():
    features = {
        "max_grad_norm": 1.0,
        "skip_nonfinite": True,
        "ema_decay": 0.9,
        "stochastic_rounding": True,
        "state_dtype": torch.float32,
    }
    params = parameters("cpu")
    opt = ew.optim.AdamW(params, **features)
    opt.load_state_dict(torch.optim.AdamW(params).state_dict())
    with pytest.warns(UserWarning, match=f"switches off {', '.join(features)}:") as caught:
        opt.load_state_dict(ew.optim.AdamW(params).state_dict())
    assert (opt.param_groups[0]["max_grad_norm"], caught[0].filename) == (None, __file__)


@pytest.mark.parametrize("route", ["plain", *DISTRIBUTED])
@pytest.mark.parametrize("narrow", [torch.bfloat16, torch.float16])
def test_a_narrow_runs_state_is_widened_for_float32_parameters(device, narrow, route):
    source, model = linear(device).to(narrow), linear(device)
    saving, opt = ew.optim.AdamW(source.parameters(), eps=1e-3), ew.optim.AdamW(model.parameters())
    train(saving, range(2))
    if route == "plain":
        opt.load_state_dict(saving.state_dict())
    else:
        saved = get_optimizer_state_dict(source, saving, options=DISTRIBUTED[route])
        set_optimizer_state_dict(model, opt, saved, options=DISTRIBUTED[route])
    assert_identical(tensors_of(opt), {key: value.float() for key, value in tensors_of(saving).items()})


@pytest.mark.parametrize("modules", [(torch.optim, ew.optim), (ew.optim, torch.optim)], ids=["pytorch", "eachwise"])
def test_dampening_after_a_skipped_first_step(device, modules):
    params, options = parameters(device), {"lr": 0.1, "momentum": 0.9, "dampening": 0.5}
    wanted, opt = copies(params), ew.optim.SGD(params, skip_nonfinite=True, **options)
    give_gradients(params, 0, math.nan)
    opt.step()
    for module, seeds in zip(modules, ([0, 1], [2, 3]), strict=True):
        saved, opt = through_a_file(opt.state_dict()), module.SGD(params)
        opt.load_state_dict(saved)
        train(opt, seeds)
    train(torch.optim.SGD(wanted, **options), range(4))
    torch.testing.assert_close(params, wanted)
