"""`driveops run`: Python itself, set up to call `driveops.compat.install()` when it is needed."""

import argparse
import os
import sys

from driveops.compat._install import reach_child_processes
from driveops.compat._notices import JOB


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--report", action="store_true", help="list what was replaced, when the program ends")
    parser.add_argument("-m", dest="module", nargs=argparse.REMAINDER, help="a module and its arguments")
    parser.add_argument("script", nargs=argparse.REMAINDER, help="a script and its arguments")


def run(options: argparse.Namespace) -> int:
    program = ["-m", *options.module, *options.script] if options.module else options.script
    if not program:
        raise ValueError("a script, or -m and a module, must follow")
    os.environ.pop(JOB, None)  # this is a new one
    reach_child_processes()
    if options.report:
        os.environ["DRIVEOPS_COMPAT_REPORT"] = "1"
    os.execv(sys.executable, [sys.executable, *program])
