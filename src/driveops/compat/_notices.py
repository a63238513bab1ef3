"""Lines on standard error that a job says once, however many ranks and workers it has."""

import atexit
import os
import sys
import tempfile
import uuid
import zlib
from pathlib import Path

JOB = "DRIVEOPS_COMPAT_JOB"  # names the job to the processes that it starts


def join_job() -> str:
    return os.environ.setdefault(JOB, uuid.uuid4().hex)


def is_first_rank() -> bool:
    return os.environ.get("RANK", os.environ.get("SLURM_PROCID", "0")) == "0"


def say_once(line: str) -> None:
    """The process that makes an empty file for the line is the one to say it."""
    if not is_first_rank():
        return
    try:
        said = Path(tempfile.gettempdir(), f"driveops-{join_job()}-{zlib.crc32(os.fsencode(line)):x}")
        said.touch(exist_ok=False)
        atexit.register(said.unlink, missing_ok=True)
    except FileExistsError:
        return
    except OSError:
        pass  # without a folder to write in, each process says it
    print(f"driveops: {line}", file=sys.stderr)
