"""Everything that needs a GPU, offline and in under 8 minutes, with the torch that this Python has.

It builds, runs the tests and compute-sanitizer side by side, then the benchmark, and ends with a summary.
Every stage must pass. A missed speed target, or too little time to compile the peers, is only reported.
"""

import argparse
import json
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import Any

from runner import NOT_RUN, OK, TIMED_OUT, Outcome, Runner
from stages import BUILD, OPERATORS, Stages
from targets import target_lines

_TOTAL_SECONDS = 465
_CUT_SHORT = "cut short"


def _benchmark(stages: Stages, operators: list[str]) -> tuple[list[Outcome], dict[str, Any]]:
    """A quick run first. Rows with torch.compile then replace its rows, for as long as there is time."""
    path = BUILD / "bench.json"
    outcomes, report, rows = [], {}, {}
    for stage, options in ("bench", ["--no-compile"]), ("bench with torch.compile", []):
        path.unlink(missing_ok=True)
        outcome = stages.bench(stage, operators, path, *options)
        outcomes.append(
            replace(outcome, result=_CUT_SHORT) if rows and outcome.result == TIMED_OUT else outcome
        )
        if path.exists():
            report = json.loads(path.read_text())
            rows |= {(row["operator"], row["variant"], row["passes"]): row for row in report["results"]}
    return outcomes, report and report | {"results": list(rows.values())}


def main() -> int:
    parser = argparse.ArgumentParser(prog="gpu_check", description=__doc__)
    parser.add_argument(
        "--output", type=Path, default=BUILD, help="for summary.txt, stages.log and results.json"
    )
    parser.add_argument("--rehearse", action="store_true", help="without a GPU, after `make emulator`")
    options = parser.parse_args()
    options.output.mkdir(parents=True, exist_ok=True)
    stages = Stages(Runner(_TOTAL_SECONDS * (10 if options.rehearse else 1)), options.rehearse)

    outcomes, report = [stages.build()], {}
    if outcomes[0].result == OK:
        with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
            outcomes += pool.map(lambda stage: stage(), stages.side_by_side())
    if right := [
        each.stage for each in outcomes if each.stage in OPERATORS and each.result in (OK, TIMED_OUT)
    ]:
        benchmarks, report = _benchmark(stages, right)
        outcomes += benchmarks

    lines = [outcome.line() for outcome in outcomes]
    if report:
        lines += ["", *target_lines(report)]
    if options.rehearse:
        lines += ["", "A rehearsal: nothing ran on a GPU, and these times are the CPU's."]
    summary = "\n".join(lines)
    (options.output / "summary.txt").write_text(f"{summary}\n")
    (options.output / "stages.log").write_text(
        "".join(f"\n##### {each.stage}\n{each.log}" for each in outcomes)
    )
    (options.output / "results.json").write_text(json.dumps(report, indent=2) + "\n")
    print(f"\n{summary}")
    passing = {OK, _CUT_SHORT, *[NOT_RUN] * options.rehearse}
    return 0 if all(outcome.result in passing for outcome in outcomes) else 1


sys.exit(main())
