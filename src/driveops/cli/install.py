"""`driveops install`: the libraries that a family of models is written on, with nothing compiled."""

import argparse
import importlib.metadata
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

from driveops.cli.stacks import pure_wheel, survey
from driveops.cli.stacks.table import STACKS

# mmcv's distributions share a folder, so removing one leaves the other's record without its files.
_ALONE = "--no-deps", "--ignore-installed"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.formatter_class = argparse.RawDescriptionHelpFormatter
    parser.epilog = "\n".join(["stacks:", *(f"  {name:<13} {each.summary}" for name, each in STACKS.items())])
    parser.add_argument("stack", choices=STACKS, metavar="STACK", help="one of those below")
    parser.add_argument("--dry-run", action="store_true", help="list what is missing, and install nothing")


def run(options: argparse.Namespace) -> int:
    stack = STACKS[options.stack]
    if obstacles := survey.obstacles(stack):
        found = ", ".join(f"{each.module} {survey.found_version(each.module)}" for each in obstacles)
        raise ValueError(
            f"{options.stack} does not go with what is here: {found}. Nothing was changed. "
            f"Use a new environment, or {survey.removal(obstacles)}"
        )
    libraries, packages = survey.absent_libraries(stack), survey.absent(stack.packages)
    wheels = [each.release for each in libraries if not each.is_source] + survey.absent(stack.kits)
    sources = [each.release for each in libraries if each.is_source]
    print(f"Missing: {' '.join([*sources, *wheels, *packages]) or 'nothing'}", flush=True)
    if options.dry_run:
        return 0
    if packages:  # torchvision would bring its own torch
        _pip_install([f"torch=={importlib.metadata.version('torch')}", *packages])
    if wheels:
        _pip_install([*_ALONE, *wheels])
    if sources:
        install_without_setup(sources)
    return 0


def install_without_setup(releases: Sequence[str]) -> None:
    """The wheels stay out of pip's cache, where an ordinary install would take them for the real ones."""
    with tempfile.TemporaryDirectory() as folder:
        backend = Path(folder, "setuptools")
        backend.mkdir()
        (backend / "__init__.py").touch()
        shutil.copy(pure_wheel.__file__, backend / "build_meta.py")
        flags = *_ALONE, "--no-build-isolation", "--use-pep517", "--no-cache-dir"
        _pip_install([*flags, *releases], os.environ | {"PYTHONPATH": folder})


def _pip_install(arguments: Sequence[str], environment: Mapping[str, str] | None = None) -> None:
    if survey.absent("pip"):
        raise OSError("this environment has no pip. `python -m ensurepip` adds it")
    # The kits' pins are not met, on purpose.
    command = [sys.executable, "-m", "pip", "install", "--no-warn-conflicts", *arguments]
    if subprocess.run(command, env=environment).returncode:
        raise OSError("pip failed, as it says above. Running this command again goes on from there")
