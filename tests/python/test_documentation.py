"""The Python blocks of each page run, in order, as one program."""

import re
import runpy
import sys

import pytest

import eachwise as ew
from harness import ROOT, python_environment, run


def program_in(page):
    """With each line where it is on the page, so that a traceback gives the page's line."""
    text, program = page.read_text(), ""
    for block in re.finditer(r"^```python\n(.*?)^```$", text, re.MULTILINE | re.DOTALL):
        program += "\n" * (text.count("\n", 0, block.start(1)) - program.count("\n")) + block[1]
    return program


PAGES = [page for page in [*ROOT.glob("README.md"), *sorted(ROOT.glob("docs/*.md"))] if program_in(page)]
PAGES.remove(ROOT / "docs/frameworks.md")  # test_optim_frameworks.py runs it, and checks each step


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_page(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    script = tmp_path / f"{page.stem}.py"
    script.write_text(program_in(page))
    try:
        runpy.run_path(str(script), run_name="__main__")
    finally:
        ew.disable()


def test_the_readme_shows_the_python_interface():
    assert ROOT / "README.md" in PAGES


def test_the_lists_of_operations_are_those_of_the_table():
    run([sys.executable, ROOT / "tools/operations.py", "--check"], env=python_environment())
