"""The commands of the check. A bad access ends all use of the GPU in a process, so operators get one each."""

import importlib.metadata
import json
import os
import shlex
import shutil
import sys
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

from runner import NOT_RUN, OK, ROOT, Outcome, Runner

BUILD = ROOT / "build/gpu-check"
OPERATORS = sorted(path.stem for path in (ROOT / "tests/specs").glob("[a-z]*.py"))

_BENCH_SECONDS = 70  # kept back from the tests, for the benchmark without torch.compile
# Each of these takes gigabytes of the GPU, so they are kept out of the operators' own processes.
_OFFSETS = "tests/suite/test_values.py::test_offsets_past_32_bits"
_LARGE_TESTS = {"past 2^31 elements": "tests/suite/test_large.py -m large", "offsets past 2^31": _OFFSETS}
_TESTS = {
    "transforms": "tests/suite/test_transforms.py",
    "determinism and widths": "tests/cuda/test_kernels.py",
    "hand-worked cases": (
        "tests/camera tests/boxes tests/points tests/sparse "
        "tests/suite/test_arguments.py tests/suite/test_threads.py"
    ),
    "streams, graphs, devices": "tests/cuda/test_gpu.py tests/cuda/test_devices.py",
}


class Stages:
    def __init__(self, runner: Runner, rehearsal: bool) -> None:
        self.runner, self.rehearsal = runner, rehearsal

    def build(self) -> Outcome:
        command = _python("pip install --verbose --no-index --no-deps --no-build-isolation")
        command += ["--config-settings", f"build-dir={BUILD / 'cmake'}"]
        if _is_installed_editable():  # which would hide any other copy
            command += ["--editable", "."]
        else:
            command += ["--upgrade", "--target", str(BUILD / "site"), "."]
            paths = [str(BUILD / "site"), os.environ.get("PYTHONPATH")]
            self.runner.environment["PYTHONPATH"] = os.pathsep.join(filter(None, paths))
        gpus = "9.0" if self.rehearsal else ""  # none means those of this machine
        return self.runner.run("build", command, DRIVEOPS_CUDA="ON", TORCH_CUDA_ARCH_LIST=gpus)

    def side_by_side(self) -> list[Callable[[], Outcome]]:
        return [
            *(partial(self._test_large, stage, arguments) for stage, arguments in _LARGE_TESTS.items()),
            *(partial(self._test_values, name) for name in OPERATORS),
            *(partial(self._test, stage, arguments) for stage, arguments in _TESTS.items()),
            *(partial(self._sanitize, tool) for tool in ("racecheck", "synccheck")),
            *(partial(self._sanitize, "memcheck", name) for name in OPERATORS),
        ]

    def bench(self, stage: str, operators: list[str], report: Path, *options: str) -> Outcome:
        variants = (
            ["small"]
            if self.rehearsal
            else ["model", "channels-last", "max", "fine", "pillars", "second", "centerpoint"]
        )
        command = self._driveops("bench --rounds 3") + [f"--variant={variant}" for variant in variants]
        return self.runner.run(stage, [*command, "--json", str(report), *options, *operators])

    def _test(self, stage: str, arguments: str) -> Outcome:
        command = _python(f"pytest -q --tb=short --maxfail=20 -p no:cacheprovider {arguments} --kernels")
        if self.rehearsal:
            command = ["tools/with_sanitizers.sh", "--hollow-gpus", *command, "rehearsal"]
        else:
            command.append("cuda")
        return self.runner.run(stage, command, _BENCH_SECONDS, OMP_NUM_THREADS="1")

    def _test_values(self, operator: str) -> Outcome:
        # -k matches parts of names, and `points_in_boxes` is part of two others.
        longer = [name for name in OPERATORS if operator in name and name != operator]
        selection = shlex.quote(" and not ".join([operator, *longer]))
        return self._test(operator, f"tests/suite/test_values.py -k {selection} --deselect {_OFFSETS}")

    def _test_large(self, stage: str, arguments: str) -> Outcome:
        if self.rehearsal:
            return Outcome(stage, NOT_RUN, "too slow for the emulator")
        return self._test(stage, arguments)

    def _sanitize(self, tool: str, operator: str = "") -> Outcome:
        stage = f"{tool} {operator}"
        folders = [os.environ["PATH"], f"{os.environ.get('CUDA_HOME', '/usr/local/cuda')}/bin"]
        sanitizer = shutil.which("compute-sanitizer", path=os.pathsep.join(folders))
        if sanitizer is None:
            return Outcome(stage, NOT_RUN, "compute-sanitizer is not installed")
        # Our calls of the runtime are all checked, and some of torch's fail by design.
        options = f"--tool {tool} --kernel-name kns=driveops --error-exitcode 1"
        options += " --report-api-errors no --launch-timeout 0"
        options += " --padding 256" * (tool == "memcheck") + " --require-cuda-init no" * self.rehearsal
        command = [sanitizer, *options.split(), *self._driveops(f"check {operator}")]
        # Without torch's cache, each tensor is an allocation whose ends memcheck knows.
        outcome = self.runner.run(
            stage, command, _BENCH_SECONDS, PYTORCH_NO_CUDA_MEMORY_CACHING="1", OMP_NUM_THREADS="1"
        )
        if "Device not supported" in outcome.log or (outcome.result == OK and "  ok\n" not in outcome.log):
            return replace(
                outcome, result=NOT_RUN, log=f"{outcome.log}\ncompute-sanitizer does not work on this machine"
            )
        return outcome

    def _driveops(self, arguments: str) -> list[str]:
        return _python(f"driveops {arguments} --device {'cpu' if self.rehearsal else 'cuda'}")


def _python(module_and_arguments: str) -> list[str]:
    return [sys.executable, "-m", *shlex.split(module_and_arguments)]


def _is_installed_editable() -> bool:
    installed = importlib.metadata.distributions(name="driveops")
    origins = (json.loads(each.read_text("direct_url.json") or "{}") for each in installed)
    return any(origin.get("dir_info", {}).get("editable") for origin in origins)
