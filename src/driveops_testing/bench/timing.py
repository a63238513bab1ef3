"""Times contenders in turn, so that a change in the machine's load meets them all."""

import statistics
import time
from collections.abc import Callable, Mapping, Sequence

from torch import Tensor

from driveops_testing.bench.meters import GpuMeter, Meter

_SLOW_SECONDS = 2
_TOO_SLOW_TO_REPEAT = 60


def warm_up(
    contenders: Mapping[str, Callable[[], Sequence[Tensor]]],
) -> tuple[dict[str, Sequence[Tensor]], dict[str, float]]:
    """Each contender's results, and the seconds of those that are so slow that one call will do.

    A first call may load or compile something, so a slow one is tried again.
    """
    results, slow = {}, {}
    for name, call in contenders.items():
        results[name], seconds = _timed(call)
        if seconds > _SLOW_SECONDS and (seconds < _TOO_SLOW_TO_REPEAT or name == "torch.compile"):
            seconds = _timed(call)[1]
        if seconds > _SLOW_SECONDS:
            slow[name] = seconds
    return results, slow


def _timed(call: Callable[[], Sequence[Tensor]]) -> tuple[Sequence[Tensor], float]:
    start = time.perf_counter()
    return call(), time.perf_counter() - start


def median_seconds(
    contenders: Mapping[str, Callable[[], object]], meter: Meter, rounds: int
) -> dict[str, float]:
    """The caller has warmed each contender up."""
    return _medians(contenders, meter.turn, rounds)


def median_wall_seconds(
    contenders: Mapping[str, Callable[[], object]], meter: GpuMeter, rounds: int
) -> dict[str, float]:
    return _medians(contenders, meter.wall_turn, rounds)


def _medians(
    contenders: Mapping[str, Callable[[], object]],
    turn: Callable[[Callable[[], object]], list[float]],
    rounds: int,
) -> dict[str, float]:
    times: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(rounds):
        for name, call in contenders.items():
            times[name] += turn(call)
    return {name: statistics.median(values) for name, values in times.items()}
