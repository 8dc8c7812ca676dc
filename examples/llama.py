"""Fuses the norm, the rotary embedding and the gate of a Hugging Face Llama, and times training beside eager PyTorch.

Needs transformers. The model is built from its config, and trains on random tokens.
"""

import argparse
import contextlib
import json
import statistics
import time
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

import torch
import torch.nn.functional as F
from torch import Tensor
from transformers import LlamaConfig, LlamaForCausalLM
from transformers.models.llama import modeling_llama

import eachwise as ew


@ew.fuse(pure=True)
def rms_norm(x: Tensor, weight: Tensor, eps: float) -> Tensor:
    wide = x.float()
    return weight * (wide * torch.rsqrt(wide.pow(2).mean(-1, keepdim=True) + eps)).to(x.dtype)


@ew.fuse(pure=True)
def rotate(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    first, second = x.chunk(2, dim=-1)
    return x * cos.unsqueeze(1) + torch.cat((-second, first), dim=-1) * sin.unsqueeze(1)


@ew.fuse(pure=True)
def gate(x: Tensor, up: Tensor) -> Tensor:
    return F.silu(x) * up


@contextlib.contextmanager
def fused_llama() -> Iterator[None]:
    def norm(self: Any, x: Tensor) -> Any:
        return rms_norm(x, self.weight, self.variance_epsilon)

    def mlp(self: Any, x: Tensor) -> Any:
        return self.down_proj(gate(self.gate_proj(x), self.up_proj(x)))

    def rotary(q: Tensor, k: Tensor, cos: Tensor, sin: Tensor) -> tuple[Tensor, Tensor]:
        return rotate(q, cos, sin), rotate(k, cos, sin)

    with (
        mock.patch.object(modeling_llama.LlamaRMSNorm, "forward", norm),
        mock.patch.object(modeling_llama.LlamaMLP, "forward", mlp),
        mock.patch.object(modeling_llama, "apply_rotary_pos_emb", rotary),
    ):
        yield


def train(device: str, is_small: bool, steps: int, prepare: Callable[[Any], object] = id) -> dict[str, Any]:
    torch.manual_seed(0)
    layers, width, sequences, length = (2, 128, 2, 32) if is_small else (8, 2048, 8, 2048)
    sizes: dict[str, Any] = {"hidden_size": width, "intermediate_size": width * 4, "num_hidden_layers": layers}
    sizes |= {"vocab_size": 1024, "num_attention_heads": width // 64, "num_key_value_heads": width // 128}
    with torch.device(device):
        model: Any = LlamaForCausalLM(LlamaConfig(**sizes))
        tokens = torch.randint(1024, (sequences, length))
    prepare(model.to(torch.bfloat16 if device == "cuda" else torch.float32))
    optimizer, losses, seconds = torch.optim.AdamW(model.parameters(), 1e-4, fused=True), [], []
    if device == "cuda":
        torch.cuda.reset_peak_memory_stats()
    for _ in range(steps):
        started = time.perf_counter()
        loss = model(tokens, labels=tokens, use_cache=False).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        losses.append(loss.item())
        seconds.append(time.perf_counter() - started)
    peak = torch.cuda.max_memory_allocated() / 2**30 if device == "cuda" else None
    return {"first_step_s": seconds[0], "step_ms": statistics.median(seconds) * 1e3, "peak_gib": peak, "losses": losses}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=10)
    parser.add_argument("--small", action="store_true", help="a tiny model, without torch.compile; as without a GPU")
    options = parser.parse_args()
    device = "cuda" if torch.cuda.is_available() else "cpu"
    run = (device, options.small or device == "cpu", max(options.steps, 1))

    report = {"eager": train(*run)}
    with fused_llama():
        report["eachwise"] = train(*run)
    if not run[1]:
        report["torch.compile"] = train(*run, lambda model: [layer.compile() for layer in model.model.layers])
    for name, each in report.items():
        memory = f", {each['peak_gib']:.2f} GiB at most" if each["peak_gib"] else ""
        print(f"{name}: {each['step_ms']:.1f} ms a step{memory}; the first takes {each['first_step_s']:.1f} s")
    print(json.dumps(report | {name: ew.stats()[name] for name in ("calls", "fallbacks")}))


if __name__ == "__main__":
    main()
