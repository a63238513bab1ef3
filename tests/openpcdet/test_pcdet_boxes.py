"""OpenPCDet's functions on boxes, against exact geometry and loops over single points."""

import math

import numpy as np
import pytest
import torch
from degenerate_pairs import corners, exact_intersection
from torch.testing import assert_close


@pytest.fixture
def iou3d(pcdet):
    return pcdet("ops.iou3d_nms.iou3d_nms_cuda")


@pytest.fixture
def roiaware(pcdet):
    return pcdet("ops.roiaware_pool3d.roiaware_pool3d_cuda")


def random_boxes(*shape):
    """Close enough that about half of the pairs overlap."""
    return torch.rand(*shape, 7) * torch.tensor([5, 5, 1, 3, 2, 2, 7]) + torch.tensor([0, 0, 0, 1, 1, 1, -3])


def random_points(*shape):
    return torch.rand(*shape, 3) * torch.tensor([7, 7, 4]) - torch.tensor([1, 1, 1.5])


def exact_areas(first, second):
    """Of each pair's intersection, and of its two members. Rows are x, y, two sizes and a heading."""
    shared = [
        [float(exact_intersection(corners(a), corners(b))) for b in second.tolist()] for a in first.tolist()
    ]
    return torch.tensor(shared), first[:, 2:4].prod(1)[:, None], second[:, 2:4].prod(1)


def exact_overlaps(first, second):
    shared, areas_a, areas_b = exact_areas(first[:, [0, 1, 3, 4, 6]], second[:, [0, 1, 3, 4, 6]])
    return {"area": shared, "iou": shared / (areas_a + areas_b - shared)}


def within(point, box, margin=1e-5):
    """The point in the box's frame, or None if it is outside."""
    x, y, z = (a - b for a, b in zip(point.tolist(), box[:3].tolist(), strict=True))
    length, width, height, heading = box[3:].tolist()
    x, y = x * math.cos(heading) + y * math.sin(heading), y * math.cos(heading) - x * math.sin(heading)
    is_inside = abs(z) <= height / 2 and abs(x) < length / 2 + margin and abs(y) < width / 2 + margin
    return (x, y, z) if is_inside else None


@pytest.mark.parametrize(
    ("name", "measure", "is_paired"),
    [
        ("boxes_overlap_bev_gpu", "area", False),
        ("boxes_iou_bev_gpu", "iou", False),
        ("boxes_iou_bev_cpu", "iou", False),
        ("boxes_aligned_overlap_bev_gpu", "area", True),
        ("paired_boxes_overlap_bev_gpu", "area", True),
        ("boxes_aligned_iou_bev_cpu", "iou", True),
    ],
)
def test_overlaps(iou3d, name, measure, is_paired):
    first, second = random_boxes(7), random_boxes(7 if is_paired else 5)
    expected = exact_overlaps(first, second)[measure]
    expected = expected.diag()[:, None] if is_paired else expected
    out = torch.full_like(expected, math.nan)
    getattr(iou3d, name)(first.requires_grad_(), second, out)
    assert_close(out, expected)
    assert not out.requires_grad
    assert torch.equal(out == 0, expected == 0), "GT sampling tests for exactly 0"
    assert 0 < out.count_nonzero() < out.numel()

    getattr(iou3d, name)(first[:0], second[:0] if is_paired else second, out[:0])
    with pytest.raises(ValueError, match=rf"{name}: out must be"):
        getattr(iou3d, name)(first, second, out[1:])
    with pytest.raises(ValueError, match=rf"{name}: boxes must be \[N, 7\], got \[7, 5\]"):
        getattr(iou3d, name)(first[:, :5], second, out)


def test_padding_and_a_diverged_box_overlap_nothing(iou3d):
    boxes, out = torch.tensor([[0.0, 0, 0, 4, 2, 1, 0]]).repeat(4, 1), torch.ones(4, 4)
    boxes[1], boxes[2, 0], boxes[3, 3] = 0, math.nan, math.inf
    iou3d.boxes_iou_bev_gpu(boxes, boxes, out)
    assert_close(out, torch.tensor([1.0, 0, 0, 0]).diag())


@pytest.mark.parametrize("name", ["nms_gpu", "nms_normal_gpu"])
@pytest.mark.parametrize(("count", "threshold"), [(0, 0.1), (16, 0), (16, 0.2)])
def test_suppression_goes_in_the_given_order(iou3d, name, count, threshold):
    boxes = random_boxes(count)
    seen = boxes * torch.tensor([1, 1, 1, 1, 1, 1, name == "nms_gpu"])
    ious, expected = exact_overlaps(seen, seen)["iou"], []
    for row in range(count):
        if all(ious[row, kept] <= threshold for kept in expected):
            expected.append(row)
    keep = torch.empty(count, dtype=torch.int64)
    kept = getattr(iou3d, name)(boxes, keep, threshold)
    assert type(kept) is int
    assert keep[:kept].tolist() == expected


@pytest.mark.parametrize("name", ["nms_gpu", "nms_normal_gpu"])
def test_an_iou_at_the_threshold_suppresses_nothing(iou3d, name):
    boxes = torch.tensor([[0.0, 0, 0, 4, 2, 1, 0], [0, 0, 0, 2, 2, 1, 0]])
    assert [getattr(iou3d, name)(boxes, torch.empty(2).long(), limit) for limit in (0.5, 0.49)] == [2, 1]


def test_points_in_boxes(roiaware):
    boxes, points = random_boxes(2, 5), random_points(2, 150)
    first = torch.full((2, 150), -1, dtype=torch.int32)
    roiaware.points_in_boxes_gpu(boxes, points, first)
    assert first.tolist() == [
        [next((row for row, box in enumerate(boxes[sample]) if within(point, box)), -1) for point in cloud]
        for sample, cloud in enumerate(points)
    ]
    mask = torch.zeros(5, 150, dtype=torch.int32)
    roiaware.points_in_boxes_cpu(boxes[0], points[0], mask)
    assert mask.tolist() == [[bool(within(point, box, 0.01)) for point in points[0]] for box in boxes[0]]


@pytest.mark.parametrize(
    ("point", "on_gpu", "on_cpu"),
    [
        ([2, 1, 1.5], True, True),
        ([-2, -1, 0.5], True, True),
        ([2.000005, -1.000005, 1], True, True),
        ([2.00002, 0, 1], False, True),
        ([-2.009, 1.009, 1], False, True),
        ([0, 1.011, 1], False, False),
        ([0, 0, 1.500001], False, False),
        ([0, 0, 0.499999], False, False),
        ([0, 0, 0], True, True),  # in the row of zeros that pads the boxes
    ],
)
def test_only_the_sides_have_a_margin(pcdet, roiaware, point, on_gpu, on_cpu):
    boxes, points = torch.tensor([[[0.0, 0, 1, 4, 2, 1, 0], [0] * 7]]), torch.tensor([[point]]).float()
    first, mask, is_empty = torch.zeros(1, 1).int(), torch.zeros(2, 1).int(), torch.zeros(1, 2).int()
    roiaware.points_in_boxes_gpu(boxes, points, first)
    roiaware.points_in_boxes_cpu(boxes[0], points[0], mask)
    pool = pcdet("ops.roipoint_pool3d.roipoint_pool3d_cuda").forward
    pool(points, boxes, points, torch.zeros(1, 2, 1, 6), is_empty)
    assert (first.item() >= 0, not is_empty.all(), mask.any()) == (on_gpu, on_gpu, on_cpu)


@pytest.mark.parametrize("method", [0, 1])
def test_pooling_into_cells(roiaware, method):
    rois, points, cells, slots = random_boxes(4), random_points(700), (3, 2, 1), 4
    rois[0] = torch.tensor([1.0, 1, 0, 3, 2, 1, 0])
    points[:2] = torch.tensor([[2.5, 2, 0.5], [-0.5, 0, -0.5]])  # on corners
    rois[3, 0] = 99
    features, members = torch.randn(700, 5, requires_grad=True), {}
    for roi, box in enumerate(rois):
        for row, point in enumerate(points):
            if place := within(point, box):
                steps = zip(place, box[3:6].tolist(), cells, strict=True)
                cell = [min(int((offset / size + 0.5) * count), count - 1) for offset, size, count in steps]
                members.setdefault((roi, *cell), []).append(row)
    assert max(map(len, members.values())) > slots
    expected = torch.zeros(4, *cells, 5)
    for cell, rows in members.items():
        expected[cell] = (torch.amax, torch.mean)[method](features[rows[: slots - 1]], 0)
    upstream = torch.randn_like(expected)

    out, table, gradient = (
        torch.zeros_like(upstream),
        torch.zeros(4, *cells, slots).int(),
        torch.zeros(700, 5),
    )
    argmax, values = out.int(), features.detach().clone()
    roiaware.forward(rois, points, values, argmax, table, out, method)
    for tensor in rois, points, values:
        tensor.zero_()
    roiaware.backward(table, argmax, upstream, gradient, method)
    assert_close(out, expected)
    assert_close(gradient, torch.autograd.grad(expected, features, upstream)[0])
    with pytest.raises(ValueError, match="not a copy"):
        roiaware.backward(table.clone(), argmax, upstream, gradient, method)


def test_pooling_the_first_points(pcdet):
    boxes, points, features = random_boxes(2, 4), random_points(2, 120), torch.randn(2, 120, 2)
    boxes[1, 2, 0] = 99
    expected, counts = torch.zeros(2, 4, 6, 5), torch.zeros(2, 4)
    for sample, roi in np.ndindex(2, 4):
        rows = [row for row, point in enumerate(points[sample]) if within(point, boxes[sample, roi])]
        counts[sample, roi] = len(rows)
        for slot, row in enumerate((rows * 6)[:6]):
            expected[sample, roi, slot] = torch.cat([points[sample, row], features[sample, row]])
    assert set(torch.bucketize(counts, torch.tensor([0, 5])).flatten().tolist()) == {0, 1, 2}

    out, is_empty = torch.zeros_like(expected), torch.zeros(2, 4).int()
    pcdet("ops.roipoint_pool3d.roipoint_pool3d_cuda").forward(points, boxes, features, out, is_empty)
    assert torch.equal(out, expected)
    assert_close(is_empty, (counts == 0).int())


@pytest.mark.parametrize("criterion", [-1, 0, 1, 2])
def test_the_kitti_metrics_overlap(pcdet, criterion):
    overlap = pcdet("datasets.kitti.kitti_object_eval_python.rotate_iou").rotate_iou_gpu_eval
    boxes, queries = (random_boxes(count)[:, [0, 1, 3, 4, 6]] for count in (6, 4))
    queries[0] = boxes[0]
    shared, of_boxes, of_queries = exact_areas(
        *(rows * torch.tensor([1, 1, 1, 1, -1]) for rows in (boxes, queries))
    )
    divisor = {-1: of_boxes + of_queries - shared, 0: of_queries, 1: of_boxes, 2: 1}[criterion]
    actual = overlap(boxes.double().numpy(), queries.numpy(), criterion)
    assert_close(torch.from_numpy(actual), shared / divisor, check_stride=True)

    nothing = overlap(boxes.numpy(), np.zeros((0, 5)), criterion)
    assert (nothing.shape, nothing.dtype) == ((6, 0), np.float32)
    assert not overlap(np.array([[-1000, -1000, -1, -1, -10]]), queries.numpy(), criterion).any()  # DontCare
