"""Runs the benchmarks on the GPU at hand, and writes a file for each step into that card's folder.

A step replaces its file only when it has finished, and no other card's files are touched.
"""

import argparse
import importlib
import importlib.metadata
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import time
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType

from measurements import DATA, ROOT, TRAINING_EXAMPLE, read_json

_SHAPES = ROOT / "python/eachwise/_bench/model_shapes.json"
_CHECK_WITHOUT_CUDA = "PYTORCH_NVML_BASED_CUDA_CHECK"
_ONE_ARRAY = "^(?!list/|unary/|packed/)"


@dataclass
class Session:
    """A method for each kind of step, which writes its results to `path`."""

    card: Path
    build: Path
    steps: list[str]
    _python: ModuleType | None = None

    def note(self, **facts: object) -> None:
        path = self.card / "machine.json"
        path.write_text(json.dumps(read_json(path) | facts, indent=1) + "\n")

    def python(self) -> ModuleType:
        """Imported late, so that the C++ steps need no PyTorch."""
        if self._python is None:
            # Otherwise, asking whether there is a GPU starts CUDA, which forked workers cannot share.
            os.environ[_CHECK_WITHOUT_CUDA] = "1"
            self._python = importlib.import_module("python_steps")
            self._python.compile_kernels(self.steps)
            del os.environ[_CHECK_WITHOUT_CUDA]
            self.note(torch=importlib.metadata.version("torch"), ceiling_gb_s=round(self._python.ceiling() / 1e3))
        return self._python

    def suite(self, path: Path) -> None:
        self.python().measure(path.stem, path)

    def study(self, path: Path) -> None:
        self.python().study(self.build / "bench/study/libeachwise_study.so", path)

    def startup(self, path: Path) -> None:
        self.python().startup(path)

    def scripts(self, path: Path) -> None:
        self.python().scripts(path)

    def llama(self, path: Path) -> None:
        self.python().llama(path)

    def cpp(self, path: Path, *arguments: str) -> None:
        command = [self.build / "bench/eachwise_bench", "--models", _SHAPES, "--csv", path, *arguments]
        subprocess.run(command, check=True, stdout=sys.stderr)

    def jobs(self, path: Path) -> None:
        subprocess.run([self.build / "bench/eachwise_jobs", path], check=True, stdout=sys.stderr)

    def training(self, path: Path) -> None:
        command = [sys.executable, TRAINING_EXAMPLE, "--curves", path, "--plot", path.with_suffix(".png")]
        subprocess.run(command, check=True, stdout=sys.stderr)

    def tile(self, path: Path) -> None:
        """The CUDA Tile kernels need another compiler, and so another build."""
        arguments = shlex.join(["--sizes", "20,28", "--csv", str(path.absolute())])
        subprocess.run(["make", "-C", ROOT, "bench-tile", f"ARGS={arguments}"], check=True, stdout=sys.stderr)

    def free_memory(self) -> None:
        if self._python is not None:
            self._python.free_memory()

    def compile_time(self, path: Path) -> None:
        second = re.search("^EACHWISE_BENCH_CCCL:PATH=(.+)", (self.build / "CMakeCache.txt").read_text(), re.MULTILINE)
        command = [sys.executable, ROOT / "bench/compile_time/measure.py", *(["--cccl", second[1]] if second else [])]
        printed = re.findall(r"^(.+?) +([\d.]+) s ", subprocess.check_output(command, text=True), re.MULTILINE)
        path.write_text(json.dumps({name: float(seconds) for name, seconds in printed}, indent=1) + "\n")


def _cpp(*arguments: str) -> Callable[[Session, Path], None]:
    return lambda session, path: session.cpp(path, *arguments)


# By file, within the card's folder. The most important come first, and the slow ones last.
STEPS: dict[str, Callable[[Session, Path], None]] = {
    "cpp-arrays.csv": _cpp("--rows", _ONE_ARRAY, "--sizes", "16,20,24,28"),
    "cpp-others.csv": _cpp("--rows", "^(list|unary|packed)/"),
    "cpp-jobs.csv": Session.jobs,
    "python-lists.csv": Session.suite,
    "python-step.csv": Session.suite,
    "python-training.csv": Session.suite,
    "study.csv": Session.study,
    "python-fuse.csv": Session.suite,
    "python-shapes.csv": Session.suite,
    "python-gradients.csv": Session.suite,
    "python-reductions.csv": Session.suite,
    "python-dtypes.csv": Session.suite,
    "python-optimizers.csv": Session.suite,
    "python-rules.csv": Session.suite,
    "python-memory.csv": Session.suite,
    "scripts.json": Session.scripts,
    "llama.json": Session.llama,
    "python-overloads.csv": Session.suite,
    "cpp-largest.csv": _cpp("--rows", _ONE_ARRAY, "--sizes", "31"),
    "startup.json": Session.startup,
    "training.json": Session.training,
    "python-compile.csv": Session.suite,
    "python-compiled-step.csv": Session.suite,
    "python-compiled-shapes.csv": Session.suite,
    "../compile-time.json": Session.compile_time,
    "tile.csv": Session.tile,
}


def _card_name() -> str:
    os.environ.setdefault("CUDA_DEVICE_ORDER", "PCI_BUS_ID")  # as nvidia-smi numbers them
    device = os.environ.get("CUDA_VISIBLE_DEVICES", "0").partition(",")[0]
    try:
        query = ["nvidia-smi", f"--id={device}", "--query-gpu=name", "--format=csv,noheader"]
        return subprocess.check_output(query, text=True).strip()
    except (OSError, subprocess.CalledProcessError):
        sys.exit("figures: measuring needs an NVIDIA GPU; tools/figures/render.py alone needs none")


def host_name() -> str:
    model = re.search(r"^model name\s*: (.+)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    return f"{model[1] if model else os.uname().machine}, {len(os.sched_getaffinity(0))} cores"


def main() -> None:
    files = {Path(file).stem: file for file in STEPS}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", nargs="+", choices=files, default=list(files), metavar="STEP", help=", ".join(files))
    parser.add_argument("--build", type=Path, default=ROOT / "build/bench", help="the benchmarks' build folder")
    parser.add_argument("--into", type=Path, default=ROOT / DATA, help=f"default: {DATA}")
    options = parser.parse_args()

    name = _card_name()
    folder = "_".join(word for word in name.split() if not re.fullmatch(r"NVIDIA|GeForce|\d+GB|HBM\w*", word))
    session = Session(options.into / folder, options.build, options.steps)
    unfinished = session.card / "unfinished"
    unfinished.mkdir(parents=True, exist_ok=True)
    session.note(name=name, host=host_name())
    failed = []
    for step in options.steps:
        started, path = time.monotonic(), unfinished / Path(files[step]).name
        try:
            session.free_memory()
            STEPS[files[step]](session, path)
            path.replace(session.card / files[step])
        except Exception:
            traceback.print_exc()
            failed.append(step)
        print(f"{step}: {'failed' if step in failed else 'done'} in {time.monotonic() - started:.1f} s", flush=True)
    if failed:
        sys.exit(f"figures: these steps failed, and keep their earlier results: {', '.join(failed)}")
    shutil.rmtree(unfinished)


if __name__ == "__main__":
    main()
