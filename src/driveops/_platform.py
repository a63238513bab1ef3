"""What Windows does differently from Linux and macOS."""

import ctypes
import os
import shutil
import signal
import subprocess
import sys
from collections.abc import Sequence

IS_WINDOWS = sys.platform == "win32"
LIBRARY_SUFFIX = ".dll" if IS_WINDOWS else ".so"


def hand_over(command: Sequence[str]) -> int:
    """Runs a program in this one's place. It returns only on Windows, with the status to exit with.

    There `exec` would give the prompt back at once, lose the status, and split arguments at their spaces.
    """
    if not IS_WINDOWS:
        os.execvp(command[0], list(command))
    # The console sends Ctrl-C to both processes, and the program decides whether that ends it.
    previous = signal.signal(signal.SIGINT, lambda number, frame: None)
    try:
        # Left to itself, Windows looks in its own folders before PATH, and finds the bash of WSL.
        status = subprocess.call([shutil.which(command[0]) or command[0], *command[1:]])
    finally:
        signal.signal(signal.SIGINT, previous)
    return ctypes.c_int32(status).value  # a crash's status has the top bit, which `sys.exit` takes as a sign
