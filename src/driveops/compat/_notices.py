"""Lines on standard error that a job says once, however many ranks and workers it has."""

import atexit
import multiprocessing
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
        atexit.register(_forget, said)
    except FileExistsError:
        return
    except OSError:
        pass  # without a folder to write in, each process says it
    print(f"driveops: {line}", file=sys.stderr)


def _forget(said: Path) -> None:
    """A spawned worker, unlike a forked one, runs this too, and the next epoch's would say the line again."""
    if multiprocessing.parent_process() is None:
        said.unlink(missing_ok=True)
