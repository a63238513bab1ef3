"""Everything that needs a GPU, offline and in under 8 minutes, with the torch that this Python has.

It builds, runs the tests and compute-sanitizer side by side, then the benchmark, the demo and some steps of
training, and ends with a summary. Every stage must pass. A missed speed target, or too little time to compile
the peers, is only reported.

It needs torch, pip, scikit-build-core, pytest, NumPy, matplotlib, Pillow, CMake, nvcc and compute-sanitizer.
Its time limit is meant for 16 cores and a GPU of 40 GB or more. It builds into build/gpu-check, or rebuilds
an editable installation in place.

  values      each operator against its reference, with atomics and in deterministic mode
  tests       transforms, results past 2^31 elements, side streams, graph replay, each GPU, bitwise repeats
  cpp         the installed C++ library from the same build: CudaContext, and the encoder example
  sanitizers  memcheck, racecheck and synccheck on the cases of `driveops check`
  bench       a table beside the installed libraries, with each target met or missed
  demo        the five core operators on the frame
  training    steps of a sparse encoder and an aggregation head in halves, against the CPU's float32 losses
"""

import argparse
import json
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from benchmark import benchmark
from runner import CUT_SHORT, FAILED, NOT_RUN, OK, Outcome, Runner
from stages import BUILD, OPERATORS, Stages
from targets import target_lines

_TOTAL_SECONDS = 465
_PARTS = "build", "values", "tests", "cpp", "sanitizers", "bench", "demo", "training", "tuner"


def _parse(argv: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="gpu_check", description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument(
        "--output", type=Path, default=BUILD, help="for summary.txt, stages.log, results.json and demo.png"
    )
    parser.add_argument(
        "--frame",
        type=Path,
        metavar="DIR",
        help="for the benchmark and the demo; default: a generated street",
    )
    parser.add_argument(
        "--only", nargs="+", choices=_PARTS, default=_PARTS, help="without build, the last build is used"
    )
    parser.add_argument(
        "--operators",
        nargs="+",
        choices=OPERATORS,
        default=OPERATORS,
        metavar="OPERATOR",
        help="only these in values, sanitizers and bench",
    )
    parser.add_argument("--rehearse", action="store_true", help="without a GPU, as `make gpu-rehearsal`")
    options = parser.parse_args(argv)
    if options.frame and not (options.frame / "frame.json").is_file():
        parser.error(f"--frame must be a folder with a frame.json, got {options.frame}")
    if set(options.only) == {"tuner"} and not options.rehearse:
        parser.error("the tuner is a stage only of --rehearse")
    return options


def _run(options: argparse.Namespace) -> tuple[list[Outcome], dict[str, Any]]:
    parts, operators = options.only, options.operators
    runner = Runner(_TOTAL_SECONDS * (10 if options.rehearse else 1))
    stages = Stages(runner, options.rehearse, options.frame and options.frame.resolve(), parts)
    outcomes, report = [stages.build()] if "build" in parts else [], {}
    if outcomes and outcomes[0].result != OK:
        return outcomes, report
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        outcomes += pool.map(lambda stage: stage(), stages.side_by_side(operators))
    wrong = {outcome.stage for outcome in outcomes if outcome.result == FAILED}
    if "bench" in parts and (right := [name for name in operators if name not in wrong]):
        benchmarks, report = benchmark(stages, right)
        outcomes += benchmarks
    if "demo" in parts:
        outcomes.append(stages.demo(options.output.resolve() / "demo.png"))
    if "training" in parts:
        outcomes.append(stages.training())
    if "tuner" in parts and options.rehearse:
        outcomes.append(stages.tuner())
    return outcomes, report


def main(argv: list[str] | None = None) -> int:
    options = _parse(argv)
    options.output.mkdir(parents=True, exist_ok=True)
    outcomes, report = _run(options)

    lines = [outcome.line() for outcome in outcomes]
    if report:
        lines += ["", *target_lines(report)]
    if set(options.only) != set(_PARTS) or set(options.operators) != set(OPERATORS):
        lines += ["", "Only a part of the check was asked for."]
    if options.rehearse:
        lines += ["", "A rehearsal: nothing ran on a GPU, and these times are the CPU's."]
    summary = "\n".join(lines)
    (options.output / "summary.txt").write_text(f"{summary}\n")
    (options.output / "stages.log").write_text(
        "".join(f"\n##### {each.stage}\n{each.log}" for each in outcomes)
    )
    (options.output / "results.json").write_text(json.dumps(report, indent=2) + "\n")
    print(f"\n{summary}")
    passing = {OK, CUT_SHORT, *[NOT_RUN] * options.rehearse}
    return 0 if all(outcome.result in passing for outcome in outcomes) else 1


if __name__ == "__main__":
    sys.exit(main())
