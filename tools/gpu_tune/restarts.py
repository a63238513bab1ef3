"""A bad access ends all use of the GPU in a process, so the sweep goes on in a new one."""

import subprocess
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

FINISHED_WITH_PROBLEMS = 3  # an exit status that neither Python nor argparse gives
_RESERVED_SECONDS = 30  # for the trial that is running when the time is up


def sweep_to_the_end(
    command: Sequence[str], output: Path, deadline: float, environment: Mapping[str, str]
) -> int:
    """`command` starts sweep.py, and `deadline` is on the monotonic clock."""
    trials = output / "trials.json"
    trials.unlink(missing_ok=True)
    recorded = ""
    while (seconds := deadline - time.monotonic()) >= 1:
        options = [f"--output={output}", f"--seconds={seconds - _RESERVED_SECONDS}"]
        options += ["--resume"] if recorded else []
        run = subprocess.run(["timeout", f"{seconds:.0f}", *command, *options], env=environment, check=False)
        before, recorded = recorded, trials.read_text() if trials.exists() else ""
        if run.returncode in (0, FINISHED_WITH_PROBLEMS) or recorded == before:
            return run.returncode
    return 1
