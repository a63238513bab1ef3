"""The commands of the check. A bad access ends all use of the GPU in a process, so operators get one each."""

import importlib.metadata
import json
import os
import shlex
import shutil
import sys
from collections.abc import Callable, Collection
from dataclasses import replace
from functools import partial
from pathlib import Path

from runner import NOT_RUN, OK, ROOT, Outcome, Runner

BUILD = ROOT / "build/gpu-check"
OPERATORS = sorted(path.stem for path in (ROOT / "src/driveops_testing/operators").glob("[a-z]*.py"))

# The closing parts in their order, and what earlier ones leave for each. That of the benchmark is for its run
# without torch.compile.
_RESERVED_SECONDS = {"bench": 80, "demo": 25, "training": 25}
_PYTEST = "pytest -q --tb=short --maxfail=20 -p no:cacheprovider"
_ON_HOLLOW_GPUS = "tools/with_sanitizers.sh", "--hollow-gpus"
# Each of these takes gigabytes of the GPU, so they are kept out of the operators' own processes.
_OFFSETS = "tests/suite/test_values.py::test_offsets_past_32_bits"
_LARGE_TESTS = {"past 2^31 elements": "tests/suite/test_large.py -m large", "offsets past 2^31": _OFFSETS}
_TESTS = {
    "transforms": "tests/suite/test_transforms.py",
    "determinism and widths": "tests/cuda/test_kernels.py",
    "hand-worked cases": (
        "tests/camera tests/boxes tests/points tests/sparse tests/suite/test_hand_worked.py "
        "tests/suite/test_arguments.py tests/suite/test_threads.py"
    ),
    "streams, graphs, devices": "tests/cuda/test_gpu.py tests/cuda/test_devices.py",
}


class Stages:
    def __init__(self, runner: Runner, rehearsal: bool, frame: Path | None, parts: Collection[str]) -> None:
        """`parts` are those of the check that will run."""
        self.runner, self.rehearsal, self.parts = runner, rehearsal, parts
        self._frame_option = ["--frame", str(frame)] if frame else []
        self._is_editable = _is_installed_editable()  # which would hide any other copy
        if not self._is_editable:
            paths = [str(BUILD / "site"), os.environ.get("PYTHONPATH")]
            self.runner.environment["PYTHONPATH"] = os.pathsep.join(filter(None, paths))

    def build(self, tuning: bool = False) -> Outcome:
        """`tuning` changes one file, so the check and the tuner share their other objects."""
        command = _python("pip install --verbose --no-index --no-deps --no-build-isolation")
        command += ["--config-settings", f"build-dir={BUILD / 'cmake'}"]
        command += ["--config-settings", f"cmake.define.DRIVEOPS_TUNING={tuning or self.rehearsal}"]
        command += ["--editable"] if self._is_editable else ["--upgrade", "--target", str(BUILD / "site")]
        gpus = "9.0" if self.rehearsal else ""  # none means those of this machine
        return self.runner.run("build", [*command, "."], DRIVEOPS_CUDA="ON", TORCH_CUDA_ARCH_LIST=gpus)

    def side_by_side(self, operators: list[str]) -> list[Callable[[], Outcome]]:
        chosen = [] if operators == OPERATORS else operators
        stages = [
            *(("tests", partial(self._test_large, *each)) for each in _LARGE_TESTS.items()),
            ("cpp", self._test_cpp),
            *(("values", partial(self._test_values, name)) for name in operators),
            *(("tests", partial(self._test, *each)) for each in _TESTS.items()),
            *(("sanitizers", partial(self._sanitize, tool, *chosen)) for tool in ("racecheck", "synccheck")),
            *(("sanitizers", partial(self._sanitize, "memcheck", name)) for name in operators),
        ]
        return [stage for part, stage in stages if part in self.parts]

    def bench(self, stage: str, operators: list[str], report: Path, *options: str) -> Outcome:
        variants = (
            ["small"]
            if self.rehearsal
            else ["model", "channels-last", "max", "fine", "pillars", "second", "centerpoint"]
        )
        command = self._driveops("bench --rounds 3") + [f"--variant={variant}" for variant in variants]
        command += [*self._frame_option, "--json", str(report), *options, *operators]
        return self.runner.run(stage, command, self._reserve(after="bench"))

    def demo(self, picture: Path) -> Outcome:
        """It needs no kernel of torch's, so a rehearsal too has true CUDA tensors."""
        emulated = [*_ON_HOLLOW_GPUS, sys.executable, "tools/gpu_check/on_emulator.py"]
        command = emulated if self.rehearsal else _python("driveops")
        command += ["demo", "--device", "cuda", *self._frame_option, "--output", str(picture)]
        return self.runner.run("demo", command, self._reserve(after="demo"))

    def training(self) -> Outcome:
        return self._test("training under autocast", "tests/cuda/test_training.py", part="training")

    def tuner(self) -> Outcome:
        command = ["tools/with_sanitizers.sh", sys.executable, "tools/gpu_tune", "--rehearse"]
        return self.runner.run("tuner", command)

    def _reserve(self, after: str) -> int:
        """The seconds for the parts that are still to come."""
        closing = list(_RESERVED_SECONDS)
        later = closing[closing.index(after) + 1 :] if after in closing else closing
        return sum(_RESERVED_SECONDS[part] for part in later if part in self.parts)

    def _test(self, stage: str, arguments: str, part: str = "tests") -> Outcome:
        command = _python(f"{_PYTEST} {arguments} --kernels")
        if self.rehearsal:
            command = [*_ON_HOLLOW_GPUS, *command, "rehearsal"]
        else:
            command.append("cuda")
        return self.runner.run(stage, command, self._reserve(after=part), OMP_NUM_THREADS="1")

    def _test_values(self, operator: str) -> Outcome:
        # -k matches parts of names, and `points_in_boxes` is part of two others.
        longer = [name for name in OPERATORS if operator in name and name != operator]
        selection = shlex.quote(" and not ".join([operator, *longer]))
        return self._test(operator, f"tests/suite/test_values.py -k {selection} --deselect {_OFFSETS}")

    def _test_cpp(self) -> Outcome:
        """A rehearsal links the real library, and runs the same programs on the emulator."""
        command = _python(f"{_PYTEST} tests/deploy/test_cpp_cuda.py")
        command += [] if self.rehearsal else ["--kernels", "cuda"]
        return self.runner.run(
            "C++", command, self._reserve(after="cpp"), DRIVEOPS_BUILD=str(BUILD / "cmake")
        )

    def _test_large(self, stage: str, arguments: str) -> Outcome:
        if self.rehearsal:
            return Outcome(stage, NOT_RUN, "too slow for the emulator")
        return self._test(stage, arguments)

    def _sanitize(self, tool: str, *operators: str) -> Outcome:
        stage = " ".join([tool, *operators])
        folders = [os.environ["PATH"], f"{os.environ.get('CUDA_HOME', '/usr/local/cuda')}/bin"]
        sanitizer = shutil.which("compute-sanitizer", path=os.pathsep.join(folders))
        if sanitizer is None:
            return Outcome(stage, NOT_RUN, "compute-sanitizer is not installed")
        # Our calls of the runtime are all checked, and some of torch's fail by design.
        options = f"--tool {tool} --kernel-name kns=driveops --error-exitcode 1"
        options += " --report-api-errors no --launch-timeout 0"
        options += " --padding 256" * (tool == "memcheck") + " --require-cuda-init no" * self.rehearsal
        command = [sanitizer, *options.split(), *self._driveops("check"), *operators]
        # Without torch's cache, each tensor is an allocation whose ends memcheck knows.
        reserve = self._reserve(after="sanitizers")
        outcome = self.runner.run(
            stage, command, reserve, PYTORCH_NO_CUDA_MEMORY_CACHING="1", OMP_NUM_THREADS="1"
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
