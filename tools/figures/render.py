"""Rewrites the docs' tables and plots from the measurements in docs/figures/data. Needs no GPU.

A table stands between a line `<!-- figures: NAME -->` and a line `<!-- end -->`.
"""

import argparse
import os
import re
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

import cpp_tables
import cpu_tables
import headline
import python_tables
import study_table
import tuning_table
from measurements import DATA, ROOT, TRAINING_EXAMPLE, Card, read_cards, read_json, read_tuning

_BLOCK = re.compile(r"^(<!-- figures: (\S+) -->\n)(?:(?!<!-- figures: ).*\n)*?(<!-- end -->)$", re.MULTILINE)


def tables(root: Path) -> dict[str, Callable[[list[Card]], str]]:
    return {
        "headline": headline.summary,
        "python-machines": python_tables.machines,
        "python-losses": python_tables.losses,
        "list-add": python_tables.list_add,
        "list-ops": python_tables.list_ops,
        "clipping": python_tables.clipping,
        "optimizer-step": python_tables.optimizer_step,
        "training-step": python_tables.training_step,
        "unchanged-optimizers": python_tables.unchanged_optimizers,
        "rules": python_tables.rules,
        "memory": python_tables.memory,
        "compiled-step": python_tables.compiled_step,
        "llama": python_tables.llama,
        "unedited-scripts": python_tables.unedited_scripts,
        "under-enable": python_tables.under_enable,
        "python-reductions": python_tables.reductions,
        "fused-functions": python_tables.fused_functions,
        "shapes": python_tables.shapes,
        "cpu": lambda _: cpu_tables.speed_ups(root / DATA),
        "beside-compile": python_tables.beside_compile,
        "startup": python_tables.startup,
        "cpp-machines": cpp_tables.machines,
        "cpp-losses": cpp_tables.losses,
        "one-array": cpp_tables.one_array,
        "clamp": cpp_tables.clamp,
        "cpp-lists": cpp_tables.lists,
        "packed": cpp_tables.packed,
        "cpp-reductions": cpp_tables.reductions,
        "cpp-jobs": cpp_tables.jobs,
        "compile-time": lambda _: cpp_tables.compile_time(read_json(root / DATA / "compile-time.json")),
        "cuda-tile": cpp_tables.cuda_tile,
        "study": study_table.study,
        "tuning-vectors": lambda _: tuning_table.sweep(read_tuning(root / DATA), "vectors"),
        "tuning-loads": lambda _: tuning_table.sweep(read_tuning(root / DATA), "loads"),
        "tuning-misaligned": lambda _: tuning_table.sweep(read_tuning(root / DATA), "misaligned outputs"),
    }


def rewritten(page: Path, known: dict[str, Callable[[list[Card]], str]], cards: list[Card]) -> str:
    def fill(block: re.Match[str]) -> str:
        opening, name, closing = block.groups()
        if name not in known:
            raise ValueError(f"{page}: there is no table {name!r}; choose from {', '.join(known)}")
        return f"{opening}\n{known[name](cards)}\n\n{closing}"

    text = page.read_text()
    filled, blocks = _BLOCK.subn(fill, text)
    if blocks != len(re.findall("^<!-- figures:", text, re.MULTILINE)):
        raise ValueError(f"{page}: each line `<!-- figures: NAME -->` needs a line `<!-- end -->` after it")
    return filled


def _plot_training(cards: list[Card], path: Path) -> None:
    """Of the first card that ran the example."""
    if curves := [card.folder / "training.json" for card in cards if (card.folder / "training.json").exists()]:
        command = [sys.executable, TRAINING_EXAMPLE, "--only-plot", "--curves", curves[0], "--plot", path]
        subprocess.run(command, env=os.environ | {"PYTHONPATH": str(ROOT / "python")}, check=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--root", type=Path, default=ROOT, help="the checkout; default: this one")
    parser.add_argument("--check", action="store_true", help="write nothing, and fail if a table is out of date")
    options = parser.parse_args()
    try:
        cards = read_cards(options.root / DATA)
        if not cards:
            raise ValueError(f"there are no measurements in {options.root / DATA}; run measure.py")
        pages = [*options.root.glob("README.md"), *sorted(options.root.glob("docs/*.md"))]
        texts = {page: rewritten(page, tables(options.root), cards) for page in pages}
    except ValueError as problem:
        sys.exit(f"figures: {problem}")
    stale = [page for page in pages if texts[page] != page.read_text()]
    if options.check:
        sys.exit(f"figures: run tools/figures/render.py, for {', '.join(map(str, stale))}" if stale else 0)
    for page in stale:
        page.write_text(texts[page])
    headline.plot_optimizers(cards, options.root / DATA.parent / "optimizers.png")
    headline.plot(cards, options.root / DATA.parent / "speed.png")
    _plot_training(cards, options.root / DATA.parent / "training.png")


if __name__ == "__main__":
    main()
