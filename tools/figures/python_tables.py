"""The tables of docs/performance.md."""

import statistics
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping

from layout import ABSENT, SLOWER, amount, by_card, factor, ratio, span, table
from measurements import OURS, Card, NotMeasured, PythonRow

Columns = Mapping[str, Callable[[PythonRow], str]]

SHORT_DTYPES = {"bfloat16": "bf16", "float16": "fp16", "float32": "fp32"}


def _of_rows(cards: list[Card], labels: str, columns: Columns, *patterns: str) -> str:
    """A line for each row that matches the patterns, named by those of its fields that `labels` lists."""

    def name(row: PythonRow) -> str:
        shown = {"op": f"`{row.op}`", "workload": f"`{row.workload}`", "dtype": SHORT_DTYPES[row.dtype]}
        return " | ".join(shown[label] for label in labels.split(" | "))

    def column(show: Callable[[PythonRow], str]) -> Callable[[Card, PythonRow], str]:
        return lambda card, row: show(card.python_row(row.suite, row.op, row.workload, row.dtype))

    rows = {name(row): row for card in cards for row in card.python_rows(*patterns)}
    return by_card(cards, labels, rows, {title: column(show) for title, show in columns.items()})


def _share(row: PythonRow) -> str:
    return ratio(row.share())


def _gpu_speed_up(row: PythonRow) -> str:
    return factor(row.gpu_speed_up())


_EAGER: Columns = {"eager": lambda row: amount(row.eager[OURS]), "speed-up": lambda row: factor(row.speed_up())}
_EAGER_AND_SHARE: Columns = {**_EAGER, "eager share": lambda row: ratio(row.eager_share())}


def machines(cards: list[Card]) -> str:
    facts = [card.machine for card in cards if card.python_rows()]
    lines = ([each["name"], each["host"], each["torch"], amount(each["ceiling_gb_s"])] for each in facts)
    return table(["card", "host", "torch", "ceiling, GB/s"], lines)


def list_add(cards: list[Card]) -> str:
    columns: Columns = {
        "share": _share,
        "torch's share": lambda row: ratio(row.share("torch")),
        "host": lambda row: amount(row.host[OURS]),
        **_EAGER,
    }
    return _of_rows(cards, "workload", columns, "lists", "add_", "*", "bfloat16")


def list_ops(cards: list[Card]) -> str:
    def shares(workload: str) -> Callable[[Card, str], str]:
        return lambda card, op: span(row.share() for row in card.python_rows("lists", op, workload))

    columns = {f"share, `{workload}`": shares(workload) for workload in ("resnet50", "tiny10k")}
    columns["speed-up"] = lambda card, op: span((row.speed_up() for row in card.python_rows("lists", op)), factor)
    return by_card(cards, "op", {f"`{op}`": op for op in ("lerp_", "mul_", "addcmul_", "add", "norm")}, columns)


def clipping(cards: list[Card]) -> str:
    return _of_rows(cards, "workload", _EAGER_AND_SHARE, "lists", "clip_grad_norm_", "*", "bfloat16")


def optimizer_step(cards: list[Card]) -> str:
    columns: Columns = {
        **_EAGER_AND_SHARE,
        "GPU speed-up": _gpu_speed_up,
        "host": lambda row: amount(row.renewed_host) if row.renewed_host else ABSENT,
    }
    times = _of_rows(cards, "workload | dtype", columns, "step")
    if extra := [row.extra_bytes / 1024 for card in cards for row in card.python_rows("step")]:
        return f"{times}\n\nBeyond its state, a step holds {span(extra, amount)} KiB of device memory."
    return times


def training_step(cards: list[Card]) -> str:
    columns: Columns = {
        "ms": lambda row: amount(row.eager[OURS] / 1e3),
        "torch's": lambda row: amount(row.eager["torch"] / 1e3),
        "speed-up": lambda row: factor(row.speed_up()),
    }
    return _of_rows(cards, "op", columns, "training")


def unchanged_optimizers(cards: list[Card]) -> str:
    def spread(value: Callable[[PythonRow], float], show: Callable[[float], str]) -> Callable[[Card, str], str]:
        return lambda card, name: span(map(value, card.python_rows("optimizers", f"{name}.2 {name}.28")), show)

    names = [row.op.rpartition(".")[0] for card in cards for row in card.python_rows("optimizers")]
    columns = {
        "eager": spread(lambda row: row.eager[OURS], amount),
        "plain": spread(lambda row: row.eager["torch"], amount),
        "speed-up": spread(PythonRow.speed_up, factor),
        "eager share": spread(PythonRow.eager_share, ratio),
    }
    return by_card(cards, "optimizer", {f"`{name}`": name for name in names}, columns)


def rules(cards: list[Card]) -> str:
    def peer(row: PythonRow) -> str:
        return next(name for name in row.eager if name != OURS)

    columns: Columns = {
        "eager": lambda row: amount(row.eager[OURS]),
        "the peer's": lambda row: amount(row.eager[peer(row)]),
        "speed-up": lambda row: factor(row.speed_up(peer(row))),
    }
    return _of_rows(cards, "op | workload", columns, "rules")


def memory(cards: list[Card]) -> str:
    columns: Columns = {
        "peak bytes a parameter": lambda row: f"{row.state_bytes:.2f}",
        **_EAGER_AND_SHARE,
        "other peers": lambda row: (
            ", ".join(f"{name} {amount(time)}" for name, time in row.eager.items() if name not in (OURS, "torch"))
            or ABSENT
        ),
    }
    return _of_rows(cards, "op | workload", columns, "memory")


def compiled_step(cards: list[Card]) -> str:
    columns: Columns = {
        "eager": lambda row: amount(row.eager[OURS]),
        "`torch.compile`'s": lambda row: amount(row.eager["compile"]),
        "its first five steps, s": lambda row: amount(row.first_call_s["compile"]),
    }
    return _of_rows(cards, "op", columns, "compile", "*.2")


def unedited_scripts(cards: list[Card]) -> str:
    def milliseconds(card: Card, name: str, who: str) -> float:
        return float(statistics.median(card.scripts[name][f"{who}_ms"]))

    columns: dict[str, Callable[[Card, str], str]] = {
        "ms": lambda card, name: amount(milliseconds(card, name, OURS)),
        "torch's": lambda card, name: amount(milliseconds(card, name, "torch")),
        "speed-up": lambda card, name: factor(milliseconds(card, name, "torch") / milliseconds(card, name, OURS)),
        "losses": lambda card, name: f"{card.scripts[name]['loss_difference']:.0e}",
    }
    return by_card(cards, "script", {f"`{name}`": name for card in cards for name in card.scripts}, columns)


def under_enable(cards: list[Card]) -> str:
    def spread(speed_up: Callable[[PythonRow], float], *patterns: str) -> Callable[[Card], str]:
        def show(card: Card) -> str:
            values = [speed_up(row) for row in card.python_rows(*patterns)]
            if not values:
                raise NotMeasured
            return f"{factor(statistics.median(values))} ({span(values)})"

        return show

    rows = {
        f"every list op | `{workload}` | {clock}": spread(speed_up, "overloads", "*", workload)
        for workload in ("resnet50", "one_small")
        for clock, speed_up in (("GPU", PythonRow.gpu_speed_up), ("eager", PythonRow.speed_up))
    }
    return by_card(cards, "calls | workload | time", rows, {"speed-up": lambda card, show: show(card)})


def reductions(cards: list[Card]) -> str:
    def over_ops(value: Callable[[PythonRow], float], show: Callable[[float], str]) -> Callable[[Card, str], str]:
        return lambda card, dtype: span(map(value, card.python_rows("reductions", dtype=dtype)), show)

    columns = {"share": over_ops(PythonRow.share, ratio), "GPU speed-up": over_ops(PythonRow.gpu_speed_up, factor)}
    return by_card(cards, "dtype", {short: dtype for dtype, short in SHORT_DTYPES.items()}, columns)


def fused_functions(cards: list[Card]) -> str:
    return _of_rows(cards, "op | workload | dtype", {"share": _share, **_EAGER}, "fuse")


def beside_compile(cards: list[Card]) -> str:
    columns: Columns = {
        "GPU speed-up": lambda row: factor(row.gpu_speed_up("compile")),
        "speed-up": lambda row: factor(row.speed_up("compile")),
        "`torch.compile`'s first call, s": lambda row: amount(row.first_call_s["compile"]),
    }
    return _of_rows(cards, "op", columns, "compile", "lion trust_ratio")


def shapes(cards: list[Card]) -> str:
    def compiled(card: Card, row: PythonRow) -> str:
        return ratio(card.python_row("compile", row.op, row.workload).share("compile"))

    def share_of(who: str) -> Callable[[Card, PythonRow], str]:
        return lambda card, row: ratio(card.python_row("shapes", row.op, row.workload).share(who))

    rows = {f"`{row.op}` | `{row.workload}`": row for card in cards for row in card.python_rows("shapes")}
    columns = {
        "share": share_of(OURS),
        "eager's": share_of("torch"),
        "`torch.compile`'s": compiled,
        "Liger's": share_of("liger"),
    }
    return by_card(cards, "function | workload", rows, columns)


def llama(cards: list[Card]) -> str:
    columns: dict[str, Callable[[Card, str], str]] = {
        "ms a step": lambda card, who: amount(card.llama[who]["step_ms"]),
        "peak GiB": lambda card, who: amount(card.llama[who]["peak_gib"]),
        "tenth loss": lambda card, who: f"{card.llama[who]['losses'][9]:.4f}",
    }
    return by_card(cards, "Llama", {"eager": "eager", "`@ew.fuse`": OURS, "`torch.compile`": "torch.compile"}, columns)


def startup(cards: list[Card]) -> str:
    steps = {step: step for card in cards for step in card.startup}
    return by_card(cards, "step", steps, {"seconds": lambda card, step: f"{card.startup[step]:.3g}"})


def _losses(card: Card) -> Iterable[list[str]]:
    """A line for each workload, dtype, clock and peer, with its slowest op first."""
    speeds: defaultdict[tuple[str, ...], list[tuple[float, str]]] = defaultdict(list)
    for row in card.python_rows():
        for clock, times in (("GPU", row.gpu), ("eager", row.eager)):
            # Another suite has the other peers of a row that is timed beside torch.compile.
            names = times.keys() & {"compile"} if row.suite == "compile" else times.keys() - {OURS}
            peers = {name: times[name] for name in sorted(names)}
            if peers and OURS in times and min(peers.values()) < SLOWER * times[OURS]:
                peer = min(peers, key=peers.__getitem__)
                where = (f"`{row.workload}`", SHORT_DTYPES[row.dtype], clock, peer)
                speeds[where].append((peers[peer] / times[OURS], row.op))
    for key, ops in sorted(speeds.items()):
        yield [card.name, *key, ", ".join(f"`{op}` {ratio(speed)}" for speed, op in sorted(ops))]


def losses(cards: list[Card]) -> str:
    lines = [line for card in cards for line in _losses(card)]
    return table(["card", "workload", "dtype", "time", "beside", "op, and its speed-up"], lines) if lines else "None."
