"""`python -m eachwise run`: someone else's script, with eachwise enabled."""

import atexit
import os
import runpy
import sys

from ._enable import enable
from ._stats import stats


def report() -> str:
    counts = stats()
    rank = f" (rank {os.environ['RANK']})" if "RANK" in os.environ else ""
    lines = [
        f"eachwise{rank}: ran {counts['calls']:,} calls on {counts['items']:,} items "
        f"in {counts['launches']:,} launches; handed {sum(counts['fallbacks'].values()):,} items to PyTorch"
    ]
    for name, operation in counts["operations"].items():
        between = "\n    " if name.endswith(".step") else "; "  # a step's reasons are sentences
        reasons = operation["fallbacks"].items()
        handed = "".join(f"{between}{items:,} to PyTorch ({reason})" for reason, items in reasons)
        lines.append(f"  {name}: {operation['calls']:,} calls, {operation['items']:,} items{handed}")
    return "\n".join(lines)


def run_script(target: str, args: list[str], as_module: bool, all_optimizers: bool) -> None:
    enable(all_optimizers=all_optimizers)
    process = os.getpid()
    # One write, so that the reports of several ranks do not interleave; and none from a forked child.
    atexit.register(lambda: os.getpid() == process and sys.stderr.write(report() + "\n"))
    sys.argv = [target, *args]
    if as_module:
        runpy.run_module(target, run_name="__main__", alter_sys=True)
    else:
        sys.path[0] = os.path.dirname(os.path.realpath(target))
        runpy.run_path(target, run_name="__main__")
