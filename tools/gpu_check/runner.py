"""Runs commands against one deadline, and keeps what they said."""

import os
import subprocess
import time
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]

OK, FAILED, TIMED_OUT, NOT_RUN = "ok", "FAILED", "TIMED OUT", "NOT RUN"
CUT_SHORT = "cut short"  # a stage that only fills the time that is left


@dataclass(frozen=True)
class Outcome:
    stage: str
    result: str
    log: str
    seconds: float = 0

    def line(self) -> str:
        last = self.log.strip().rpartition("\n")[2].strip("= ")
        return f"{self.stage:<47}{self.result:<10}{self.seconds:>4.0f} s  {last[:62]}"


class Runner:
    def __init__(self, seconds: float) -> None:
        self.deadline = time.monotonic() + seconds
        self.environment = os.environ | {"PYTHONUNBUFFERED": "1"}

    def run(self, stage: str, command: list[str], reserve: float = 0, **environment: str) -> Outcome:
        """`reserve` is the seconds that it must leave for later stages."""
        start = time.monotonic()
        limit = round(self.deadline - reserve - start)
        if limit < 1:  # or dozens of late stages, each slow to start and to stop, would use up the reserve
            return Outcome(stage, TIMED_OUT, "no time was left to start it")
        # `timeout` also ends the command's children. An interrupt lets pytest print the failures so far.
        done = subprocess.run(
            ["timeout", "--signal=INT", "--kill-after=5", str(limit), *command],
            cwd=ROOT,
            env=self.environment | environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
            check=False,
        )
        seconds = time.monotonic() - start
        result = OK if done.returncode == 0 else TIMED_OUT if seconds >= limit else FAILED
        tail = [] if result == OK else [line[:160] for line in done.stdout.splitlines()[-10:]]
        print(f"{stage}: ended with {done.returncode}", *tail, sep="\n    ", flush=True)
        return Outcome(stage, result, done.stdout, seconds)
