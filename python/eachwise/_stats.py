"""What has run where."""

from collections import Counter, defaultdict
from typing import TypedDict

from . import _binding


class OperationStats(TypedDict):
    calls: int
    items: int
    fallbacks: dict[str, int]


class Stats(OperationStats):
    launches: int
    compiles: int
    cache_loads: int
    operations: dict[str, OperationStats]


_handed_over: dict[str, Counter[str]] = defaultdict(Counter)


def count_handed_over(name: str, reason: str, items: int) -> None:
    _handed_over[name][reason] += items


class _Reasons(dict[str, int]):
    """A program may ask for a reason that an earlier version gave, and this one has no cause for."""

    def __missing__(self, reason: str) -> int:
        return 0


def stats() -> Stats:
    """Counts since the process started.

    `launches` counts kernel launches, and passes of the CPU back end; `compiles` and `cache_loads`, the kernels that
    were compiled or read from disk. `calls` and `items` count what eachwise ran, and `fallbacks` the items that it
    handed to PyTorch, by reason. `operations` has those three for each operation that was used. An optimizer's
    step is one such, as "AdamW.step", and its reasons start with a line of its code.
    """
    launches, compiles, cache_loads, rows = _binding.loaded.counts() if _binding.loaded else (0, 0, 0, [])
    operations: dict[str, OperationStats] = {}
    unknown: list[tuple[str, int, dict[str, int]]] = [
        (name, 0, {}) for name in _handed_over.keys() - {row[0] for row in rows}
    ]
    for name, calls, by_reason in [*rows, *unknown]:
        items = by_reason.pop("none", 0)
        fallbacks = _Reasons(Counter(by_reason) + _handed_over.get(name, Counter()))
        if calls or fallbacks:
            operations[name] = {"calls": calls, "items": items, "fallbacks": fallbacks}
    return {
        "launches": launches,
        "compiles": compiles,
        "cache_loads": cache_loads,
        "calls": sum(operation["calls"] for operation in operations.values()),
        "items": sum(operation["items"] for operation in operations.values()),
        "fallbacks": _Reasons(
            sum((Counter(operation["fallbacks"]) for operation in operations.values()), Counter[str]())
        ),
        "operations": operations,
    }
