import math

import pytest
import torch
from degenerate_pairs import FAMILIES, pairs
from harness import assert_identical, assert_matches_reference

from driveops import box_iou_rotated, nms_bev, nms_cxcywh, nms_rotated
from driveops_testing.bench.memory import scratch_bytes
from driveops_testing.families.boxes import cuboids
from driveops_testing.operators.nms_rotated import OP
from driveops_testing.workloads.boxes import ROTATED

pytestmark = pytest.mark.usefixtures("variant")

CAR = [3.0, 7, 4, 2, 0.4]


def greedy(boxes, scores, threshold, labels=None):
    """From the matrix of all IoUs, which has tests of its own."""
    order = scores.neg().argsort(stable=True)
    suppresses = box_iou_rotated(boxes[order].double(), boxes[order]) > threshold
    if labels is not None:
        suppresses &= labels[order, None] == labels[order]
    kept, rows = torch.ones(len(boxes), dtype=torch.bool).numpy(), suppresses.triu(1).numpy()
    for rank in range(len(boxes)):
        if kept[rank]:
            kept &= ~rows[rank]
    return order[kept]


def test_only_a_kept_box_suppresses():
    chain = torch.tensor([[x, 0.0, 4, 2, 0] for x in range(5)])
    assert nms_rotated(chain, torch.tensor([5.0, 4, 3, 2, 1]), 0.5).tolist() == [0, 2, 4]
    assert nms_rotated(chain, torch.tensor([1.0, 5, 3, 2, 1]), 0.5).tolist() == [1, 3]


@pytest.mark.parametrize(("width", "threshold"), [(5, 0.5), (7, 0.7), (10, 1.0)])
def test_an_iou_equal_to_the_threshold_does_not_suppress(width, threshold):
    boxes, scores = torch.tensor([[9.0, 6, 10, 2, 0], [9, 6, width, 2, 0]]), torch.tensor([2.0, 1])
    for function, columns in (nms_rotated, 5), (nms_cxcywh, 4):
        assert function(boxes[:, :columns], scores, threshold).tolist() == [0, 1]
        assert function(boxes[:, :columns], scores, math.nextafter(threshold, 0)).tolist() == [0]


def test_nor_does_it_at_any_common_angle():
    boxes = torch.tensor(
        [[10.0 * row, 5, *sides, row / 100] for row in range(300) for sides in ((3, 2), (2, 3))]
    )
    assert len(nms_rotated(boxes, torch.rand(600), 0.5)) == 600


def test_at_zero_only_a_true_overlap_suppresses():
    side_by_side = torch.tensor([[1.01 * row, -1.01 * row, 9, 1.4, math.pi / 4] for row in range(40)])
    assert len(nms_rotated(side_by_side, torch.rand(40), 0)) == 40


@pytest.mark.parametrize("dtype", [torch.float16, torch.float32, torch.float64], ids=str)
def test_the_order_of_scores(dtype):
    one_up = 1 + torch.finfo(dtype).eps
    scores = torch.tensor(
        [math.nan, -0.0, 0, -math.inf, 1, -2, math.inf, one_up, 1, -math.nan, -1], dtype=dtype
    )
    assert nms_rotated(torch.tensor([CAR] * 11), scores, 1).tolist() == [6, 7, 4, 8, 1, 2, 10, 5, 3, 0, 9]


def test_labels_of_any_value_keep_apart():
    labels = torch.tensor([2**63 - 1, -(2**63), 0, 2**32, 2**63 - 1, 0])
    assert nms_rotated(torch.tensor([CAR] * 6), torch.ones(6), 0.5, labels=labels).tolist() == [0, 1, 2, 3]


@pytest.mark.parametrize(
    ("max_count", "padded", "expected"),
    [
        (0, False, []),
        (1, False, [2]),
        (10**15, False, [2, 0]),
        (None, True, [2, 0, -1]),
        (5, True, [2, 0, -1, -1, -1]),
    ],
)
def test_the_count_and_the_padding(max_count, padded, expected):
    boxes, scores = torch.tensor([CAR, CAR, [50, 0, 1, 1, 0]]), torch.tensor([2.0, 1, 3])
    assert nms_rotated(boxes, scores, 0.5, max_count=max_count, padded=padded).tolist() == expected


def test_empty_and_broken_boxes_are_kept_and_suppress_nothing():
    boxes = torch.tensor([CAR] * 8)
    boxes[0, 0], boxes[1, 2], boxes[2, 4], boxes[3, 3], boxes[6, 1] = (
        math.nan,
        math.inf,
        math.inf,
        0,
        math.nan,
    )
    assert nms_rotated(boxes, -torch.arange(8.0), 0).tolist() == [0, 1, 2, 3, 4, 6]


def test_from_above_ignores_z_and_the_height_even_if_broken():
    boxes = torch.tensor(
        [[3, 7, z, 4, 2, height, 0.4] for z, height in ((0, 1), (50, 0), (math.nan, math.nan))]
    )
    assert nms_bev(boxes, torch.ones(3), 0.5).tolist() == [0]


@pytest.mark.parametrize("family", FAMILIES)
def test_degenerate_pairs(family):
    boxes = torch.cat(pairs(family, 100))
    scores = torch.randint(20, (200,)).float()
    for threshold in 0, 0.3, 0.95:
        assert_identical(nms_rotated(boxes, scores, threshold), greedy(boxes, scores, threshold))


@pytest.mark.parametrize("count", [15, 16, 17, 31, 32, 33, 63, 64, 65, 500])
def test_counts_around_each_width_with_far_and_huge_boxes(count):
    boxes = cuboids(count, spread=math.sqrt(count))[:, ROTATED].float()
    boxes[::13, :2] *= 1e30
    boxes[::11, 2:4] *= 10
    scores, labels = torch.rand(count), torch.randint(count // 8, (count,))
    assert_identical(nms_rotated(boxes, scores, 0.02), greedy(boxes, scores, 0.02))
    assert_identical(nms_rotated(boxes, scores, 0.02, labels=labels), greedy(boxes, scores, 0.02, labels))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
@pytest.mark.parametrize("threshold", [0.51, 0.7, 0.9, 0.99, 1 - 1e-9])
def test_centres_as_far_apart_as_a_threshold_allows(threshold, dtype):
    """Each box lies in the end of a longer one, with an IoU just above the threshold or just below it."""
    first = torch.tensor([[0.0, 20 * row, 4, 0.01 + row % 3, row % 4 * 0.5] for row in range(60)]).double()
    growth = 4 * (1 / threshold - 1) * (1 + torch.linspace(-1e-3, 1e-3, 60).double())
    second = first.clone()
    second[:, :3] += growth[:, None] * torch.stack(
        [first[:, 4].cos() / 2, first[:, 4].sin() / 2, first[:, 2] / 4], dim=1
    )
    boxes, scores = torch.cat([first, second]).to(dtype), torch.rand(120)
    expected = greedy(boxes, scores, threshold)
    assert len(expected) < 120
    assert_identical(nms_rotated(boxes, scores, threshold), expected)


@pytest.mark.parametrize("centre", [0, 5e4])
@pytest.mark.parametrize("threshold", [0.6, 0.9, 0.99])
def test_a_crowd_at_a_high_threshold(threshold, centre):
    boxes = torch.tensor([centre, -centre, 4, 2, 0.6]) + torch.randn(300, 5) * (1 - threshold)
    scores = torch.rand(300)
    expected = greedy(boxes, scores, threshold)
    assert 10 < len(expected) < 290
    assert_identical(nms_rotated(boxes, scores, threshold), expected)


@pytest.mark.parametrize("scale", [1e-30, 1, 1e30])
@pytest.mark.parametrize("threshold", [0.3, 0.99])
def test_boxes_of_many_sizes_around_one_centre(threshold, scale):
    """Their areas lie outside float32's range, or within it."""
    boxes = (
        torch.tensor([0, 0, 2, 1, 0]).double()
        * scale
        * (torch.rand(200, 1).double() * 20 * (1 - threshold)).exp()
    )
    scores = torch.rand(200)
    assert_identical(nms_rotated(boxes, scores, threshold), greedy(boxes, scores, threshold))


@pytest.mark.host_memory
@pytest.mark.parametrize("threshold", [1, math.inf])
@pytest.mark.parametrize(("function", "columns"), [(nms_cxcywh, 4), (nms_rotated, 5), (nms_bev, 7)])
def test_a_threshold_of_one_only_sorts(function, columns, threshold):
    """Preparing a box for comparisons would take over 70 bytes."""
    boxes, scores = torch.ones(3000, columns), torch.rand(3000)
    expected = scores.neg().argsort(stable=True)
    assert_identical(function(boxes, scores, threshold, max_count=5), expected[:5])
    assert function(boxes, scores, threshold, max_count=3001, padded=True).tolist() == [
        *expected.tolist(),
        -1,
    ]
    assert scratch_bytes(lambda: [function(boxes, scores, threshold, padded=True)]) < 40 * 3000


def test_more_boxes_than_a_gpu_decides_at_once():
    """Each box comes three times, 2900 ranks apart. The first suppresses only the second."""
    rows = torch.randperm(2900) * 10.0
    boxes = torch.cat([torch.tensor([x, 0.0, 4, 2, 0]) + rows[:, None] * torch.eye(5)[1] for x in range(3)])
    expected, scores = [*range(2900), *range(5800, 8700)], -torch.arange(8700.0)
    assert nms_rotated(boxes, scores, 0.5).tolist() == expected
    assert nms_rotated(boxes, scores, 0.5, max_count=2000).tolist() == expected[:2000]


@pytest.mark.cpu
def test_a_result_of_unknown_size_compiles_and_exports():
    class Model(torch.nn.Module):
        def forward(self, boxes, scores):
            return boxes[nms_rotated(boxes, scores, 0.1, max_count=9)]

    example, other = (tuple(OP.arguments(boxes=count).values())[:2] for count in (13, 50))
    free = ({0: torch.export.Dim.AUTO},) * 2
    exported = torch.export.export(Model(), example, dynamic_shapes=free).module()
    with torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True):
        compiled = torch.compile(Model(), fullgraph=True, dynamic=True, backend="aot_eager")
        for function in exported, compiled:
            assert_identical(function(*other), other[0][greedy(*other, 0.1)[:9]])


def test_without_labels_or_padding():
    assert_matches_reference(OP, OP.arguments(boxes=80) | {"labels": None, "padded": False})


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"boxes": torch.zeros(13, 4)}, r"boxes must be \[N, 5\], got \[13, 4\]"),
        ({"scores": torch.zeros(12)}, r"scores must be \[N=13\], got \[12\]"),
        ({"labels": torch.zeros(14).int()}, r"labels must be \[N=13\], got \[14\]"),
        ({"iou_threshold": -0.1}, "iou_threshold must be at least 0, got -0.1"),
        ({"iou_threshold": math.nan}, "iou_threshold must be at least 0, got nan"),
        ({"max_count": -2}, "max_count must be at least 0, got -2"),
        ({"max_count": 2**60}, "max_count must be small enough"),
    ],
)
def test_bad_arguments(change, message):
    with pytest.raises(ValueError, match=f"^nms_rotated: {message}"):
        nms_rotated(**OP.arguments() | change)


@pytest.mark.mmcv
def test_equals_mmcv_on_boxes_in_general_position():
    from mmcv import ops

    boxes, scores = cuboids(400, spread=12)[:, ROTATED].float(), torch.rand(400)
    assert_identical(nms_rotated(boxes, scores, 0.2), ops.nms_rotated(boxes, scores, 0.2)[1])
    corners = torch.cat([boxes[:, :2] - boxes[:, 2:4] / 2, boxes[:, :2] + boxes[:, 2:4] / 2], dim=1)
    assert_identical(nms_cxcywh(boxes[:, :4], scores, 0.2), ops.nms(corners, scores, 0.2)[1])
