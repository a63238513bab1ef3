"""mmdet's `HungarianAssigner`, with its speed-up and without."""

from unittest import mock

import pytest
import torch
from speedups import both_ways, own_code
from torch.testing import assert_close

import driveops
from driveops_testing.calls import counted_calls

pytestmark = [pytest.mark.models, pytest.mark.usefixtures("ops")]

NAME = "HungarianAssigner.assign"
IMAGE = {"img_shape": (600, 800)}


@pytest.fixture
def assigner():
    from mmdet.models.task_modules import HungarianAssigner

    costs = {"FocalLossCost": 2.0, "BBoxL1Cost": 5.0, "IoUCost": 2.0}
    return HungarianAssigner([{"type": f"mmdet.{name}", "weight": weight} for name, weight in costs.items()])


def instances(num_queries, num_boxes):
    """Many queries and many boxes coincide. Some boxes have no area, and some labels are -1."""
    from mmengine.structures import InstanceData

    def draw(count, **fields):
        corners = 100.0 * torch.randint(5, (count, 2, 2)).cumsum(1).flatten(1)
        return InstanceData(bboxes=corners, **fields)[torch.randint(count // 2 + 1, (count,))]

    scores = torch.randn(num_queries, 4, requires_grad=True)
    return draw(num_queries, scores=scores), draw(num_boxes, labels=torch.randint(-1, 4, (num_boxes,)))


@pytest.mark.parametrize(
    "sizes", [(300, 69), (900, 300), (20, 50), (30, 30), (9, 1), (9, 0), (0, 9)], ids=str
)
@pytest.mark.parametrize("autocast", [False, True])
def test_the_result_is_the_librarys(assigner, sizes, autocast):
    for _ in range(3):
        arguments = *instances(*sizes), IMAGE
        with torch.autocast("cpu", torch.bfloat16, enabled=autocast):
            assert_close(*both_ways(lambda given=arguments: vars(assigner.assign(*given)), NAME))


def test_a_cost_of_ones_own_is_used_even_in_integers(assigner):
    assigner.match_costs = [lambda **_: torch.tensor([[5, 1], [9, 9], [2, 3]])]
    ours, theirs = both_ways(lambda: assigner.assign(*instances(3, 2)).gt_inds.tolist(), NAME)
    assert ours == theirs == [2, 0, 1]


def test_a_matrix_past_the_operators_limit_is_left_to_scipy(assigner):
    arguments = *instances(32769, 2), IMAGE
    with own_code():
        expected = vars(assigner.assign(*arguments))
    assert_close(vars(assigner.assign(*arguments)), expected)


def test_one_wait_and_calls_that_do_not_follow_the_boxes(assigner):
    assigner.match_costs = assigner.match_costs[:1]  # the others upload constants
    totals = set()
    for num_boxes in 2, 60:
        arguments = instances(100, num_boxes)
        with counted_calls() as counts:
            assigner.assign(*arguments)
        assert counts.waits.total() == 1
        totals.add(counts.calls.total())
    assert len(totals) == 1


def test_nan_raises_scipys_kind_of_error_on_either_device(assigner):
    predicted, truth = instances(5, 2)
    predicted.bboxes[3] = torch.nan
    with pytest.raises(ValueError, match="cost must be finite"):
        assigner.assign(predicted, truth, IMAGE)
    as_on_cuda = mock.patch.object(driveops, "linear_assignment", return_value=torch.full((1, 5), -2))
    with as_on_cuda, pytest.raises(ValueError, match="costs hold NaN"):
        assigner.assign(predicted, truth, IMAGE)
