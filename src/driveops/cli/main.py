"""Parses the command line and runs one subcommand."""

import argparse
import sys
from collections.abc import Sequence

import driveops
from driveops.cli import bench, check, demo, info, run

_COMMANDS = {
    "demo": (demo, "run the five core operators on a driving frame and draw the results"),
    "check": (check, "compare every operator with its reference, on each device"),
    "bench": (bench, "time the operators beside their peers and the hardware's floor"),
    "run": (run, "run a script or module with driveops behind mmcv, vendored extensions and mx_driving"),
    "info": (info, "show the versions, instruction set, threads and CUDA"),
}


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="driveops", description=driveops.__doc__)
    parser.add_argument("--version", action="version", version=f"driveops {driveops.__version__}")
    commands = parser.add_subparsers(dest="command", required=True)
    for name, (module, summary) in _COMMANDS.items():
        module.add_arguments(commands.add_parser(name, help=summary, description=summary))
    options = parser.parse_args(argv)
    try:
        status: int = _COMMANDS[options.command][0].run(options)
    except (ValueError, OSError) as error:
        print(f"driveops {options.command}: {error}", file=sys.stderr)
        return 2
    return status
