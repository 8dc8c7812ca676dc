"""Broadcasts, views and reductions along dimensions, beside eager PyTorch, torch.compile and Liger."""

import functools
import importlib
import importlib.util
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.utils._pytree import tree_leaves

from .._fuse import fuse
from .case import Case, Inputs, Run
from .workloads import ROW_WIDTHS, Workload

Item = tuple[Tensor, ...]
_LIGER_WIDEST = 65_536


def bias_gelu(x: Tensor, bias: Tensor) -> Tensor:
    return F.gelu(x + bias)


def swiglu(x: Tensor) -> Tensor:
    gate, up = x.chunk(2, dim=-1)
    return F.silu(gate) * up


def channel_scale(x: Tensor, scale: Tensor) -> Tensor:
    return x * scale.view(1, -1, 1, 1)


def rms_norm(x: Tensor, weight: Tensor) -> Tensor:
    wide = x.float()
    return (wide * torch.rsqrt(wide.pow(2).mean(-1, keepdim=True) + 1e-6)).to(x.dtype) * weight


def modulated_layer_norm(x: Tensor, scale: Tensor, shift: Tensor) -> Tensor:
    return F.layer_norm(x, x.shape[-1:]) * (1 + scale) + shift


def softmax(x: Tensor) -> Tensor:
    return x.softmax(-1)


def rope(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    first, second = x.chunk(2, dim=-1)
    return x * cos + torch.cat((-second, first), dim=-1) * sin


def transposed(x: Tensor, y: Tensor) -> Tensor:
    return x + y.t()


def int8_rows(x: Tensor) -> Item:
    rows = x.view(x.shape[0] if x.ndim > 1 else 1, -1).float()
    scale = rows.abs().amax(1, keepdim=True) / 127
    return (rows / scale).round().to(torch.int8), scale


def fp8_blocks(x: Tensor) -> Item:
    blocks = x.view(-1, 128).float()
    scale = blocks.abs().amax(1, keepdim=True) / 448
    return (blocks / scale).to(torch.float8_e4m3fn), scale


def adaptive_clipping(p: Tensor, g: Tensor) -> None:
    dims = tuple(range(1, p.ndim)) or 0
    limit = 0.5 * p.norm(2, dims, True).clamp_min(1e-3)
    g.mul_((limit / g.norm(2, dims, True).clamp_min(1e-6)).clamp_max(1))


def row_means(x: Tensor) -> Tensor:
    return x.flatten(1).square().mean(1)


def column_means(x: Tensor) -> Tensor:
    return x.flatten(1).square().mean(0)


def both_means(x: Tensor) -> Item:
    return row_means(x), column_means(x)


def _like(x: Tensor, *shape: int) -> Tensor:
    return x.new_empty(shape).uniform_(0.25, 1)


def _with_vector(x: Tensor) -> Item:
    return x, _like(x, x.shape[-1])


def _modulated(x: Tensor) -> Item:
    return x.view(16, -1, x.shape[-1]), *(_like(x, 16, 1, x.shape[-1]) for _ in range(2))


def _heads(x: Tensor) -> Item:
    """Four sequences, as attention lays them out."""
    heads = x.view(4, len(x) // 4, -1, 128).transpose(1, 2)
    return heads, *(_like(x, *heads.shape[2:]) for _ in range(2))


def _matrix(x: Tensor) -> Item:
    return (x,) if x.ndim > 1 else ()


def _liger(module: str, name: str) -> Any:
    return getattr(importlib.import_module(f"liger_kernel.ops.{module}"), name).apply


def _liger_rope(x: Tensor, cos: Tensor, sin: Tensor) -> Run:
    halves = [half.transpose(1, 2).contiguous().transpose(1, 2) for half in x.chunk(2, 1)]
    return lambda: _liger("rope", "LigerRopeFunction")(*halves, cos[None], sin[None])


def _liger_swiglu(x: Tensor) -> Run:
    """It takes two dense tensors."""
    return functools.partial(_liger("swiglu", "LigerSiLUMulFunction"), *map(Tensor.contiguous, x.chunk(2, -1)))


_LIGER: dict[Callable[..., Any], Callable[..., Run]] = {
    rms_norm: lambda *args: functools.partial(_liger("rms_norm", "LigerRMSNormFunction"), *args, 1e-6),
    softmax: lambda x: functools.partial(_liger("softmax", "LigerSoftmaxFunction"), x),
    rope: _liger_rope,
    swiglu: _liger_swiglu,
}


def _assert_near(actual: Tensor, expected: Tensor) -> None:
    """PyTorch rounds after each op, so a few roundings apart. A quantized value may be the next code."""
    rtol = 0 if actual.dtype == torch.int8 else torch.finfo(actual.dtype).eps * (4 if actual.itemsize > 1 else 1) + 1e-5
    for ours, theirs in zip(actual.flatten().split(2**26), expected.flatten().split(2**26), strict=True):
        least = 1 if actual.dtype == torch.int8 else rtol * theirs.float().abs().max().item() / 2
        torch.testing.assert_close(ours.float(), theirs.float(), rtol=rtol, atol=least)


def _case(plain: Callable[..., Any], workloads: str, item_of: Callable[[Tensor], Item] = lambda x: (x,)) -> Case:
    """`item_of` makes the arguments from one of the workload's tensors, or none to leave it out."""
    fused = fuse(plain)

    @functools.cache
    def compiled(*_: object) -> Callable[..., Any]:
        torch.compiler.reset()
        return torch.compile(each_item, dynamic=False)

    def each_item(items: list[Item]) -> list[Any]:
        return [plain(*item) for item in items]

    def inputs(workload: Workload) -> Inputs:
        items = list(filter(None, map(item_of, workload.tensors())))
        args = items[0] if len(items) == 1 else list(map(list, zip(*items, strict=True)))

        def outputs(item: Item) -> Item:
            results = plain(*item)
            return item[-1:] if results is None else tuple(tree_leaves(results))

        def check() -> None:
            expected = [outputs(tuple(map(Tensor.clone, item))) for item in items]
            results = fused(*args)
            found = tree_leaves(args[-1] if results is None else results)
            for actual, value in zip(found, tree_leaves(list(zip(*expected, strict=True))), strict=True):
                _assert_near(actual, value)

        peers: dict[str, Run] = {
            "torch": lambda: each_item(items),
            "compile": lambda: compiled(workload.name, workload.dtype)(items),
        }
        has_liger = workload.device.type == "cuda" and importlib.util.find_spec("liger_kernel")
        if has_liger and plain in _LIGER and items[0][0].shape[-1] <= _LIGER_WIDEST:
            peers["liger"] = _LIGER[plain](*items[0])
        moved = sum(each.nbytes for item in items for each in (*item, *outputs(item)))
        return Inputs(lambda: fused(*args), peers, check, moved)

    return Case(inputs, slow_peers=["compile"], workloads=workloads.split())


def _with_backward(plain: Callable[..., Any], workloads: str, item_of: Callable[[Tensor], Item]) -> Case:
    """The backward pass reads the cotangent and writes the gradients. It reads the inputs too, unless it is linear."""
    fused = fuse(plain, pure=True)

    @functools.cache
    def compiled(*_: object) -> Callable[..., Any]:
        torch.compiler.reset()
        return torch.compile(plain, dynamic=False)

    def inputs(workload: Workload) -> Inputs:
        item = item_of(workload.tensors()[0])
        count = 1 if plain is rope else len(item)  # of the tensors that need gradients
        with torch.no_grad():
            cotangent = fused(*item).uniform_(-1, 1)

        def both_passes(function: Callable[..., Any]) -> Item:
            leaves = [each.detach().requires_grad_() for each in item[:count]]
            return torch.autograd.grad(function(*leaves, *item[count:]), leaves, cotangent)

        def check() -> None:
            for actual, value in zip(both_passes(fused), both_passes(plain), strict=True):
                error, size = (torch.linalg.vector_norm(each, dtype=torch.float32) for each in (actual - value, value))
                if not error <= max(4 * torch.finfo(value.dtype).eps, 1e-5) * size:
                    raise AssertionError(f"{plain.__name__}: a gradient is off by {error / size:.2g} of its norm")

        peers: dict[str, Run] = {
            "torch": lambda: both_passes(plain),
            "compile": lambda: both_passes(compiled(workload.name, workload.dtype)),
        }
        moved = 2 * cotangent.nbytes + (2 if plain is rope else 3) * sum(each.nbytes for each in item)
        return Inputs(lambda: both_passes(fused), peers, check, moved)

    return Case(inputs, slow_peers=["compile"], workloads=workloads.split())


def _small_call(workload: Workload) -> Inputs:
    """Two ops, on so few elements that only the host's time counts."""
    (x,), fused = workload.tensors()[:1], fuse(bias_gelu, pure=True)
    bias = _like(x, *x.shape)
    workload.lists_made += 10**6  # it may stay in the cache
    peers: dict[str, Run] = {"torch": lambda: bias_gelu(x, bias)}
    return Inputs(lambda: fused(x, bias), peers, lambda: _assert_near(fused(x, bias), bias_gelu(x, bias)), 3 * x.nbytes)


_ROWS, _MODELS = " ".join(f"rows_{width}" for width in ROW_WIDTHS), "resnet50 gpt2"

DIFFERENTIABLE: dict[str, tuple[Callable[..., Any], Callable[[Tensor], Item]]] = {
    "bias_gelu": (bias_gelu, _with_vector),
    "swiglu": (swiglu, lambda x: (x,)),
    "channel_scale": (channel_scale, lambda x: (x, _like(x, x.shape[1]))),
    "channel_scale_last": (
        channel_scale,
        lambda x: (x.contiguous(memory_format=torch.channels_last), _like(x, x.shape[1])),
    ),
    "rms_norm": (rms_norm, _with_vector),
    "modulated_layer_norm": (modulated_layer_norm, _modulated),
    "softmax": (softmax, lambda x: (x,)),
    "rope": (rope, _heads),
}
_WORKLOADS = ["rows_4096", "rows_16384", "images", "images", _ROWS, _ROWS, _ROWS, "rows_4096"]

CASES = {
    **{
        name + suffix: make(plain, workloads, item_of)
        for suffix, make in (("", _case), (".backward", _with_backward))
        for (name, (plain, item_of)), workloads in zip(DIFFERENTIABLE.items(), _WORKLOADS, strict=True)
    },
    "small_call": Case(_small_call, workloads=["one_small"], can_be_captured=False, is_interleaved=True),
    "transposed": _case(transposed, "rows_4096", lambda x: (x, _like(x, *x.shape[::-1]))),
    "int8_rows": _case(int8_rows, _MODELS),
    "fp8_blocks": _case(fp8_blocks, _MODELS, lambda x: () if x.numel() % 128 else (x,)),
    "adaptive_clipping": _case(adaptive_clipping, _MODELS, lambda x: (x, _like(x, *x.shape))),
    "row_means": _case(row_means, _MODELS, _matrix),
    "column_means": _case(column_means, _MODELS, _matrix),
    "both_means": _case(both_means, _MODELS, _matrix),
}
