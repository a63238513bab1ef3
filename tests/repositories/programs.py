"""Starts another project's programs as a user does."""

import os
import subprocess
import sys
from pathlib import Path

CUDA_IS_CPU = Path(__file__).with_name("cuda_is_cpu")


def driveops_run(*arguments, cwd, path=()):
    """What `driveops run ARGUMENTS` prints, with the folders of `path` as PYTHONPATH. It must succeed."""
    finished = subprocess.run(
        [sys.executable, "-m", "driveops", "run", *map(str, arguments)],
        cwd=cwd,
        env=os.environ | {"PYTHONPATH": os.pathsep.join(map(str, path)), "CUDA_VISIBLE_DEVICES": ""},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    assert finished.returncode == 0, finished.stdout[-6000:]
    return finished.stdout
