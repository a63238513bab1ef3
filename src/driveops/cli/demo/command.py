"""The command's arguments and its course of work."""

import argparse
import os
import sys
from pathlib import Path

from driveops.cli.demo.check import Checker
from driveops.cli.demo.pipeline import perceive
from driveops.cli.demo.table import format_table
from driveops.cli.devices import DEVICE_TYPES, choose_device, describe
from driveops.cli.frames import read_frame, street_scene
from driveops.cli.frames.extra import require_demo_extra
from driveops.cli.frames.text import printable

_SUFFIXES = (".png", ".jpg", ".jpeg", ".pdf", ".svg")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--frame", type=Path, metavar="DIR", help="a folder with a frame.json (default: a generated street)"
    )
    parser.add_argument(
        "--device", choices=DEVICE_TYPES, help="default: a GPU on which the kernels run, or else the CPU"
    )
    parser.add_argument(
        "--output",
        type=Path,
        metavar="FILE",
        default=Path("driveops-demo.png"),
        help=f"the picture to write: {', '.join(_SUFFIXES)} (default: %(default)s)",
    )


def run(options: argparse.Namespace) -> int:
    """Return 0 if every operator agrees with its reference, and 1 if not."""
    require_demo_extra("matplotlib", "numpy", "PIL")
    _check_output(options.output)
    from driveops.cli.demo.picture import save_picture  # needs the demo extra

    device, gpu_problem = choose_device(options.device)
    frame = street_scene() if options.frame is None else read_frame(options.frame)
    source = "generated street" if options.frame is None else printable(options.frame.resolve().name)
    title = (
        f"{source} (cameras: {len(frame.cameras)}, points: {len(frame.points):,}, boxes: {len(frame.boxes)})"
    )
    print(f"Frame: {title}\nDevice: {describe(device)}")
    if gpu_problem:
        print(f"The GPU is not used: {gpu_problem}")
    print(flush=True)

    checker = Checker(device)
    results = perceive(frame, checker)
    print(format_table(checker.checks), flush=True)
    save_picture(options.output, title, frame, results, checker.checks)
    print(f"\nWrote {printable(str(options.output))}")

    failed = [name for name, check in checker.checks.items() if not check.passed]
    if failed:
        print(f"driveops demo: past the tolerance: {', '.join(failed)}", file=sys.stderr)
    return 1 if failed else 0


def _check_output(path: Path) -> None:
    if path.is_dir():
        raise ValueError(f"--output {path} is a folder; name a file, such as {path / 'demo.png'}")
    if path.suffix.lower() not in _SUFFIXES:
        raise ValueError(f"--output {path} must end in one of {', '.join(_SUFFIXES)}")
    if not path.parent.is_dir():
        raise ValueError(f"--output {path}: there is no folder {path.parent}")
    if not os.access(path if path.exists() else path.parent, os.W_OK):
        raise ValueError(f"--output {path} is not writable")
