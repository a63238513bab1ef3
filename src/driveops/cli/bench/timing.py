"""Times contenders in turn, so that a change in the machine's load meets them all."""

import statistics
from collections.abc import Callable, Mapping

from driveops.cli.bench.meters import Meter


def median_seconds(
    contenders: Mapping[str, Callable[[], object]], meter: Meter, rounds: int
) -> dict[str, float]:
    """The caller has warmed each contender up."""
    times: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(rounds):
        for name, call in contenders.items():
            times[name] += meter.turn(call)
    return {name: statistics.median(values) for name, values in times.items()}
