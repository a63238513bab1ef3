"""Parses the command line and runs one subcommand."""

import argparse
import importlib
import io
import sys
from collections.abc import Sequence
from types import ModuleType

import driveops

# Each command's module and summary. Only the module of the chosen command is imported. It has `add_arguments`
# and `run`, except that `driveops run` parses its own arguments, among which are Python's flags.
_COMMANDS = {
    "demo": ("driveops.cli.demo", "run the five core operators on a driving frame and draw the results"),
    "check": ("driveops_testing.check.command", "compare every operator with its reference, on each device"),
    "bench": (
        "driveops_testing.bench.command",
        "time the operators beside their peers and the hardware's floor",
    ),
    "run": (
        "driveops.cli.run",
        "run a Python program with driveops behind the operator libraries that it imports",
    ),
    "install": ("driveops.cli.install", "install the libraries that a family of models is written on"),
    "info": ("driveops.cli.info", "show the versions, instruction set, threads, CUDA and served libraries"),
}


def main(argv: Sequence[str] | None = None) -> int:
    # A pipe on Windows has a code page, too small for some names.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    words = list(sys.argv[1:] if argv is None else argv)
    chosen = next((word for word in words if not word.startswith("-")), "")
    try:
        status: int = _module_of("run").main(words[1:]) if words[:1] == ["run"] else _run(chosen, words)
    except (ValueError, OSError) as error:
        print(f"driveops {chosen}: {error}", file=sys.stderr)
        return 2
    return status


def _module_of(command: str) -> ModuleType:
    return importlib.import_module(_COMMANDS[command][0])


def _run(chosen: str, words: list[str]) -> int:
    parser = argparse.ArgumentParser(prog="driveops", description=driveops.__doc__)
    parser.add_argument("--version", action="version", version=f"driveops {driveops.__version__}")
    commands = parser.add_subparsers(dest="command", required=True)
    for name, (_, summary) in _COMMANDS.items():
        subparser = commands.add_parser(name, help=summary, description=summary)
        if name == chosen != "run":
            _module_of(name).add_arguments(subparser)
    options = parser.parse_args(words)
    status: int = _module_of(options.command).run(options)
    return status
