"""Rewrites what lists the operations, from their table in src/graph: foreach.py's names, its stubs, and the docs."""

import argparse
import re
import sys
import textwrap
from pathlib import Path

from eachwise._trace import catalog
from eachwise._trace.table import Parameter, Row, rows, trait

ROOT = Path(__file__).resolve().parents[1]


def _list_operations() -> dict[str, Row]:
    return dict(sorted((name, row) for row in rows().values() for name in row.list_names if name[0] != "_"))


def _stub_parameter(parameter: Parameter, in_place: bool) -> str:
    def has(*names: str) -> bool:
        return any(parameter.traits & getattr(trait, name) for name in names)

    name, default = parameter.names[0], parameter.otherwise
    if has("takes_dtype"):
        return f"{name}: dtype | None = None"
    if has("takes_flag"):
        return f"{name}: bool = {bool(default)}"
    kinds = ["_Tensors"] * has("takes_tensors") + ["_Number"] * (has("takes_number") and not in_place)
    return f"{name}: {'_Operand' if has('takes_numbers') else ' | '.join(kinds)}" + (
        "" if default is None else f" = {default:g}"
    )


def stubs() -> str:
    lines = []
    for name, row in _list_operations().items():
        in_place = name.endswith("_")
        parameters = ", ".join(_stub_parameter(each, in_place and each.position == 0) for each in row.in_lists())
        lines.append(f"def {name}({parameters}) -> {'_Same' if in_place else '_New'}: ...\n")
    return "".join(lines)


def names() -> str:
    return textwrap.fill(" ".join(_list_operations()), 120, initial_indent="    ", subsequent_indent="    ") + "\n"


def traced() -> str:
    found = {
        entry.row for entry in catalog.entries().values() if entry.row.name not in ("rdiv", "round_stochastically")
    }
    found = {row for row in found if row.name not in ("slice", "view_dtype")}

    def kind_of(row: Row) -> str:
        if row.traits & trait.aliases or row.name == "cat":
            return "Views and joins"
        return "Reductions" if row.traits & (trait.reduces | trait.needs_shapes) else "Elementwise"

    lines = [
        f"| {kind} | `{' '.join(sorted(row.name for row in found if kind_of(row) == kind))}` |\n"
        for kind in ("Elementwise", "Reductions", "Views and joins")
    ]
    return "\n| kind | names |\n| --- | --- |\n" + "".join(lines) + "\n"


# Each part lies between two patterns of its file.
PARTS = [
    ("python/eachwise/foreach.py", r'__all__ = """\n', r'"""', names),
    ("python/eachwise/foreach.pyi", r"Sequence\[Tensor\]\n\n", r"\Z", stubs),
    ("docs/fuse.md", r"<!-- operations -->\n", r"<!-- end -->", traced),
]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true", help="write nothing, and fail if a file is out of date")
    checks = parser.parse_args().check
    for file, before, after, generate in PARTS:
        text = (ROOT / file).read_text()
        found = re.search(f"{before}(.*?){after}", text, re.DOTALL)
        if found is None:
            sys.exit(f"operations: {file} lacks its generated part")
        if (new := generate()) != found[1]:
            if checks:
                sys.exit(f"operations: run tools/operations.py, for {file}")
            (ROOT / file).write_text(text[: found.start(1)] + new + text[found.end(1) :])


if __name__ == "__main__":
    main()
