"""The README's table and plots: a few jobs that show the range, the worst ones included."""

from collections.abc import Callable
from pathlib import Path

from layout import TIMES, by_card, factor, span
from measurements import OURS, Card, CppRow, NotMeasured, PythonRow

_COLOURS = {OURS: "#1769aa", "torch": "#b4b9bf", "loss": "#c62828"}

_SHORT = {"one_small": ", one small tensor"}


def _row(*patterns: str) -> Callable[[Card], PythonRow]:
    return lambda card: card.python_row(*patterns)


def _worst(suite: str, speed_up: Callable[[PythonRow], float]) -> Callable[[Card], PythonRow]:
    return lambda card: min(card.python_rows(suite), key=speed_up, default=None) or card.python_row(suite)


_JOBS = {
    "torch.optim.AdamW, unchanged, ResNet-50": _row("optimizers", "AdamW.2", "resnet50"),
    "add_, GPT-2's parameters": _row("lists", "add_", "gpt2", "bfloat16"),
    "add_, ResNet-50's": _row("lists", "add_", "resnet50", "bfloat16"),
    "add_, 448 LoRA matrices": _row("lists", "add_", "lora448", "bfloat16"),
    "add_, MobileNet's": _row("lists", "add_", "mobilenet_v3_large", "bfloat16"),
    "add_, 10,000 tiny tensors": _row("lists", "add_", "tiny10k", "bfloat16"),
    "norms, ResNet-50": _row("lists", "norm", "resnet50", "bfloat16"),
    "norms, 10,000 tiny tensors": _row("lists", "norm", "tiny10k", "bfloat16"),
    "clip_grad_norm_, ResNet-50": _row("lists", "clip_grad_norm_", "resnet50", "bfloat16"),
    "clip, AdamW and EMA, ResNet-50": _row("step", "*", "resnet50"),
    "clip, AdamW and EMA, GPT-2": _row("step", "*", "gpt2"),
    "a whole training step, GPT-2": _row("training", "full"),
    "Lion in ew.fuse, ResNet-50": _row("fuse", "lion", "resnet50", "bfloat16"),
    "sum of one large tensor": _row("reductions", "sum", "one_large", "bfloat16"),
    "enable(), worst on GPU: {}{}": _worst("overloads", PythonRow.gpu_speed_up),
    "enable(), worst eager: {}{}": _worst("overloads", PythonRow.speed_up),
}


_OPTIMIZERS = {
    "SGD with momentum": "SGD.2",
    "AdamW, fused=True": "AdamW.fused.2",
    "AdamW": "AdamW.2",
    "NAdam": "NAdam.2",
    "timm's Adan": "timm.Adan.2",
    "Schedule-Free AdamW": "schedulefree.AdamW.2",
}


def summary(cards: list[Card]) -> str:
    def python(value: Callable[[PythonRow], float], *patterns: str) -> Callable[[Card], str]:
        return lambda card: span(map(value, card.python_rows(*patterns)), factor)

    def cpp(*patterns: str) -> Callable[[Card], str]:
        return lambda card: span((CppRow.over_cub(row) for row in card.cpp_rows(*patterns) if row.cubs), factor)

    transforms = "[!r]*"
    rows = {
        "`torch.optim`, unchanged | its plain step": python(PythonRow.speed_up, "optimizers", "[A-Z]*"),
        "optimizers of timm and others, unchanged | their plain steps": python(
            PythonRow.speed_up, "optimizers", "[a-z]*"
        ),
        "`ew.foreach.add_`, eager | `torch._foreach_add_`": python(PythonRow.speed_up, "lists", "add_"),
        "`ew.clip_grad_norm_`, eager | PyTorch's": python(PythonRow.speed_up, "lists", "clip_grad_norm_"),
        "`ew.optim.AdamW`, clipping and EMA | fused AdamW and list ops": python(PythonRow.speed_up, "step"),
        "a whole training step with it | the same": python(PythonRow.speed_up, "training"),
        "every list op under `enable()`, GPU time | stock": python(PythonRow.gpu_speed_up, "overloads"),
        "`ew::transform`, 2^16 elements | CUB": cpp(transforms, "2^16"),
        "`ew::transform`, 2^20 and more | CUB": cpp(transforms, "2^2? 2^3?"),
    }
    return by_card(cards, "job | beside", rows, {"speed-up, least to most": lambda card, show: show(card)})


def _measured(card: Card) -> dict[str, PythonRow]:
    rows = {}
    for job, find in _JOBS.items():
        try:
            rows[job] = find(card)
        except NotMeasured:
            continue
    return rows


def plot_optimizers(cards: list[Card], path: Path) -> None:
    """Of the first card that has them all."""
    from matplotlib.figure import Figure

    for card in cards:
        rows = [row for op in _OPTIMIZERS.values() for row in card.python_rows("optimizers", op, "resnet50")]
        if len(rows) == len(_OPTIMIZERS):
            break
    else:
        return
    figure = Figure(figsize=(8, 3.4), layout="constrained")
    axes = figure.subplots()
    for offset, who, label in ((-0.2, "torch", "as it is"), (0.2, OURS, "with eachwise")):
        times = [row.eager[who] / 1000 for row in rows]
        bars = axes.barh([y + offset for y in range(len(rows))], times, 0.4, color=_COLOURS[who], label=label)
        gains = [f", {factor(row.speed_up())} as fast" if who == OURS else "" for row in rows]
        axes.bar_label(
            bars, [f"{time:.2f} ms{gain}" for time, gain in zip(times, gains, strict=True)], padding=3, fontsize=9
        )
    axes.set_yticks(range(len(rows)), list(_OPTIMIZERS))
    axes.set(xticks=[], ylim=(len(rows) - 0.5, -0.5), xmargin=0.12)
    axes.set_title(f"One optimizer step for ResNet-50, on an {card.name}", fontweight="bold")
    axes.legend(loc="upper right", frameon=False)
    axes.tick_params(left=False)
    axes.spines[:].set_visible(False)
    figure.savefig(path, dpi=110, metadata={"Software": None})


def plot(cards: list[Card], path: Path) -> None:
    """Of the first card that has the most jobs."""
    from matplotlib.figure import Figure

    card = max(cards, key=lambda each: len(_measured(each)))
    rows = _measured(card)
    if not rows:
        return
    figure = Figure(figsize=(11, 1.3 + 0.36 * len(rows)), layout="constrained")
    shares, gpu, eager = figure.subplots(1, 3, sharey=True, width_ratios=[1.25, 1, 1])
    figure.suptitle(f"eachwise beside torch {card.machine['torch']} on an {card.name}", fontweight="bold")

    for offset, contestant, label in ((-0.2, OURS, OURS), (0.2, "torch", "PyTorch")):
        values = {y: row.share(contestant) for y, row in enumerate(rows.values()) if contestant in row.gpu}
        bars = shares.barh([y + offset for y in values], values.values(), 0.4, color=_COLOURS[contestant], label=label)
        shares.bar_label(bars, fmt="%.2f", padding=2, fontsize=7)
    shares.set(
        title="Share of memory speed, GPU time", xlim=(0, 1.15), xticks=[0, 0.5, 1], ylim=(len(rows) - 0.4, -0.6)
    )
    shares.set_yticks(
        range(len(rows)),
        [job.format(row.op.removeprefix("_foreach_"), _SHORT.get(row.workload, "")) for job, row in rows.items()],
    )
    for y in (y for y, row in enumerate(rows.values()) if not row.gpu):
        shares.text(0.01, y, "eager only", va="center", fontsize=8, color="grey")
    shares.legend(loc="lower right", frameon=False)

    in_graph = {y: row.gpu_speed_up() for y, row in enumerate(rows.values()) if {OURS, "torch"} <= set(row.gpu)}
    in_loop = dict(enumerate(row.speed_up() for row in rows.values()))
    everything = [1, *in_graph.values(), *in_loop.values()]
    for axes, title, values in ((gpu, "Speed-up, GPU time", in_graph), (eager, "Speed-up, host included", in_loop)):
        for y, value in values.items():
            colour = _COLOURS[OURS if value >= 1 else "loss"]
            axes.barh(y, value - 1, 0.55, left=1, color=colour)
            axes.text(max(value, 1) * 1.06, y, factor(value), va="center", fontsize=8, color=colour)
        axes.set(title=title, xscale="log", xlim=(min(everything) / 1.2, max(everything) * 2.2))
        ticks = [tick for tick in (0.5, 1, 2, 4, 8, 16, 32) if min(everything) / 1.2 <= tick <= max(everything) * 2]
        axes.set_xticks(ticks, [f"{tick}{TIMES}" for tick in ticks])
        axes.minorticks_off()
        axes.axvline(1, color="black", linewidth=0.7)
    for axes in (shares, gpu, eager):
        axes.title.set_fontsize(10)
        axes.tick_params(left=False, labelsize=9)
        axes.spines[["top", "right", "left"]].set_visible(False)
    figure.savefig(path, dpi=110, metadata={"Software": None})
