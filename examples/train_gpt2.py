"""Trains a small GPT-2 on text, once with stock PyTorch and once with eachwise, and plots loss and step time.

Needs transformers and matplotlib. The default text is Python's language reference, which comes with Python.
"""

import argparse
import json
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

import torch

import eachwise as ew

LEARNING_RATE, MAX_NORM, DECAY = 5e-4, 1.0, 0.99
MUON: dict[str, Any] = {"lr": LEARNING_RATE, "weight_decay": 0.01, "adjust_lr_fn": "match_rms_adamw"}

Step = Callable[[], object]


def is_hidden_matrix(name: str, parameter: torch.Tensor) -> bool:
    return parameter.dim() == 2 and ".h." in name


def stock(model: torch.nn.Module, muon: bool) -> tuple[list[torch.optim.Optimizer], Step]:
    matrices = [each for name, each in model.named_parameters() if muon and is_hidden_matrix(name, each)]
    others = [each for name, each in model.named_parameters() if not (muon and is_hidden_matrix(name, each))]
    optimizers: list[torch.optim.Optimizer] = [torch.optim.AdamW(others, lr=LEARNING_RATE, fused=True)]
    optimizers += [torch.optim.Muon(matrices, **MUON)] if muon else []
    values = [parameter.detach() for parameter in model.parameters()]
    averages = [value.clone() for value in values]

    def step() -> None:
        torch.nn.utils.clip_grad_norm_(model.parameters(), MAX_NORM)
        for optimizer in optimizers:
            optimizer.step()
        torch._foreach_lerp_(averages, values, 1 - DECAY)

    return optimizers, step


def eachwise(model: torch.nn.Module, muon: bool) -> tuple[list[torch.optim.Optimizer], Step]:
    features: dict[str, Any] = {"max_grad_norm": MAX_NORM, "ema_decay": DECAY}
    optimizer: torch.optim.Optimizer = ew.optim.AdamW(model.parameters(), lr=LEARNING_RATE, **features)
    if muon:
        named = list(model.named_parameters())
        groups = [
            {"params": [each for each in named if is_hidden_matrix(*each) == use_muon], "use_muon": use_muon}
            for use_muon in (True, False)
        ]
        optimizer = ew.optim.Muon(groups, **MUON, adamw_betas=(0.9, 0.999), **features)
    return [optimizer], lambda: optimizer.step()  # a scheduler replaces that method


def clock(device: torch.device) -> float:
    if device.type == "cuda":
        torch.cuda.synchronize()
    return time.perf_counter() * 1e3


def train(text: torch.Tensor, steps: int, muon: bool, prepare: Callable[..., Any]) -> dict[str, Any]:
    from transformers import GPT2Config, GPT2LMHeadModel

    torch.manual_seed(0)
    layers, width, length, sequences = (6, 384, 256, 16) if text.is_cuda else (2, 64, 64, 8)
    sizes = {"vocab_size": 256, "n_positions": length, "n_embd": width, "n_layer": layers, "n_head": width // 32}
    unused = {"resid_pdrop": 0.0, "embd_pdrop": 0.0, "attn_pdrop": 0.0, "bos_token_id": None, "eos_token_id": None}
    model = GPT2LMHeadModel(GPT2Config(**sizes, **unused)).to(text.device)
    optimizers, step = prepare(model, muon)
    schedules = [torch.optim.lr_scheduler.LinearLR(each, 0.05, total_iters=steps // 4) for each in optimizers]
    windows = text.unfold(0, length + 1, 1)

    curves: dict[str, list[float]] = {"loss": [], "step_ms": [], "optimizer_ms": []}
    for _ in range(steps):
        tokens = windows[torch.randint(len(windows), (sequences,))]
        started = clock(text.device)
        model.zero_grad()
        with torch.autocast(text.device.type, torch.bfloat16, enabled=text.is_cuda):
            logits = model(tokens[:, :-1], use_cache=False).logits
            loss = torch.nn.functional.cross_entropy(logits.flatten(0, 1), tokens[:, 1:].flatten())
        loss.backward()
        has_gradients = clock(text.device)
        step()
        finished = clock(text.device)
        for schedule in schedules:
            schedule.step()
        for curve, value in zip(
            curves.values(), (loss.item(), finished - started, finished - has_gradients), strict=True
        ):
            curve.append(value)
    return curves


def plot(results: dict[str, Any], path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(11, 3.2), layout="constrained")
    figure.suptitle(f"A small GPT-2 on {results['device']}, torch {results['torch']}")
    titles = {"loss": "loss, nats a byte", "step_ms": "whole step, ms", "optimizer_ms": "clip, update and EMA, ms"}
    for axes, (curve, title) in zip(figure.subplots(1, 3), titles.items(), strict=True):
        for (name, run), style in zip(results["runs"].items(), ("-", "--"), strict=True):
            axes.plot(run[curve], style, label=name, linewidth=1)
        typical = max(statistics.median(run[curve]) for run in results["runs"].values())
        axes.set(title=title, xlabel="step", ylim=(0, None if curve == "loss" else 1.6 * typical))
        axes.legend()
    figure.savefig(path, dpi=110)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--text", type=Path, help="a file to train on")
    parser.add_argument("--steps", type=int, default=200)
    parser.add_argument("--muon", action="store_true", help="for the hidden matrices, in place of AdamW")
    parser.add_argument("--curves", type=Path, help="a JSON file for the curves")
    parser.add_argument("--plot", type=Path, default=Path("training.png"))
    parser.add_argument("--only-plot", action="store_true", help="from --curves, without training")
    options = parser.parse_args()
    if options.only_plot:
        if options.curves is None:
            parser.error("--only-plot needs --curves")
        plot(json.loads(options.curves.read_text()), options.plot)
        return

    data = options.text.read_bytes() if options.text else "\n".join(topics.values()).encode()
    if len(data) <= 256 or options.steps < 1:
        parser.error("--text needs more than 256 bytes, and --steps must be at least 1")
    text = torch.tensor(list(data), device="cuda" if torch.cuda.is_available() else "cpu")
    ways = {"PyTorch": stock, "eachwise": eachwise}
    runs = {name: train(text, options.steps, options.muon, prepare) for name, prepare in ways.items()}
    for name, run in runs.items():
        step, optimizer = (statistics.median(run[curve]) for curve in ("step_ms", "optimizer_ms"))
        print(f"{name}: loss {run['loss'][-1]:.3f}; a step takes {step:.2f} ms, the optimizer {optimizer:.2f} ms of it")
    device = torch.cuda.get_device_name() if text.is_cuda else "the CPU"
    results = {"device": device, "torch": torch.__version__, "runs": runs}
    if options.curves:
        options.curves.write_text(json.dumps(results))
    plot(results, options.plot)


if __name__ == "__main__":
    main()
