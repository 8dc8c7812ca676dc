"""The tables of docs/performance-cpp.md and docs/tile.md."""

from collections.abc import Callable

from layout import ABSENT, SLOWER, amount, by_card, fine_ratio, ratio, span, table
from measurements import OURS, Card, CppRow

SIZES = {"2^16": "2^16", "2^20": "2^20", "2^24 to 2^31": "2^24 2^28 2^31"}
FAMILIES = {
    "activations, 16-bit": "activation/*16",
    "activations, f32": "activation/*/f32",
    "other unary, 16-bit": "unary/*",
    "binary": "binary/*",
    "BabelStream": "babelstream/*",
    "the same, all arrays shifted": "shifted/*",
    "the same, one input shifted": "misaligned/*",
    "copy": "memory/copy/*",
    "fill": "memory/fill/*",
    "grayscale": "struct/grayscale/*",
    "complex neighbours": "struct/neighbours/*",
    "fib": "compute/fib/*",
    "heavy": "compute/heavy*",
    "clamp": "clamp/*",
}
CUDA_TILE_FAMILIES = {
    "`exp`": "activation/exp/*",
    "`gelu`, `sigmoid`, `tanh` of floats": "*/gelu/f32 */sigmoid/f32 */tanh/f32",
    "16-bit `gelu`, `sigmoid`, `sin`, `tanh`": "*/gelu/*16 */sigmoid/*16 */sin/*16 */tanh/*16",
    "`relu`, and `sin` of floats": "*/relu/* */sin/f32",
    "binary, BabelStream, copy": "binary/* babelstream/* memory/copy/*",
    "fill": "memory/fill/*",
}


def _names(cards: list[Card], pattern: str) -> dict[str, str]:
    return {f"`{row.name}`": row.name for card in cards for row in card.cpp_rows(pattern)}


def _at(size: str, show: Callable[[CppRow], str]) -> Callable[[Card, str], str]:
    return lambda card, name: show(card.cpp_row(name, size))


def _span_at(size: str, value: Callable[[CppRow], float]) -> Callable[[Card, str], str]:
    return lambda card, pattern: span(map(value, card.cpp_rows(pattern, size)))


def machines(cards: list[Card]) -> str:
    lines = []
    for card in cards:
        if rows := card.cpp_rows():
            peers = sorted({cub for row in rows for cub in row.cubs})
            lines.append([card.name, span((row.ceiling for row in rows), amount), ", ".join(peers)])
    return table(["card", "ceiling, GB/s", "peers"], lines)


def one_array(cards: list[Card]) -> str:
    columns = {title: _span_at(sizes, CppRow.over_cub) for title, sizes in SIZES.items()}
    return by_card(cards, "family", FAMILIES, columns | {"share at 2^28": _span_at("2^28", CppRow.share)})


def clamp(cards: list[Card]) -> str:
    columns = {size: _span_at(size, lambda row: row.over("branching")) for size in ("2^16", "2^20", "2^28")}
    return by_card(cards, "bounds", {"numbers": "clamp/scalar*", "arrays": "clamp/tensor*"}, columns)


def losses(cards: list[Card]) -> str:
    def slower(card: Card, name: str = "*") -> list[CppRow]:
        return [row for row in card.cpp_rows(name) if row.cubs and row.over_cub() < SLOWER]

    def speeds(card: Card, name: str) -> str:
        rows = sorted(slower(card, name), key=lambda row: row.workload)
        return ", ".join(f"{fine_ratio(row.over_cub())} at {row.workload}" for row in rows) or ABSENT

    compared = {card: sum(bool(row.cubs) for row in card.cpp_rows()) for card in cards}
    counts = (f"{len(slower(card))} of {count} on the {card.name}" for card, count in compared.items() if count)
    summary = f"Pairs of row and size below {SLOWER} of the faster CUB: {', '.join(counts)}."
    names = {f"`{name}`": name for name in sorted(row.name for card in cards for row in slower(card))}
    return f"{summary}\n\n{by_card(cards, 'row', names, {'speed over CUB': speeds})}" if names else summary


def lists(cards: list[Card]) -> str:
    def shares(pattern: str) -> Callable[[Card, str], str]:
        return lambda card, workload: span(row.share() for row in card.cpp_rows(pattern, workload))

    columns = {
        "in place": shares("list/add_/* list/mul_/* list/lerp_/* list/addcmul_/*"),
        "views": shares("list/add_views_/*"),
        "`add(xs, 1)`": shares("list/add_scalar/*"),
        "norms": shares("list/norm/*"),
    }
    workloads = {f"`{row.workload}`": row.workload for card in cards for row in card.cpp_rows("list/*")}
    return by_card(cards, "workload", workloads, columns)


def packed(cards: list[Card]) -> str:
    def over(peer: str) -> Callable[[Card, str], str]:
        return _span_at("2^28", lambda row: row.over(peer))

    chains = {f"`{chain}`": f"packed/{chain}/*" for chain in ("add_min_max", "add_sub", "fma")}
    return by_card(cards, "chain", chains, {"over intrinsics": over("by hand"), "over float": over("float")})


def reductions(cards: list[Card]) -> str:
    columns = {
        "GB/s": _at("2^28", lambda row: amount(row.gb_s[OURS])),
        "share": _at("2^28", lambda row: ratio(row.share())),
        "over CUB": _at("2^28", lambda row: fine_ratio(row.over_cub())),
    }
    return by_card(cards, "row", _names(cards, "reduce/*"), columns)


def jobs(cards: list[Card]) -> str:
    def over_peer(row: CppRow) -> float:
        return row.over_cub() if row.cubs else row.over("by hand")

    def column(value: Callable[[CppRow], float]) -> Callable[[Card, CppRow], str]:
        return lambda card, job: span(value(row) for row in card.cpp_rows(job.name) if row.workload == job.workload)

    rows = {f"`{row.name}` | {row.workload}": row for card in cards for row in card.cpp_rows("job/*")}
    return by_card(cards, "row | size", rows, {"share": column(CppRow.share), "over the peer": column(over_peer)})


def cuda_tile(cards: list[Card]) -> str:
    def over(peer: Callable[[CppRow], float], size: str, show: Callable[[float], str]) -> Callable[[Card, str], str]:
        return lambda card, names: span(
            (row.gb_s["tile"] / peer(row) for row in card.cuda_tile_rows(names, size)), show
        )

    def usual(row: CppRow) -> float:
        return row.gb_s["usual"]

    columns = {
        "2^20": over(usual, "2^20", ratio),
        "2^28": over(usual, "2^28", fine_ratio),
        "2^28, over CUB": over(CppRow.faster_cub, "2^28", ratio),
    }
    return by_card(cards, "functions", CUDA_TILE_FAMILIES, columns)


def compile_time(seconds: dict[str, float]) -> str:
    if not seconds:
        return "Not measured."
    cub = min(value for name, value in seconds.items() if "CUB" in name)
    lines = ([name, amount(value), ratio(value / cub)] for name, value in seconds.items())
    return table(["file", "seconds", "over the faster CUB"], lines)
