"""Times contenders in turn, so that a change in the machine's load meets them all."""

import statistics
import time
from collections.abc import Callable, Mapping

# A turn ends at whichever comes first. Several calls a turn let the median pass over the first, which finds
# the caches and the allocator as another contender left them.
_SECONDS_PER_TURN = 1.0
_CALLS_PER_TURN = 200


def median_seconds(contenders: Mapping[str, Callable[[], object]], rounds: int) -> dict[str, float]:
    """A time includes allocating the result and freeing it. The caller has warmed each contender up."""
    times: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(rounds):
        for name, call in contenders.items():
            turn_end = time.perf_counter() + _SECONDS_PER_TURN
            for _ in range(_CALLS_PER_TURN):
                if (start := time.perf_counter()) >= turn_end:
                    break
                call()
                times[name].append(time.perf_counter() - start)
    return {name: statistics.median(values) for name, values in times.items()}
