"""The command line."""

import argparse
import os
import sys

from . import _binding, _build, _info, _paths, _run
from ._bench import command as bench


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m eachwise")
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("info", help="print the versions, card, compiler and cache in use")
    commands.add_parser("build", help="build the PyTorch binding now, and not on first use")
    bench.add_arguments(commands.add_parser("bench", help="check and time eachwise beside PyTorch"))
    run = commands.add_parser("run", help="run a script with eachwise enabled, and say at exit what ran where")
    run.add_argument("-m", dest="as_module", action="store_true", help="the script is a module's name")
    run.add_argument("--all-optimizers", action="store_true", help="fuse any optimizer's step, not only torch.optim's")
    run.add_argument("script", nargs=argparse.PARSER, help="and its arguments")
    return parser


def _build_ahead() -> int:
    _binding.load()
    if built := _build.find_built():
        print(built)
        return 0
    print(
        f"eachwise: the binding cannot be kept in {_paths.cache_root()}: "
        "set EACHWISE_CACHE_DIR to a folder of your own",
        file=sys.stderr,
    )
    return 1


def main() -> int:
    parser = _parser()
    options = parser.parse_args()
    if options.command == "run":
        script, *args = options.script
        if not options.as_module and not os.path.exists(script):
            parser.error(f"run: there is no script {script!r}")
        _run.run_script(script, args, options.as_module, options.all_optimizers)
        return 0
    if options.command == "info":
        print(_info.describe())
        return 0
    try:
        _binding.load()
    except RuntimeError as problem:
        print(problem, file=sys.stderr)
        return 1
    return _build_ahead() if options.command == "build" else bench.run(options)


if __name__ == "__main__":
    sys.exit(main())
