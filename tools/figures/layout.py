"""Numbers and Markdown tables as the docs show them."""

from collections.abc import Callable, Iterable, Mapping, Sequence

from measurements import Card, NotMeasured, T

ABSENT = "-"
DASH = "\N{EN DASH}"
TIMES = "\N{MULTIPLICATION SIGN}"
SLOWER = 0.98
"""A ratio of speeds below this is a loss; above it, runs differ by as much."""

_MOST_COLUMNS_SIDE_BY_SIDE = 10


def amount(value: float) -> str:
    return f"{value:,.{0 if value >= 99.95 else 1 if value >= 9.995 else 2}f}"


def ratio(value: float) -> str:
    return f"{value:.2f}"


def fine_ratio(value: float) -> str:
    return f"{value:.3f}"


def factor(value: float) -> str:
    return amount(value) + TIMES


def span(values: Iterable[float], show: Callable[[float], str] = ratio) -> str:
    """The least and the most, or one number if they look the same."""
    ordered = sorted(values)
    if not ordered:
        raise NotMeasured
    return DASH.join(dict.fromkeys([show(ordered[0]), show(ordered[-1])]))


def table(header: Sequence[str], lines: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(line)} |" for line in [header, ["---"] * len(header), *lines])


def cell(find: Callable[..., str], *where: object) -> str:
    try:
        return find(*where)
    except NotMeasured:
        return ABSENT


def by_card(
    cards: Sequence[Card], corner: str, rows: Mapping[str, T], columns: Mapping[str, Callable[[Card, T], str]]
) -> str:
    """One table with the cards side by side or, if that would be too wide, one for each.

    A card without any of the figures is left out, and so is a row. In `corner` and a row's name, " | " parts cells.
    """
    cells = {
        card.name: {name: [cell(find, card, row) for find in columns.values()] for name, row in rows.items()}
        for card in cards
    }
    names = [name for name, lines in cells.items() if any(set(line) != {ABSENT} for line in lines.values())]
    if not names:
        return "Not measured."

    def joined(shown: list[str], header: list[str]) -> str:
        lines = ([row, *(text for name in shown for text in cells[name][row])] for row in rows)
        return table(header, (line for line in lines if set(line[1:]) != {ABSENT}))

    first = corner.split(" | ")
    if len(names) * len(columns) <= _MOST_COLUMNS_SIDE_BY_SIDE:
        return joined(names, [*first, *(f"{name}: {column}" for name in names for column in columns)])
    return "\n\n".join(joined([name], [f"**{name}**: {first[0]}", *first[1:], *columns]) for name in names)
