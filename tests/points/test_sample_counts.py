"""Furthest point sampling with a count for each cloud."""

import pytest
import torch
from harness import assert_identical

from driveops import furthest_point_sample
from driveops_testing.bench.memory import scratch_bytes
from driveops_testing.families.clouds import positions, uneven_counts

BAD_COUNTS = pytest.mark.parametrize("counts", [(40, 61), (40, 59), (-1, 101), (2**62, 100 - 2**62)], ids=str)


@pytest.mark.parametrize("form", ["padded", "stacked", "single"])
@pytest.mark.usefixtures("variant")
def test_each_cloud_gets_the_start_of_its_longer_sampling(form):
    for batch, size in (1, 0), (3, 1), (40, 5), (2, 1100):
        batch = 1 if form == "single" else batch
        points = positions(batch, size) if form == "padded" else positions(batch * size)
        clouds = {"point_counts": uneven_counts(batch, size)} if form == "stacked" else {}
        counts = torch.randint(12, (batch,))
        longer = furthest_point_sample(points, 12, **clouds).view(batch, 12)
        actual = furthest_point_sample(points, int(counts.sum()), sample_counts=counts, **clouds)
        assert_identical(actual, longer[torch.arange(12) < counts[:, None]])


@pytest.mark.cpu
def test_one_large_count_costs_the_other_clouds_nothing():
    """The largest count for every cloud would be a result of 160 GB."""
    points, counts = torch.rand(20_000, 2, 3), torch.ones(20_000, dtype=torch.int64)
    counts[0] = 10**6
    results = []

    def sample():
        results.append(furthest_point_sample(points, int(counts.sum()), sample_counts=counts))
        return results

    assert scratch_bytes(sample) < 2048 * len(points)
    assert results[0].nonzero().tolist() == [[1]]


@BAD_COUNTS
@pytest.mark.cpu
def test_bad_counts_raise(counts):
    with pytest.raises(ValueError, match="sample_counts must be sizes that sum to 100, got a s"):
        furthest_point_sample(torch.rand(2, 9, 3), 100, sample_counts=torch.tensor(counts))


@BAD_COUNTS
@pytest.mark.cuda
def test_bad_counts_give_no_samples_on_cuda(counts):
    samples = furthest_point_sample(torch.rand(2, 9, 3), 100, sample_counts=torch.tensor(counts))
    assert samples.tolist() == [-1] * 100


def test_no_cloud_can_give_samples():
    with pytest.raises(ValueError, match="sample_counts must be sizes that sum to 4, got a sum of 0"):
        furthest_point_sample(torch.rand(0, 9, 3), 4, sample_counts=torch.zeros(0).long())


@pytest.mark.cpu
def test_a_program_of_the_first_schema_runs():
    points, operator = torch.rand(2, 9, 3), torch.ops.driveops.furthest_point_sample.default
    assert_identical(operator(points, None, 4), furthest_point_sample(points, 4))
    torch.library.opcheck(operator, (points, None, 4), test_utils="test_faketensor")
