"""Memory that a call takes from torch's allocator, which serves the kernels while the cache is off."""

import json
import tempfile
from collections.abc import Callable, Sequence
from itertools import accumulate
from pathlib import Path

from torch import Tensor, profiler

from driveops.memory import set_cache_limit


def scratch_bytes(call: Callable[[], Sequence[Tensor]]) -> int:
    """The peak of what is allocated during the call, beyond the tensors that it returns."""
    limit = set_cache_limit(0)  # or the profiler would see no scratch
    try:
        with profiler.profile(
            activities=[profiler.ProfilerActivity.CPU], profile_memory=True, acc_events=True
        ) as profile:
            results = call()
    finally:
        set_cache_limit(limit)
    with tempfile.TemporaryDirectory() as folder:
        trace = Path(folder, "trace.json")
        profile.export_chrome_trace(str(trace))
        events = json.loads(trace.read_bytes())["traceEvents"]
    changes = sorted(
        (event for event in events if event["name"] == "[memory]"), key=lambda event: event["ts"]
    )
    peak: int = max(accumulate(change["args"]["Bytes"] for change in changes))
    return peak - sum(result.nbytes for result in results)
