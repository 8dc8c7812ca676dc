"""Reads what measure.py wrote: a folder for each card, with a file for each step."""

import csv
import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, TypeVar

ROOT = Path(__file__).resolve().parents[2]
DATA = Path("docs/figures/data")
TRAINING_EXAMPLE = ROOT / "examples/train_gpt2.py"
OURS = "eachwise"

T = TypeVar("T")


class NotMeasured(Exception):
    """A figure is asked of a card that lacks it."""


class Measured(dict[str, T]):
    def __missing__(self, key: str) -> T:
        raise NotMeasured


@dataclass
class PythonRow:
    """Times are microseconds a call, by contestant."""

    suite: str
    op: str
    workload: str
    dtype: str
    floor: float
    extra_bytes: int
    renewed_host: float | None
    state_bytes: float | None
    gpu: Measured[float] = field(default_factory=Measured)
    eager: Measured[float] = field(default_factory=Measured)
    host: Measured[float] = field(default_factory=Measured)
    first_call_s: Measured[float] = field(default_factory=Measured)

    def share(self, contestant: str = OURS) -> float:
        return self.floor / self.gpu[contestant]

    def eager_share(self, contestant: str = OURS) -> float:
        return self.floor / self.eager[contestant]

    def gpu_speed_up(self, peer: str = "torch") -> float:
        return self.gpu[peer] / self.gpu[OURS]

    def speed_up(self, peer: str = "torch") -> float:
        return self.eager[peer] / self.eager[OURS]


@dataclass
class CppRow:
    name: str
    workload: str
    ceiling: float
    gb_s: Measured[float] = field(default_factory=Measured)
    microseconds: Measured[float] = field(default_factory=Measured)

    @property
    def cubs(self) -> list[str]:
        return sorted(contestant for contestant in self.gb_s if contestant.startswith("CUB"))

    def faster_cub(self) -> float:
        if not self.cubs:
            raise NotMeasured
        return max(self.gb_s[cub] for cub in self.cubs)

    def share(self) -> float:
        return self.gb_s[OURS] / self.ceiling

    def over(self, peer: str) -> float:
        return self.gb_s[OURS] / self.gb_s[peer]

    def over_cub(self) -> float:
        return self.gb_s[OURS] / self.faster_cub()


def _matches(text: str, patterns: str) -> bool:
    return any(fnmatchcase(text, pattern) for pattern in patterns.split())


def _first(rows: list[T]) -> T:
    if not rows:
        raise NotMeasured
    return rows[0]


def _lines(folder: Path, pattern: str) -> Iterator[dict[str, str]]:
    for path in sorted(folder.glob(pattern)):
        yield from csv.DictReader(path.read_text().splitlines())


def _python_rows(folder: Path) -> list[PythonRow]:
    rows: dict[tuple[str, str, str, str], PythonRow] = {}
    for line in _lines(folder, "python-*.csv"):
        key = (line["suite"], line["op"], line["workload"], line["dtype"])
        renewed, state = (float(line[name]) if line.get(name) else None for name in ("renewed_host_us", "state_bytes"))
        row = rows.setdefault(
            key, PythonRow(*key, float(line["floor_us"]), int(line["extra_bytes"] or 0), renewed, state)
        )
        clocks = {"gpu_us": row.gpu, "eager_us": row.eager, "host_us": row.host, "first_call_s": row.first_call_s}
        for column, times in clocks.items():
            if line[column]:
                times[line["contestant"]] = float(line[column])
    return list(rows.values())


def _cpp_rows(folder: Path, pattern: str) -> list[CppRow]:
    rows: dict[tuple[str, str], CppRow] = {}
    for line in _lines(folder, pattern):
        key, gb_s = (line["row"], line["workload"]), float(line["GB/s"])
        if gb_s == 0:
            raise ValueError(f"{folder}: {line['contestant']} gave a wrong result for {key[0]} at {key[1]}")
        row = rows.setdefault(key, CppRow(*key, gb_s / float(line["share"])))
        row.gb_s[line["contestant"]] = gb_s
        row.microseconds[line["contestant"]] = float(line["microseconds"])
    return list(rows.values())


def read_tuning(data: Path) -> list[dict[str, str]]:
    """The sweeps behind docs/tuning.md. measure.py does not write them, since most need a changed kernel."""
    return list(_lines(data, "tuning.csv"))


def read_json(path: Path) -> Measured[Any]:
    return Measured(json.loads(path.read_text()) if path.exists() else {})


class Card:
    """The patterns that pick rows are those of a shell, and spaces part alternatives."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.name = folder.name.replace("_", " ")
        self.machine = read_json(folder / "machine.json")
        self.startup = read_json(folder / "startup.json")
        self.scripts = read_json(folder / "scripts.json")
        self.llama = read_json(folder / "llama.json")
        self.study = list(_lines(folder, "study.csv"))
        self._cuda_tile = _cpp_rows(folder, "tile.csv")
        self._python = _python_rows(folder)
        self._cpp = _cpp_rows(folder, "cpp-*.csv")

    def python_rows(self, suite: str = "*", op: str = "*", workload: str = "*", dtype: str = "*") -> list[PythonRow]:
        wanted = (suite, op, workload, dtype)
        return [row for row in self._python if all(map(_matches, (row.suite, row.op, row.workload, row.dtype), wanted))]

    def python_row(self, suite: str, op: str = "*", workload: str = "*", dtype: str = "*") -> PythonRow:
        return _first(self.python_rows(suite, op, workload, dtype))

    def cpp_rows(self, name: str = "*", workload: str = "*") -> list[CppRow]:
        return [row for row in self._cpp if _matches(row.name, name) and _matches(row.workload, workload)]

    def cpp_row(self, name: str = "*", workload: str = "*") -> CppRow:
        return _first(self.cpp_rows(name, workload))

    def cuda_tile_rows(self, name: str, workload: str) -> list[CppRow]:
        return [row for row in self._cuda_tile if _matches(row.name, name) and _matches(row.workload, workload)]


def read_cards(data: Path) -> list[Card]:
    return [Card(folder) for folder in sorted(data.glob("*")) if folder.is_dir()]
