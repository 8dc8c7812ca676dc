"""Scripts that know nothing of eachwise give their own losses under `python -m eachwise run`."""

import json
import re
import subprocess
import sys

import pytest

from harness import ROOT, python_environment


@pytest.mark.parametrize("script", ["trainer_lora.py", "timm_loop.py"])
def test_the_same_losses(script, gpu):
    options = {"env": python_environment(), "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    commands = ([sys.executable, *before, ROOT / "examples" / script] for before in ([], ["-m", "eachwise", "run"]))
    plain, ours = (
        process.communicate(timeout=600) for process in [subprocess.Popen(each, **options) for each in commands]
    )
    assert all(printed.endswith("}\n") for printed, _ in (plain, ours)), plain[1] + ours[1]
    wanted, found = (json.loads(printed.splitlines()[-1])["losses"] for printed, _ in (plain, ours))
    assert found == pytest.approx(wanted, rel=5e-3)
    assert wanted[-1] < 0.95 * wanted[0]
    assert re.search(r"AdamW\.step: [1-9]\d* calls, [\d,]+ items$(?!\n    )", ours[1], re.MULTILINE), ours[1]
