"""8-bit state follows float32's within the code's error, in one pass, for every rule."""

import math

import pytest
import torch
import torch.utils.flop_counter

import eachwise as ew
from compacting import INT8, SHAPES, Signum, assert_moved_alike, by_the_manual, state_bytes
from eachwise import _binding
from harness import cloned, counting, needs_nvrtc
from optim_reference import FULLEST, NAMES, Twin, assert_identical, copies, fullest, give_gradients, parameters, train


@pytest.mark.parametrize("name", NAMES)
def test_every_class_follows_its_formula(name, device):
    params = parameters(device, shapes=SHAPES)
    start, features = cloned(params), {"max_grad_norm": 20.0, "ema_decay": 0.5}
    opt, twin = fullest(name, params, **INT8, **features), Twin(name, params, **features, **FULLEST[name])
    with counting() as counted:
        for seed in range(6):
            give_gradients(params, seed)
            twin.step()
            opt.step()
    assert counted.fallbacks == {}
    assert_moved_alike(params, twin.params, start, 0.15 if name == "Lion" else 0.04)
    assert_moved_alike(opt.ema_parameters(), twin.averages, start, 0.15 if name == "Lion" else 0.04)
    assert torch.int8 in {each.dtype for each in opt.state[params[0]].values()}


class OwnAdam(ew.optim.Optimizer):
    """With a reduction along rows, and a moment of each sign."""

    def __init__(self, params, **features):
        super().__init__(params, {"lr": 0.01}, **features)

    def initial_state(self, group):
        return {"mean": 0.0, "square": 1e-12}

    def rule(self, param, grad, state, group):
        grad = grad - grad.mean(-1, keepdim=True) / 2
        state["mean"].lerp_(grad, 0.1)
        state["square"] = state["square"].lerp(grad * grad, 0.01)
        param -= group["lr"] * state["mean"] / state["square"].sqrt()


def test_a_user_s_rule_gets_the_code_that_suits_each_block(device):
    params = parameters(device, shapes=[(64, 128), (50, 100)])
    start, others = cloned(params), copies(params)
    opt = OwnAdam(params, **INT8)
    train(opt, range(6))
    train(OwnAdam(others), range(6))
    assert_moved_alike(params, others, start, 0.04)
    assert (opt.state[params[0]]["mean:scales"] < 0).all()
    assert (opt.state[params[0]]["square:scales"] > 0).all()


@pytest.mark.parametrize("layout", ["dense", "channels_last", "transposed", "odd_offset"])
def test_the_codes_are_those_of_the_manual(layout, device):
    """Rounding at random gives one of the two codes around a value."""
    weight = torch.randn(41, 64, 2, 2, device=device)
    weight = {
        "dense": weight,
        "channels_last": weight.contiguous(memory_format=torch.channels_last),
        "transposed": weight.view(41, 256).T.contiguous().T,
        "odd_offset": torch.cat([weight.new_ones(1), weight.flatten()])[1:].view(41, 256),
    }[layout].requires_grad_()
    weight.grad = torch.randn_like(weight) * torch.randn_like(weight).mul(2).exp()
    opt, grad = ew.optim.Adam([weight], betas=(0.5, 0.75), **INT8), weight.grad.double().cpu().reshape(-1, 64)
    with counting() as counted:
        opt.step()
    assert counted.fallbacks == {}
    mean, square = (by_the_manual(opt.state[weight], name).view(-1, 64) for name in ("exp_avg", "exp_avg_sq"))
    largest = grad.abs().amax(1, keepdim=True) / 2
    torch.testing.assert_close(mean.abs().amax(1, keepdim=True), largest, rtol=1e-6, atol=0)
    found, wanted = (each.sign() * (each.abs() / largest) ** (1 / 3) * 127 for each in (mean, grad / 2))
    assert (found - wanted).abs().max() < 1.001
    assert abs((found - wanted).mean()) < 0.02
    ratio = (square / (grad**2 / 4))[grad**2 / 4 > largest**2 * 2.0**-30]
    assert ratio.min() >= 8 / 9
    assert ratio.max() <= 9 / 8
    assert abs(ratio.mean() - 1) < 0.002
    assert (square > 0).all()


@pytest.mark.parametrize("beta2", [0.95, 0.999])
def test_the_update_s_size_is_float32_s(beta2, device):
    """In three groups of rows: gradients of 1e-6; a neighbour 1,000 times as large; and ones that fall tenfold."""
    sizes = torch.ones(66, 64, device=device)
    sizes[:22], sizes[22:44, 0] = 1e-6, 1000
    params = [torch.zeros_like(sizes, requires_grad=True) for _ in range(2)]
    pair = ew.optim.Adam(params[:1], betas=(0.9, beta2), **INT8), torch.optim.Adam(params[1:], betas=(0.9, beta2))
    squares = torch.zeros(2, 66, 64, device=device)
    for step in range(700):
        sizes[44:, 0] = 1 if step < 100 else 0.1
        params[0].grad = params[1].grad = torch.randn_like(sizes) * sizes
        for opt, param, total in zip(pair, params, squares, strict=True):
            param.detach().zero_()
            opt.step()
            total += param.detach() ** 2 * (step >= 500)
    for part in (squares[:, :22], squares[:, 22:44, 1:], squares[:, 44:, :1]):
        assert 0.92 < (part[0].sum() / part[1].sum()).sqrt() < 1.08


@pytest.mark.parametrize("bad", [math.nan, math.inf, -math.inf, 1e30])
@pytest.mark.parametrize("kind", [ew.optim.AdamW, Signum])
def test_one_bad_element_leaves_its_block_alone(bad, kind, device):
    params = parameters(device, shapes=[(64, 64)])
    start, others = cloned(params), copies(params)
    opt, clean = kind(params, **INT8), kind(others)
    for seed in range(4):
        give_gradients(params, seed)
        give_gradients(others, seed)
        params[0].grad[0, 0] = bad if seed == 1 else 0
        opt.step()
        clean.step()
    assert params[0].flatten()[1:].isfinite().all()
    if not math.isfinite(bad):
        assert_moved_alike([params[0][0, 1:]], [others[0][0, 1:]], [start[0][0, 1:]], 0.25)


def test_a_moment_without_memory_follows_a_gradient_that_falls_far(device):
    """With betas of 0, a step moves by the rate, whatever the gradient's size."""
    param = torch.zeros(64, 64, device=device, requires_grad=True)
    opt = ew.optim.Adam([param], lr=0.25, betas=(0.0, 0.0), eps=0.0, **INT8)
    for size in (1.0, 1e-9):
        param.grad = torch.full_like(param, size)
        opt.step()
    torch.testing.assert_close(param.detach(), torch.full_like(param, -0.5))


def test_which_tensors_are_coded(device):
    blocks = {(64, 64): (64, 1), (4096,): (64,), (3, 40, 128): (3, 40, 2), (512, 8): (512, 1), (8, 1000): (8, 10)}
    blocks |= {(16, 32, 3, 3): (16, 4), (4099,): (1,), (63, 64): None, (4096, 4): None, (): None, (0, 9): None}
    params, kept = parameters(device, torch.bfloat16, blocks), parameters(device, torch.bfloat16, [(64, 64)])
    opt = ew.optim.Lion([{"params": params}, {"params": kept, "state_dtype": torch.float32}], **INT8)
    train(opt, range(2))
    for param, shape in zip(params + kept, [*blocks.values(), None], strict=True):
        state = opt.state[param]
        assert state["exp_avg"].dtype == torch.float32 if shape is None else state["exp_avg:scales"].shape == shape
        assert state["step"] == 2


@pytest.mark.parametrize(("options", "kept", "moved"), [({"master_bits": 24}, 3.125, 12.25), ({}, 2.125, 10.25)])
def test_bytes_kept_and_moved(options, kept, moved, device):
    params = parameters(device, torch.bfloat16, [(256, 64), (33, 512), (8192,)])
    opt = ew.optim.AdamW(params, stochastic_rounding=True, **INT8, **options)
    train(opt, range(1))
    elements = sum(map(torch.numel, params))
    assert state_bytes(opt) / elements == pytest.approx(kept, abs=0.001)
    ((*_, (update, _)),), _ = _binding.load().explain(opt.step)
    assert update[1] / elements == pytest.approx(moved, abs=0.001)


@pytest.mark.parametrize("name", ["AdamW", "Lamb"])
@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_a_step_takes_no_copy_of_a_tensor(name, layout, device):
    weight = torch.randn(256, 64, 2, 2, device=device).bfloat16().contiguous(memory_format=layout).requires_grad_()
    opt = getattr(ew.optim, name)([weight], master_bits=24, max_grad_norm=1.0, **INT8)
    train(opt, range(1))
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU], profile_memory=True) as profile:
        opt.step()
    sizes = [event.nbytes() for event in profile.profiler.kineto_results.events() if event.name() == "[memory]"]
    assert 0 < sum(size for size in sizes if size > 0) < weight.numel()


def test_pytorch_s_ops_give_the_same_step(device):
    """As under a mode. Its cube root differs in the last bits, and so does a code now and then."""
    params = parameters(device, torch.bfloat16, [(64, 64)])
    others, start = copies(params), cloned(params)
    pair = [ew.optim.AdamW(each, master_bits=32, **INT8) for each in (params, others)]
    train(pair[0], range(3))
    with counting() as counted, torch.utils.flop_counter.FlopCounterMode(display=False):
        train(pair[1], range(3))
    assert counted.fallbacks == {"mode": 3}
    assert_moved_alike(*(list(opt.master_parameters()) for opt in pair), start, 0.002)


def test_the_noise_follows_from_the_seed_and_the_position(device):
    def run(seed, split):
        torch.manual_seed(0)
        params = parameters(device, torch.bfloat16, [(5,), (64, 64), (7,), (64, 64)])
        groups = [{"params": params[:2]}, {"params": params[2:]}] if split else params
        opt = ew.optim.AdamW(groups, lr=0.01, rounding_seed=seed, stochastic_rounding=True, **INT8)
        train(opt, range(2))
        return [params[3].detach(), opt.state[params[3]]["exp_avg:codes"]]

    assert_identical(run(0, False), run(0, True))
    assert not any(map(torch.equal, run(0, False), run(1, False)))


def test_stochastic_rounding_is_unbiased_and_new_in_each_step(device):
    """Each step goes a quarter of the way to the next bfloat16 value, so the values passed are binomial."""
    steps, apart = 16, 2.0**-7
    param = torch.full((512, 64), 1.5, dtype=torch.bfloat16, device=device).requires_grad_()
    param.grad = torch.ones_like(param)
    means, spreads = [], []
    for seed in range(8):
        param.detach().fill_(1.5)
        opt = ew.optim.Lion([param], lr=apart / 4, weight_decay=0, stochastic_rounding=True, rounding_seed=seed, **INT8)
        for _ in range(steps):
            opt.step()
        passed = (1.5 - param.detach().double()) / apart
        means.append(passed.mean().item())
        spreads.append(passed.var().item())
    assert means == pytest.approx([steps / 4] * 8, abs=0.02)
    assert sum(spreads) / 8 == pytest.approx(steps * 3 / 16, rel=0.4)


def test_stochastic_rounding_keeps_every_bfloat16_value(device):
    values = torch.arange(-(2**15), 2**15, device=device).short().view(torch.bfloat16).view(-1, 64)
    param = values.clone().requires_grad_()
    param.grad = torch.ones_like(param)
    ew.optim.SGD([param], lr=0.0, momentum=0.9, stochastic_rounding=True, **INT8).step()
    torch.testing.assert_close(param.detach(), values, rtol=0, atol=0, equal_nan=True)


@needs_nvrtc
@pytest.mark.parametrize(("kind", "dtype", "arch"), [(ew.optim.AdamW, torch.bfloat16, 90), (Signum, torch.float32, 75)])
def test_dense_blocks_have_a_kernel_of_their_own(kind, dtype, arch):
    opt = kind(parameters("cpu", dtype, [(64, 64), (32, 128)]), master_bits=24, **INT8)
    train(opt, range(1))
    ((*_, ((_, _, (kernel,), source), _)),), _ = _binding.load().explain(opt.step)
    assert "block_team" in kernel
    assert _binding.load().compile(source, kernel, arch, False).startswith(b"\x7fELF")


@pytest.mark.parametrize("options", [{"master_bits": 24}, {"master_bits": 32}, {"stochastic_rounding": True}], ids=str)
def test_the_kernel_for_dense_blocks_agrees_with_the_general_one(options, gpu):
    """On so many blocks that a thread takes several. A parameter that is not aligned takes the general kernel."""
    rows, results = 1_700_003, []
    for offset in (0, 1):
        torch.manual_seed(0)
        param = torch.empty(rows * 64 + offset, dtype=torch.bfloat16, device=gpu)[offset:].view(rows, 64)
        param.copy_(torch.randn_like(param)).requires_grad_()
        opt = ew.optim.AdamW([param], lr=0.01, **INT8, **options)
        for _ in range(3):
            param.grad = torch.randn_like(param)
            opt.step()
        ((*_, ((_, _, (kernel,), _), _)),), _ = _binding.load().explain(opt.step)
        assert ("block_team" in kernel) == (offset == 0)
        results.append([param.detach(), *(opt.state[param][name + ":codes"] for name in ("exp_avg", "exp_avg_sq"))])
    # The two may contract other products, and so round the other way now and then.
    for dense, general in zip(*results, strict=True):
        differing = (dense != general).sum(1)
        assert (differing > 0).sum() < rows / 50
        assert (differing > 32).sum() < rows / 5000


def test_the_first_fsdp_is_refused():
    """Its checkpoints take each tensor of state for a shard of the flat parameter."""
    params = parameters("cpu", shapes=[(8192,)])
    start, params[0]._is_flat_param = cloned(params), True
    with pytest.raises(RuntimeError, match=r"state_dtype=torch\.int8 cannot be used with FullyShardedDataParallel"):
        train(ew.optim.AdamW(params, **INT8), [0])
    assert_identical(cloned(params), start)
