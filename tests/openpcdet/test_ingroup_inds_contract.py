"""`ingroup_inds_cuda.forward` against a comparison of all pairs."""

import pytest
import torch

from driveops.compat._openpcdet.ingroup_inds import forward

pytestmark = pytest.mark.on_device


@pytest.mark.parametrize(
    ("count", "num_groups", "step"), [(0, 1, 1), (70, 1, 1), (900, 40, 1), (900, 40, 10**12)]
)
def test_each_group_is_numbered_from_zero(count, num_groups, step, device):
    groups = torch.randint(num_groups, (count,), device=device) * step
    numbers = torch.full_like(groups, -1)
    forward(groups, numbers)
    assert torch.equal(numbers, (groups[:, None] == groups).tril(-1).sum(dim=1))


def test_a_buffer_of_another_size_raises():
    with pytest.raises(ValueError, match=r"out_inds must be \[1\], got \[4\]"):
        forward(torch.zeros(1).long(), torch.zeros(4).long())
