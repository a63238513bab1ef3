"""How time and memory are measured on each kind of device."""

import time
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from driveops_testing.bench.memory import scratch_bytes


class CpuMeter:
    # A turn ends at whichever comes first. Several calls a turn let the median pass over the first, which
    # finds the caches and the allocator as another contender left them.
    _SECONDS_PER_TURN = 1.0
    _CALLS_PER_TURN = 200

    device = torch.device("cpu")

    def turn(self, call: Callable[[], object]) -> list[float]:
        """The seconds of each of several calls, which include allocating the result and freeing it."""
        seconds: list[float] = []
        turn_end = time.perf_counter() + self._SECONDS_PER_TURN
        while len(seconds) < self._CALLS_PER_TURN and (start := time.perf_counter()) < turn_end:
            call()
            seconds.append(time.perf_counter() - start)
        return seconds

    def scratch_bytes(self, call: Callable[[], Sequence[Tensor]]) -> int:
        return scratch_bytes(call)


class GpuMeter:
    _SECONDS_PER_TURN = 0.2  # of the host, which some peers keep busy with thousands of launches
    _CALLS_PER_TURN = 10
    _BALLAST_BYTES = 2**30
    _SECONDS_PER_BURST = 0.02
    _CALLS_PER_BURST = 100

    device = torch.device("cuda")

    def __init__(self) -> None:
        self._ballast = torch.rand(self._BALLAST_BYTES // 4, device=self.device)

    def turn(self, call: Callable[[], object]) -> list[float]:
        """The GPU's seconds for each of several calls. Reading the ballast first empties the cache, and gives
        the host a start, as the rest of a model would."""
        events = [torch.cuda.Event(enable_timing=True) for _ in range(2 * self._CALLS_PER_TURN)]
        spans = list(zip(events[::2], events[1::2], strict=True))
        turn_end = time.perf_counter() + self._SECONDS_PER_TURN
        for count, (start, end) in enumerate(spans, start=1):
            self._ballast.sum()
            start.record()
            call()
            end.record()
            if time.perf_counter() > turn_end:
                spans = spans[:count]
                break
        torch.cuda.synchronize()
        return [start.elapsed_time(end) / 1e3 for start, end in spans]

    def wall_turn(self, call: Callable[[], object]) -> list[float]:
        """One figure: a call's share of the seconds that calls in a row take, host and GPU together."""
        alone = self._burst(call, 1)
        count = int(min(self._SECONDS_PER_BURST / alone, self._CALLS_PER_BURST))
        return [self._burst(call, count) if count > 1 else alone]

    def _burst(self, call: Callable[[], object], count: int) -> float:
        torch.cuda.synchronize()
        start = time.perf_counter()
        for _ in range(count):
            call()
        torch.cuda.synchronize()
        return (time.perf_counter() - start) / count

    def scratch_bytes(self, call: Callable[[], Sequence[Tensor]]) -> int:
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        results = call()
        return torch.cuda.max_memory_allocated() - before - sum(result.nbytes for result in results)


Meter = CpuMeter | GpuMeter
