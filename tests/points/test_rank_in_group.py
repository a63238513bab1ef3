"""Ranks equal a running count of each value, however the values are spread."""

from collections import Counter

import pytest
import torch

from driveops import rank_in_group
from driveops_testing.bench.memory import scratch_bytes

pytestmark = pytest.mark.usefixtures("variant")


def running_counts(groups):
    seen = Counter()
    for group in groups.tolist():
        yield seen[group]
        seen[group] += 1


@pytest.mark.parametrize("dtype", [torch.int32, torch.int64], ids=str)
def test_any_range_at_either_end_of_the_type(dtype):
    limits = torch.iinfo(dtype)
    for shift in range(0, limits.bits - 4, 3):
        steps = torch.randint(16, (300,), dtype=dtype) << shift
        for groups in limits.min + steps, limits.max - steps, steps.sort().values:
            assert rank_in_group(groups).tolist() == list(running_counts(groups))


@pytest.mark.host_memory
def test_memory_does_not_follow_the_range():
    for highest in 10, 10**4, 6 * 10**4, 10**6, 2**63 - 1:
        groups = torch.randint(highest, (10**4,))
        assert scratch_bytes(lambda groups=groups: [rank_in_group(groups)]) < 32 * len(groups)
