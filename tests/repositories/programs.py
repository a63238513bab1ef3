"""Starts another project's programs as a user does."""

import os
import socket
import subprocess
import sys
from pathlib import Path

CUDA_IS_CPU = Path(__file__).with_name("cuda_is_cpu")
_BUILD = Path(__file__).parents[2] / "build"


def driveops_run(*arguments, cwd, path=(), stack=None):
    """What `driveops run ARGUMENTS` prints, with the folders of `path` as PYTHONPATH. It must succeed.

    `stack` names an environment that `driveops install` has filled. Without one, it runs in this one.
    """
    python = _BUILD / stack / "bin/python" if stack else sys.executable
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        port = str(unused.getsockname()[1])
    ports = {"PORT": port, "MASTER_PORT": port, "MASTER_HOST": f"127.0.0.1:{port}"}  # for the launchers
    finished = subprocess.run(
        [python, "-m", "driveops", "run", *map(str, arguments)],
        cwd=cwd,
        env=os.environ | ports | {"PYTHONPATH": os.pathsep.join(map(str, path)), "CUDA_VISIBLE_DEVICES": ""},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    assert finished.returncode == 0, finished.stdout[-6000:]
    return finished.stdout
