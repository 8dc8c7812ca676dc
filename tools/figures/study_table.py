"""The table of docs/performance-study.md."""

from collections.abc import Callable

from layout import by_card, span
from measurements import Card

Line = dict[str, str]

_METHODS = {
    ("0", "0"): "plain loads",
    ("1", "0"): "`cp.async`",
    ("0", "1"): "persistent",
    ("1", "1"): "persistent, `cp.async`",
}


def _name(line: Line) -> str:
    """The same for every op, dtype and block size, so that a cell is the range over those."""
    if line["kernel"] == "setting":
        return f"{_METHODS[line['staged'], line['persistent']]} | {line['vector_bytes']}"
    return {"torch": "PyTorch | 4 elements", "default": "`ew.foreach` | 16"}[line["kernel"]]


def _lines(card: Card, name: str, column: str) -> list[Line]:
    return [line for line in card.study if _name(line) == name and line[column]]


def _speed(column: str) -> Callable[[Card, str], str]:
    """Over the default call with the same op and dtype."""

    def show(card: Card, name: str) -> str:
        default = {(line["op"], line["dtype"]): line[column] for line in card.study if line["kernel"] == "default"}
        lines = _lines(card, name, column)
        return span(float(default[line["op"], line["dtype"]]) / float(line[column]) for line in lines)

    return show


def _occupancy(card: Card, name: str) -> str:
    return span((float(line["occupancy"]) for line in _lines(card, name, "occupancy")), "{:.0f}".format)


def study(cards: list[Card]) -> str:
    columns = {"cold": _speed("cold_us"), "warm": _speed("warm_us"), "occupancy, %": _occupancy}
    names = {_name(line): _name(line) for card in cards for line in card.study}
    return by_card(cards, "kernel | bytes a load", names, columns)
