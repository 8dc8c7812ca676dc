"""Times nvcc on a file with one transform, written with eachwise and with CUB. Needs no GPU."""

import argparse
import resource
import subprocess
from pathlib import Path

HERE = Path(__file__).resolve().parent
FLAGS = ["-std=c++20", "-O3", "-arch=sm_90", "--extended-lambda", "-c", "-o", "/dev/null"]


def compile_seconds(source: str, includes: list[Path]) -> float:
    """Processor time, which other work on the machine disturbs less than it does wall time."""
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    subprocess.run(["nvcc", *FLAGS, *(f"-I{path}" for path in includes), HERE / source], check=True)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cccl", type=Path, help="a second CCCL to time: the folder that holds cub/")
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()

    builds = {"eachwise": ("eachwise.cu", [HERE.parents[1] / "include"]), "the toolkit's CUB": ("cub.cu", [])}
    if arguments.cccl:
        builds["the second CUB"] = ("cub.cu", [arguments.cccl])
    rounds = [{name: compile_seconds(*build) for name, build in builds.items()} for _ in range(arguments.repeats)]
    best = {name: min(times[name] for times in rounds) for name in builds}
    for name, seconds in best.items():
        ratio = "" if name == "eachwise" else f"   eachwise takes {best['eachwise'] / seconds:.2f} of that"
        print(f"{name:18} {seconds:5.2f} s{ratio}")


if __name__ == "__main__":
    main()
