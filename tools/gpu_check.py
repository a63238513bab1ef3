"""Everything that needs a GPU, offline and in under 8 minutes, with the torch that this Python has.

It builds, runs the tests and compute-sanitizer side by side, then the benchmark alone, and prints a summary last.
Logs and the benchmark's JSON go to --output. A stage that fails makes it fail; a missed target does not.
"""

import argparse
import importlib.metadata
import json
import os
import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from gpu_targets import target_lines

ROOT = Path(__file__).resolve().parents[1]
BUILD = ROOT / "build/gpu-check"
TOTAL_SECONDS = 465
BENCH_SECONDS = 70  # kept back from the tests, for the benchmark without torch.compile

TESTS = {
    "values": ["tests/suite/test_values.py", "-k", "fast or not ordered"],
    "values, deterministic": ["tests/suite/test_values.py", "-k", "ordered"],
    "compile and transforms": ["tests/suite/test_transforms.py"],
    "operators": [
        "tests/camera",
        "tests/boxes",
        "tests/suite/test_arguments.py",
        "tests/suite/test_threads.py",
    ],
    "determinism and widths": ["tests/cuda/test_kernels.py"],
    "streams, graphs, devices": ["tests/cuda/test_gpu.py", "tests/cuda/test_devices.py"],
    "past 2^31 elements": ["tests/suite/test_large.py", "-m", "large"],
}


@dataclass(frozen=True)
class Outcome:
    stage: str
    result: str  # "ok", "FAILED", "TIMED OUT" or "NOT RUN"
    seconds: float
    last_line: str


class Stages:
    def __init__(self, output: Path, rehearsal: bool) -> None:
        self.output, self.rehearsal = output, rehearsal
        self.device = "cpu" if rehearsal else "cuda"
        self.deadline = time.monotonic() + TOTAL_SECONDS * (10 if rehearsal else 1)
        self.environment = os.environ | {"PYTHONUNBUFFERED": "1"}

    def run(self, stage: str, command: list[str], reserve: float = 0, **environment: str) -> Outcome:
        """`reserve` is the seconds that it must leave for later stages."""
        start = time.monotonic()
        limit = max(self.deadline - reserve - start, 1)
        log = self.output / ("".join(letter if letter.isalnum() else "_" for letter in stage) + ".log")
        with log.open("wb") as stream:
            # `timeout` also ends the command's children, which would share the GPU with the benchmark.
            status = subprocess.call(
                ["timeout", "--signal=KILL", f"{limit:.0f}", *command],
                cwd=ROOT,
                env=self.environment | environment,
                stdin=subprocess.DEVNULL,
                stdout=stream,
                stderr=subprocess.STDOUT,
            )
        seconds = time.monotonic() - start
        result = "ok" if status == 0 else "TIMED OUT" if seconds >= limit - 1 else "FAILED"
        lines = log.read_text(errors="replace").strip().splitlines() or [""]
        print(f"{stage}: {result}", *(lines[-25:] if status else []), sep="\n    ", flush=True)
        return Outcome(stage, result, seconds, lines[-1].strip("= "))

    def build(self) -> Outcome:
        command = [
            sys.executable,
            "-m",
            "pip",
            "install",
            "--verbose",
            "--no-index",
            "--no-deps",
            "--no-build-isolation",
        ]
        command += ["--config-settings", f"build-dir={BUILD / 'cmake'}"]
        if _is_installed_editable():  # which would hide any other copy
            command += ["--editable", "."]
        else:
            command += ["--upgrade", "--target", str(BUILD / "site"), "."]
            paths = [str(BUILD / "site"), os.environ.get("PYTHONPATH")]
            self.environment["PYTHONPATH"] = os.pathsep.join(filter(None, paths))
        architectures = {"TORCH_CUDA_ARCH_LIST": "9.0" if self.rehearsal else ""}  # none: this machine's GPU
        return self.run("build", command, DRIVEOPS_CUDA="ON", **architectures)

    def check(self) -> Outcome:
        return self.run("driveops check", self._driveops("check"), BENCH_SECONDS)

    def test(self, stage: str) -> Outcome:
        if self.rehearsal and "large" in TESTS[stage]:
            return Outcome(stage, "NOT RUN", 0, "too slow for the emulator")
        command = [
            sys.executable,
            "-m",
            "pytest",
            "-q",
            "--tb=short",
            "--maxfail=20",
            "-p",
            "no:cacheprovider",
        ]
        command += ["--kernels", "rehearsal" if self.rehearsal else "cuda", *TESTS[stage]]
        prefix = ["tools/with_sanitizers.sh", "--hollow-gpus"] if self.rehearsal else []
        return self.run(stage, [*prefix, *command], BENCH_SECONDS, OMP_NUM_THREADS="2")

    def sanitize(self, tool: str) -> Outcome:
        folders = [os.environ["PATH"], f"{os.environ.get('CUDA_HOME', '/usr/local/cuda')}/bin"]
        sanitizer = shutil.which("compute-sanitizer", path=os.pathsep.join(folders))
        if sanitizer is None:
            return Outcome(tool, "NOT RUN", 0, "compute-sanitizer is not installed")
        command = [sanitizer, "--tool", tool, "--error-exitcode", "1", "--kernel-name", "kns=driveops"]
        command += ["--require-cuda-init", "no" if self.rehearsal else "yes", *self._driveops("check")]
        # Without torch's cache, each tensor is an allocation whose ends memcheck knows.
        return self.run(tool, command, BENCH_SECONDS, PYTORCH_NO_CUDA_MEMORY_CACHING="1", OMP_NUM_THREADS="2")

    def bench(self, stage: str, *options: str) -> Outcome:
        variants = ["small"] if self.rehearsal else ["model", "channels-last"]
        command = [
            *self._driveops("bench"),
            "--rounds",
            "3",
            "--json",
            str(self.output / "bench.json"),
            *options,
        ]
        return self.run(stage, command + [f"--variant={variant}" for variant in variants])

    def _driveops(self, command: str) -> list[str]:
        return [sys.executable, "-m", "driveops", command, "--device", self.device]


def _is_installed_editable() -> bool:
    origins = (
        found.read_text("direct_url.json") for found in importlib.metadata.distributions(name="driveops")
    )
    return any(json.loads(origin or "{}").get("dir_info", {}).get("editable") for origin in origins)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output", type=Path, default=BUILD / "logs")
    parser.add_argument(
        "--rehearse", action="store_true", help="without a GPU: the emulator, and the CPU's benchmark"
    )
    options = parser.parse_args()
    options.output.mkdir(parents=True, exist_ok=True)
    report = options.output / "bench.json"
    report.unlink(missing_ok=True)
    stages = Stages(options.output.resolve(), options.rehearse)

    outcomes = [stages.build()]
    if outcomes[0].result == "ok":
        with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
            running = [pool.submit(stages.check), *(pool.submit(stages.test, stage) for stage in TESTS)]
            running += [pool.submit(stages.sanitize, tool) for tool in ("memcheck", "racecheck", "synccheck")]
        outcomes += [future.result() for future in running]
        # The second run replaces the first's figures only if it ends in time.
        outcomes += [stages.bench("bench", "--no-compile"), stages.bench("bench with torch.compile")]

    lines = [
        f"{each.stage:<26}{each.result:<10}{each.seconds:>4.0f} s  {each.last_line[:66]}" for each in outcomes
    ]
    if report.exists():
        lines += ["", *target_lines(json.loads(report.read_text()))]
    if options.rehearse:
        lines += ["", "A rehearsal: nothing ran on a GPU, and these times are the CPU's."]
    summary = "\n".join(lines)
    (options.output / "summary.txt").write_text(summary + "\n")
    print(f"\n{summary}")
    passing = ("ok", "NOT RUN") if options.rehearse else ("ok",)
    return 0 if all(outcome.result in passing for outcome in outcomes) else 1


if __name__ == "__main__":
    sys.exit(main())
