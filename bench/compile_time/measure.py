"""Times nvcc on a file with one transform, written with eachwise and with CUB. Needs no GPU."""

import argparse
import resource
import subprocess
from pathlib import Path

HERE = Path(__file__).resolve().parent
FLAGS = ["-std=c++20", "-O3", "-arch=sm_90", "--extended-lambda", "-c", "-o", "/dev/null"]


def compile_seconds(source: str, flags: list[str]) -> float:
    """Processor time, which other work on the machine disturbs less than it does wall time."""
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    subprocess.run(["nvcc", *FLAGS, *flags, HERE / source], check=True)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cccl", type=Path, help="a second CCCL to time: the folder that holds cub/")
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()

    include = f"-I{HERE.parents[1] / 'include'}"
    ours = {"eachwise": [include], "without convenience includes": [include, "-DEACHWISE_NO_CONVENIENCE_INCLUDES"]}
    peers = {"the toolkit's CUB": [], **({"the second CUB": [f"-I{arguments.cccl}"]} if arguments.cccl else {})}
    builds = {name: ("eachwise.cu" if name in ours else "cub.cu", flags) for name, flags in (ours | peers).items()}
    rounds = [{name: compile_seconds(*build) for name, build in builds.items()} for _ in range(arguments.repeats)]
    best = {name: min(times[name] for times in rounds) for name in builds}
    for name, seconds in best.items():
        print(f"{name:28} {seconds:5.2f} s   {seconds / min(best[peer] for peer in peers):.2f} of the faster CUB's")


if __name__ == "__main__":
    main()
