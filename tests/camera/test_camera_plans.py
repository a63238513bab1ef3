"""Plans of the operators whose scratch follows their contents, or whose method follows their rows."""

import pytest
import torch
from plans import calls_of

import driveops

pytestmark = [pytest.mark.host_memory, pytest.mark.usefixtures("variant", "two_threads")]


def assert_plan_is_reached(call):
    planned = call.plan().scratch_bytes
    assert call.run_in(planned).scratch_bytes >= 0.9 * planned


def test_a_roi_as_tall_as_the_map_takes_what_is_planned():
    rois = torch.tensor([[0.0, 0, 0, 50, 60]]).repeat(3, 1)
    assert_plan_is_reached(*calls_of(lambda: driveops.roi_align(torch.randn(1, 8, 60, 200), rois, (7, 7))))


def test_cells_without_runs_take_what_is_planned():
    feats, depth = torch.randn(1, 2, 4, 8, 10), torch.rand(1, 2, 9, 8, 10)
    cells = (torch.arange(depth.numel()) % 63).view(depth.shape)
    assert_plan_is_reached(*calls_of(lambda: driveops.frustum_pool(feats, depth, cells, (1, 7, 9))))


def test_a_plan_of_atomics_covers_the_sort_of_fewer_rows():
    """On CUDA, a sum into over 2^22 elements takes atomics from a term for each row on."""
    num_cells = 2**22 + 1

    def arguments(rows):
        return torch.ones(1, 1).expand(rows, 1), torch.zeros(1, 4, dtype=torch.int32).expand(rows, 4)

    [few] = calls_of(lambda: driveops.bev_pool(*arguments(10), (1, 1, 1, num_cells)))
    many = few._replace(arguments=(*arguments(num_cells), *few.arguments[2:]))
    few.run_in(many.plan().scratch_bytes)
