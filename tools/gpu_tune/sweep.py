"""Tries each alternative of each setting by itself, on a development build, and says which values won."""

import argparse
import ctypes
import json
import statistics
import sys
import time
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

import torch
from jobs import Job, Timing
from settings import Setting, read_settings

from driveops import _native

_LEAST_GAIN = 1.03  # below which a difference may be noise
_KERNELS_SHOWN = 8


@dataclass(frozen=True)
class Trial:
    job: str
    setting: str  # "" for the defaults
    value: int
    problem: str
    timing: Timing


def trials_of(name: str, job: Job, settings: Sequence[Setting]) -> Iterator[Trial]:
    """The defaults come first and last, since clocks drift."""
    yield Trial(name, "", 0, job.problem(), job.timing())
    for setting in settings:
        for value in setting.alternatives if name in setting.jobs else ():
            with setting.at(value):
                trial = Trial(name, setting.name, value, job.problem(), job.timing())
            yield trial
    yield Trial(name, "", 0, "", job.timing())


def gains_of(setting: Setting, trials: Sequence[Trial]) -> dict[int, float]:
    """For each alternative that was right on all its jobs, the geometric mean of its speed-ups."""
    gains = {}
    for value in setting.alternatives:
        own = [trial for trial in trials if (trial.setting, trial.value) == (setting.name, value)]
        if len(own) == len(setting.jobs) and not any(trial.problem for trial in own):
            gains[value] = statistics.geometric_mean(
                _default(trial.job, trials).timing.cost() / trial.timing.cost() for trial in own
            )
    return gains


def _default(job: str, trials: Sequence[Trial]) -> Trial:
    own = (trial for trial in trials if trial.job == job and not trial.setting)
    return min(own, key=lambda trial: trial.timing.cost())


def summary_lines(settings: Sequence[Setting], trials: Sequence[Trial]) -> Iterator[str]:
    shown = [_default(job, trials) for job in dict.fromkeys(trial.job for trial in trials)]
    verdicts = []
    for setting in settings:
        gains = gains_of(setting, trials)
        best = max(gains, key=gains.__getitem__, default=None)
        verdict = f"keep {setting.default}" if len(gains) == len(setting.alternatives) else "UNDECIDED"
        if best is not None and gains[best] >= _LEAST_GAIN:
            verdict = f"CHANGE {setting.default} to {best}"
            shown += [trial for trial in trials if (trial.setting, trial.value) == (setting.name, best)]
        others = ", ".join(f"{value}: {gain:.2f}x" for value, gain in gains.items())
        verdicts.append(f"{setting.name:<42}{verdict:<34}{others}")
    for trial in sorted(shown, key=lambda trial: trial.job):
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
    parser.add_argument("--seconds", type=float, required=True, help="after which no job is started")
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

    names = list(dict.fromkeys(job for setting in settings for job in setting.jobs))
    device = torch.device("cpu" if options.rehearse else "cuda")
    # The emulator takes all tensors once it is on, so its jobs get the CPU's values beforehand.
    prepared = {name: Job(name, device) for name in names if options.rehearse}
    if options.rehearse:
        backends.emulate("shuffled")

    options.output.mkdir(parents=True, exist_ok=True)
    trials: list[Trial] = []
    while names and time.monotonic() < deadline:
        name = names.pop(0)
        print(name, flush=True)
        trials += trials_of(name, prepared.get(name) or Job(name, device), settings)
        # Each time, so that a run that is stopped leaves what it had.
        summary = "\n".join(summary_lines(settings, trials))
        (options.output / "summary.txt").write_text(f"{summary}\n")
        (options.output / "trials.json").write_text(json.dumps([*map(asdict, trials)], indent=1) + "\n")
    print("", *summary_lines(settings, trials), sep="\n")
    if names:
        print(f"Out of time before {', '.join(names)}")
    print(
        "A rehearsal: these times are the emulator's." if options.rehearse else torch.cuda.get_device_name()
    )
    return int(bool(names) or any(trial.problem for trial in trials))


if __name__ == "__main__":
    sys.exit(main())
