"""The benchmark's runs, and the one report that their rows make."""

import json
import re
from dataclasses import replace
from typing import Any

from runner import CUT_SHORT, FAILED, TIMED_OUT, Outcome
from stages import BUILD, Stages
from targets import CORE_OPERATORS

_REPORT = BUILD / "bench.json"
_MAX_FAILURES = 5  # more have a common cause, and would only use up the time


def benchmark(stages: Stages, operators: list[str]) -> tuple[list[Outcome], dict[str, Any]]:
    """A quick run first. Rows with torch.compile then replace its rows, for as long as there is time."""
    operators = sorted(operators, key=lambda operator: operator not in CORE_OPERATORS)
    outcomes, reports = _run(stages, "bench", operators, "--no-compile")
    if outcomes[-1].result != TIMED_OUT:
        compiled, more = _run(stages, "bench with torch.compile", operators)
        outcomes += [
            replace(each, result=CUT_SHORT) if each.result == TIMED_OUT else each for each in compiled
        ]
        reports += more
    rows = {
        (row["operator"], row["variant"], row["passes"]): row for each in reports for row in each["results"]
    }
    return outcomes, reports[-1] | {"results": list(rows.values())} if reports else {}


def _run(
    stages: Stages, stage: str, operators: list[str], *options: str
) -> tuple[list[Outcome], list[dict[str, Any]]]:
    """A workload that ends its process, as a peer's bad access does, costs only its own operator."""
    outcomes, reports = [], []
    _REPORT.parent.mkdir(parents=True, exist_ok=True)
    while operators and len(outcomes) < _MAX_FAILURES:
        _REPORT.unlink(missing_ok=True)
        outcome = stages.bench(stage, operators, _REPORT, *options)
        if _REPORT.exists():
            reports.append(json.loads(_REPORT.read_text()))
        begun = [name for name in re.findall(r"(?m)^(\w+), [\w-]+: ", outcome.log) if name in operators]
        if outcome.result != FAILED or not begun:
            return [*outcomes, outcome], reports
        outcomes.append(replace(outcome, stage=f"{stage}, at {begun[-1]}"))
        operators = operators[operators.index(begun[-1]) + 1 :]
    return outcomes, reports
