"""`driveops run`: Python itself, set up to call `driveops.compat.install()` when it is needed."""

import argparse
import os
import re
import sys
import textwrap
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from driveops._platform import hand_over
from driveops.compat._children import REPORT, reach_child_processes
from driveops.compat._ecosystems import choose, discover
from driveops.compat._notices import JOB

# A group of Python's short flags. A flag that takes a value ends it, as in -uWignore or -um.
_SHORT_FLAGS = re.compile(r"-(?P<switches>[^cmWX]*)(?P<last>[cmWX]?)(?P<value>.*)", re.DOTALL)
_LONG_FLAGS_WITH_A_VALUE = {"--check-hash-based-pycs"}
_FLAGS_THAT_SKIP_THE_HOOK = {"I": "ignore PYTHONPATH", "E": "ignore PYTHONPATH", "S": "skip sitecustomize"}


def main(arguments: Sequence[str]) -> int:
    own, for_python = _split(arguments)
    options = _parser().parse_args(own)
    if not for_python:
        raise ValueError("a script, or -m and a module, must follow")
    ecosystems = choose(options.only)
    os.environ.pop(JOB, None)  # this is a new one
    reach_child_processes(ecosystems, options.force)
    if options.report:
        os.environ[REPORT] = "1"
    if for_python[0].endswith(".sh"):  # a repository's launcher, whose `python` is to be this one
        os.environ["PATH"] = os.pathsep.join([str(Path(sys.executable).parent), *os.get_exec_path()])
        return hand_over(["bash", *for_python])
    return hand_over([sys.executable, *for_python])


def _parser() -> argparse.ArgumentParser:
    ecosystems = (
        textwrap.fill(f"  {name:<12} {record.summary}", 79, subsequent_indent=15 * " ")
        for name, record in discover().items()
    )
    parser = argparse.ArgumentParser(
        prog="driveops run",
        usage="%(prog)s [options] [Python's flags] (SCRIPT | -m MODULE | -c CODE | -) [arguments]",
        description="Run a Python program with driveops behind the operator libraries that it imports.\n"
        "Python's flags work as usual, except -I, -E and -S. A SCRIPT that ends in .sh runs in bash.",
        epilog="\n".join(["ecosystems:", *ecosystems]),
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    names: dict[str, Any] = {"action": "extend", "type": _names, "metavar": "NAME[,NAME]"}
    parser.add_argument("--only", **names, help="serve just these ecosystems")
    parser.add_argument("--force", **names, default=[], help="stand in for these packages, even if installed")
    parser.add_argument("--report", action="store_true", help="list what was replaced, when the program ends")
    return parser


def _names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",")]


def _split(arguments: Sequence[str]) -> tuple[list[str], list[str]]:
    """Our options, and Python's command line. They may be mixed, up to where the program is named."""
    own: list[str] = []
    for_python: list[str] = []
    rest = list(arguments)
    while rest and rest[0].startswith("-") and rest[0] not in ("-", "--"):
        flag, target, count = rest[0], for_python, 1
        if flag.partition("=")[0] in ("--only", "--force", "--report", "--help", "-h"):
            target, count = own, 1 + (flag in ("--only", "--force"))
        elif flag.startswith("--"):
            count += flag in _LONG_FLAGS_WITH_A_VALUE
        elif group := _SHORT_FLAGS.fullmatch(flag):
            _refuse_flags_that_skip_the_hook(group["switches"])
            if group["last"] in ("c", "m"):
                break
            count += bool(group["last"] and not group["value"])
        target += rest[:count]
        del rest[:count]
    return own, for_python + rest


def _refuse_flags_that_skip_the_hook(switches: str) -> None:
    for switch in switches:
        if effect := _FLAGS_THAT_SKIP_THE_HOOK.get(switch):
            raise ValueError(
                f"-{switch} makes Python {effect}, so the program would run without driveops. "
                "Leave the flag out, or call driveops.compat.install() at the start of the program"
            )
