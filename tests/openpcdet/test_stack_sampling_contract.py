"""`stack_farthest_point_sampling_wrapper` against a greedy choice from all distances in NumPy."""

import numpy as np
import pytest
import torch

from driveops.compat._openpcdet.stack_sampling import stack_farthest_point_sampling_wrapper

pytestmark = pytest.mark.on_device


def sampled(xyz, sizes, counts, device="cpu", total=None):
    sizes, counts = (torch.tensor(each, dtype=torch.int32, device=device) for each in (sizes, counts))
    idx = torch.full((total or int(counts.sum()),), 77, dtype=torch.int32, device=device)
    stack_farthest_point_sampling_wrapper(xyz.to(device), torch.full((len(xyz),), 1e10), sizes, idx, counts)
    return idx.tolist()


def brute_force(xyz, sizes, counts):
    start = 0
    for size, count in zip(sizes, counts, strict=True):
        cloud, chosen = xyz[start : start + size].double().numpy(), [0]
        distances = np.square(cloud[:, None] - cloud).sum(axis=-1)
        while len(chosen) < count:
            chosen.append(int(distances[chosen].min(axis=0).argmax()))
        yield from (start + index for index in chosen[:count])
        start += size


@pytest.mark.parametrize(
    ("sizes", "counts"),
    [
        ([300], [40]),
        ([200, 1, 37, 90], [31, 1, 37, 2]),
        ([20, 30, 5], [3, 0, 8]),
        ([4, 0, 6], [2, 0, 3]),
        ([], []),
    ],
)
def test_it_equals_brute_force(sizes, counts, device):
    xyz = torch.randint(-500, 500, (sum(sizes), 3)) / 8  # whose distances are exact
    assert sampled(xyz, sizes, counts, device) == list(brute_force(xyz, sizes, counts))


def test_a_cloud_without_finite_points_gives_its_first_row(device):
    xyz = torch.arange(18.0).view(6, 3)
    xyz[2:4] = torch.nan
    assert sampled(xyz, [2, 2, 0, 2], [2, 2, 1, 2], device) == [0, 1, 2, 2, 4, 4, 5]


@pytest.mark.cpu
def test_a_buffer_of_another_size_raises():
    with pytest.raises(ValueError, match="sample_counts must be sizes that sum to 6, got a sum of 5"):
        sampled(torch.rand(9, 3), [4, 5], [2, 3], total=6)
