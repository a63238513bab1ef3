"""Tries each alternative of each setting by itself, on a development build, and says which values won."""

import argparse
import ctypes
import faulthandler
import json
import math
import statistics
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from dataclasses import asdict, dataclass, replace
from functools import lru_cache, partial
from pathlib import Path

import torch
from jobs import Job, Timing
from restarts import FINISHED_WITH_PROBLEMS
from settings import Setting, read_settings

from driveops import _native

_MIN_GAIN = 1.03  # below which a difference may be noise
_KERNELS_SHOWN = 8
_TRIAL_SECONDS = 60  # after which a kernel is taken to hang


@dataclass(frozen=True)
class Trial:
    job: str
    setting: str  # "" for the defaults
    value: int
    problem: str
    timing: Timing | None  # None if it ended its process


Step = tuple[str, Setting | None, int]  # a job, with a setting at a value or with the defaults


def steps_after(trials: Sequence[Trial], settings: Sequence[Setting]) -> list[Step]:
    """A job's defaults come first and last, since clocks drift. If they crash, so would the rest."""
    given_up = {trial.job for trial in trials if not trial.setting and not trial.timing}
    steps: list[Step] = []
    for job in dict.fromkeys(job for setting in settings for job in setting.jobs if job not in given_up):
        others = [(job, each, value) for each in settings if job in each.jobs for value in each.alternatives]
        steps += [(job, None, 0), *others, (job, None, 0)]
    return steps[sum(trial.job not in given_up for trial in trials) :]


def _read_trials(path: Path) -> list[Trial]:
    rows = json.loads(path.read_text())
    return [Trial(**row | {"timing": row["timing"] and Timing(**row["timing"])}) for row in rows]


def _write_report(folder: Path, settings: Sequence[Setting], trials: Sequence[Trial]) -> None:
    (folder / "summary.txt").write_text("".join(f"{line}\n" for line in summary_lines(settings, trials)))
    (folder / "trials.json").write_text(json.dumps([*map(asdict, trials)], indent=1) + "\n")


def gains_of(setting: Setting, trials: Sequence[Trial]) -> dict[int, float]:
    """For each alternative that was right on all its jobs, the geometric mean of its speed-ups."""
    gains = {}
    for value in setting.alternatives:
        own = [trial for trial in trials if (trial.setting, trial.value) == (setting.name, value)]
        if len(own) == len(setting.jobs) and not any(trial.problem for trial in own):
            gains[value] = statistics.geometric_mean(
                _cost(_default(trial.job, trials)) / _cost(trial) for trial in own
            )
    return gains


def _cost(trial: Trial) -> float:
    return trial.timing.cost() if trial.timing else math.inf


def _default(job: str, trials: Sequence[Trial]) -> Trial:
    return min((trial for trial in trials if trial.job == job and not trial.setting), key=_cost)


def summary_lines(settings: Sequence[Setting], trials: Sequence[Trial]) -> Iterator[str]:
    shown = [_default(job, trials) for job in dict.fromkeys(trial.job for trial in trials)]
    verdicts = []
    for setting in settings:
        gains = gains_of(setting, trials)
        best = max(gains, key=gains.__getitem__, default=None)
        verdict = f"keep {setting.default}" if len(gains) == len(setting.alternatives) else "UNDECIDED"
        if best is not None and gains[best] >= _MIN_GAIN:
            verdict = f"CHANGE {setting.default} to {best}"
            shown += [trial for trial in trials if (trial.setting, trial.value) == (setting.name, best)]
        others = ", ".join(f"{value}: {gain:.2f}x" for value, gain in gains.items())
        verdicts.append(f"{setting.name:<42}{verdict:<34}{others}")
    for trial in sorted(shown, key=lambda trial: trial.job):
        if not trial.timing:
            continue
        kernels = list(trial.timing.kernel_seconds.items())
        total = sum(seconds for _, seconds in kernels)
        yield f"{_label(trial)}: wall {trial.timing.wall_seconds * 1e6:.0f} us, kernels {total * 1e6:.0f} us"
        yield from (f"{seconds * 1e6:>12.1f} us  {kernel}" for kernel, seconds in kernels[:_KERNELS_SHOWN])
    yield from ("", *verdicts)
    yield from (f"WRONG: {_label(trial)}: {trial.problem}" for trial in trials if trial.problem)


def _label(trial: Trial) -> str:
    return f"{trial.job} with " + (f"{trial.setting} = {trial.value}" if trial.setting else "the defaults")


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="gpu_tune", description=__doc__)
    parser.add_argument("settings", nargs="*", metavar="PREFIX", help="of the settings to try; default: all")
    parser.add_argument("--output", type=Path, required=True, help="for summary.txt and trials.json")
    parser.add_argument("--seconds", type=float, required=True, help="after which no trial is started")
    parser.add_argument("--resume", action="store_true", help="after the trials in the output")
    parser.add_argument("--rehearse", action="store_true", help="on the emulator")
    options = parser.parse_args(arguments)
    deadline = time.monotonic() + options.seconds
    if options.rehearse:
        sys.path.append(str(Path(__file__).parents[2] / "tests"))
        import backends
    library = backends.emulator() if options.rehearse else ctypes.CDLL(_native.find_library("cuda"))
    settings = [each for each in read_settings(library) if each.name.startswith((*options.settings,) or "")]
    if not settings:
        parser.error(f"no setting starts with {' or '.join(options.settings)}")

    trials = _read_trials(options.output / "trials.json") if options.resume else []
    steps = steps_after(trials, settings)
    device = torch.device("cpu" if options.rehearse else "cuda")
    job_of = lru_cache(None if options.rehearse else 1)(partial(Job, device=device))
    if options.rehearse:
        # The emulator takes all tensors once it is on, so its jobs get the CPU's values beforehand.
        for name, _, _ in steps:
            job_of(name)
        backends.emulate("shuffled")

    options.output.mkdir(parents=True, exist_ok=True)
    while steps and time.monotonic() < deadline:
        name, setting, value = steps.pop(0)
        # This stands in the report unless the process lives to replace it.
        trial = Trial(name, setting.name if setting else "", value, "it raised, crashed or hung", None)
        _write_report(options.output, settings, [*trials, trial])
        print(_label(trial), flush=True)
        faulthandler.dump_traceback_later(_TRIAL_SECONDS * (10 if options.rehearse else 1), exit=True)
        job = job_of(name)
        with setting.at(value) if setting else nullcontext():
            trials.append(replace(trial, problem=job.problem(), timing=job.timing()))
        faulthandler.cancel_dump_traceback_later()
    _write_report(options.output, settings, trials)
    print("", *summary_lines(settings, trials), sep="\n")
    if steps:
        print(f"Out of time before {', '.join(dict.fromkeys(name for name, _, _ in steps))}")
    print(
        "A rehearsal: these times are the emulator's." if options.rehearse else torch.cuda.get_device_name()
    )
    return FINISHED_WITH_PROBLEMS if steps or any(trial.problem for trial in trials) else 0


if __name__ == "__main__":
    sys.exit(main())
