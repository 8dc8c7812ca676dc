"""Trains a language model over bytes with each way of saving memory, beside float32 AdamW, and plots the losses.

The model learns the source of Python's standard library from scratch. Float32's result is then fine-tuned on Python's
language reference. Each loss is measured on text that was held out.
"""

import argparse
import copy
import json
import math
import sysconfig
from collections.abc import Callable
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

import eachwise as ew

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")
CONTEXT, POINTS = 128, 20

BASELINE = "float32, torch.optim"
WAYS: dict[str, dict[str, Any]] = {
    BASELINE: {},
    "int8, master_bits=24": {"state_dtype": torch.int8, "master_bits": 24},
    "int8, stochastic_rounding": {"state_dtype": torch.int8, "stochastic_rounding": True},
    "stochastic_rounding": {"stochastic_rounding": True},
    "plain bfloat16": {},
}
RATES: dict[str, Callable[[float], float]] = {
    "from scratch": lambda done: 1e-3 * min(20 * done, 0.55 + 0.45 * math.cos(math.pi * done)),
    "fine-tuned at 2e-5": lambda _: 2e-5,
}


class Layer(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.project = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width))
        self.join = nn.Linear(width, width)
        self.mix = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
        )

    def forward(self, x: Tensor) -> Tensor:
        query, key, value = self.project(x).unflatten(-1, (3, -1, 64)).permute(2, 0, 3, 1, 4)
        x = x + self.join(F.scaled_dot_product_attention(query, key, value, is_causal=True).transpose(1, 2).flatten(2))
        mixed: Tensor = x + self.mix(x)
        return mixed


class Model(nn.Module):
    def __init__(self, width: int, depth: int) -> None:
        super().__init__()
        self.tokens, self.places = (nn.Parameter(0.02 * torch.randn(count, width)) for count in (256, CONTEXT))
        self.layers = nn.Sequential(*(Layer(width) for _ in range(depth)), nn.LayerNorm(width), nn.Linear(width, 256))

    def forward(self, text: Tensor) -> Tensor:
        with torch.autocast(DEVICE.type, torch.bfloat16, cache_enabled=False):
            scores = self.layers(F.embedding(text[:, :-1], self.tokens) + self.places)
        return F.cross_entropy(scores.float().flatten(0, 1), text[:, 1:].flatten())


def passages(text: bytes) -> tuple[Tensor, Tensor]:
    """To train on, and to hold out."""
    rows = torch.frombuffer(bytearray(text), dtype=torch.uint8).unfold(0, CONTEXT + 1, CONTEXT + 1).long()
    rows = rows[torch.randperm(len(rows), generator=torch.Generator().manual_seed(0))].to(DEVICE)
    return rows[256:], rows[:256]


def replayed(step: Callable[[], None]) -> Callable[[], None]:
    """On a GPU. The model is so small that Python would take most of the time."""
    if DEVICE.type != "cuda":
        return step
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        step()
    return graph.replay


def train(
    start: Model, way: str, text: bytes, rate: Callable[[float], float], steps: int, size: int
) -> tuple[Model, list[float]]:
    model, lr = copy.deepcopy(start), torch.zeros((), device=DEVICE)
    optimizer: torch.optim.Optimizer
    if way == BASELINE:
        optimizer = torch.optim.AdamW(model.parameters(), lr=lr, fused=True, capturable=DEVICE.type == "cuda")
    else:
        optimizer = ew.optim.AdamW(model.bfloat16().parameters(), lr=lr, max_grad_norm=1.0, **WAYS[way])
        optimizer.load_master_parameters(start.parameters())
    known, held_out = passages(text)
    order = torch.randint(len(known), (steps, size), generator=torch.Generator().manual_seed(1)).to(DEVICE)
    batch, losses = known[:size].clone(), []

    def first_step() -> None:
        optimizer.zero_grad()
        model(batch).backward()
        if way == BASELINE:
            nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()

    step = first_step
    for done, rows in enumerate(order, 1):
        batch.copy_(known[rows])
        lr.fill_(rate(done / steps))
        step()
        if done == 1:
            step = replayed(first_step)
        if done % max(steps // POINTS, 1) == 0:
            with torch.no_grad():
                losses.append(model(held_out).item())
    model.zero_grad()
    return model, losses


def measure(path: Path, steps: int, batch: int, width: int, depth: int) -> None:
    source = b"".join(each.read_bytes() for each in sorted(Path(sysconfig.get_path("stdlib")).glob("*.py")))
    torch.manual_seed(0)
    start = Model(width, depth).to(DEVICE)
    name = torch.cuda.get_device_name() if DEVICE.type == "cuda" else "CPU"
    found: dict[str, Any] = {"device": name, "parameters": sum(map(torch.numel, start.parameters())), "steps": steps}
    for (task, rate), text in zip(RATES.items(), (source, "".join(topics.values()).encode()), strict=True):
        models, found[task] = {}, {}
        for way in WAYS:
            models[way], losses = train(start, way, text, rate, steps, batch)
            found[task][way] = [round(each, 5) for each in losses]
            print(f"{task:20}{way:28}{losses[-1]:.4f} {losses[-1] / found[task][BASELINE][-1] - 1:+.2%}", flush=True)
            path.write_text(json.dumps(found) + "\n")
        start = models[BASELINE]


def plot(path: Path, picture: Path) -> None:
    import matplotlib.figure

    found, figure = json.loads(path.read_text()), matplotlib.figure.Figure(figsize=(10, 3.6), layout="constrained")
    for task, axes in zip(RATES, figure.subplots(1, 2), strict=True):
        for way, losses in found[task].items():
            steps = [found["steps"] * (point + 1) // len(losses) for point in range(len(losses))]
            axes.plot(steps, losses, label=way, **({"color": "black", "linewidth": 3} if way == BASELINE else {}))
        axes.set(title=task.capitalize(), xlabel="step", ylabel="held-out loss")
    figure.axes[0].legend()
    figure.savefig(picture, dpi=110)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("losses", type=Path, help="a JSON file; the runs are made if it does not exist")
    parser.add_argument("--plot", type=Path, help="a picture to write; needs matplotlib")
    for option, default in {"steps": 2000, "batch": 32, "width": 256, "depth": 4}.items():
        parser.add_argument(f"--{option}", type=int, default=default)
    given = parser.parse_args()
    if not given.losses.exists():
        measure(given.losses, given.steps, given.batch, given.width, given.depth)
    if given.plot:
        plot(given.losses, given.plot)
