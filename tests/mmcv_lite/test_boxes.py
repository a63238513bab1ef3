"""The box functions of `mmcv._ext`, through mmcv's own wrappers."""

import importlib
import math

import pytest
import torch
from torch.testing import assert_close

import driveops
from driveops import reference

pytestmark = pytest.mark.models

BEV = [0, 1, 3, 4, 6]
# Two boxes whose overlap tells which way an angle turns: 3.677948 towards +y, and 2.601040 away from it.
TURNED, UPRIGHT = torch.tensor([[0.0, 0, 4, 2, 0.5]]), torch.tensor([[1.0, 1, 4, 2, 0]])


@pytest.fixture
def ext(ops):
    return importlib.import_module("mmcv._ext")


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


def boxes_3d(*shape):
    return torch.cat(
        [torch.rand(*shape, 3) * 4, torch.rand(*shape, 3) * 3 + 1, torch.randn(*shape, 1) * 2], -1
    )


def centred(boxes):
    """Boxes whose z is the bottom face, as the reference takes them."""
    boxes = boxes.double().clone()
    boxes[..., 2] += boxes[..., 5] / 2
    return boxes


def as_corners(boxes):
    return torch.cat([boxes[:, :2] - boxes[:, 2:4] / 2, boxes[:, :2] + boxes[:, 2:4] / 2, boxes[:, 4:]], 1)


@pytest.mark.parametrize(
    ("mode", "aligned", "rows"), [("iou", False, 4), ("iof", True, 7), ("iof", False, 0)]
)
def test_box_iou_rotated(ops, mode, aligned, rows):
    first, second = boxes_3d(rows)[:, BEV].requires_grad_(), boxes_3d(7)[:, BEV]
    ious = ops.box_iou_rotated(first, second, mode, aligned)
    assert_close(
        ious, reference.box_iou_rotated(first.double(), second.double(), mode=mode, paired=aligned).float()
    )
    assert not ious.requires_grad


@pytest.mark.parametrize(("clockwise", "expected"), [(True, 0.298485), (False, 0.194123)])
def test_box_iou_rotated_direction(ops, clockwise, expected):
    assert ops.box_iou_rotated(TURNED, UPRIGHT, clockwise=clockwise).item() == pytest.approx(
        expected, abs=1e-6
    )


def test_a_buffer_of_the_wrong_size_is_refused(ext):
    with pytest.raises(ValueError, match=r"box_iou_rotated: ious must be \[1\], got \[3\]"):
        ext.box_iou_rotated(TURNED, UPRIGHT, torch.zeros(3), mode_flag=0, aligned=False)


def test_box_iou_quadri(ops):
    trapezium = torch.tensor([[0.0, 0, 4, 0, 3, 2, 1, 2]])
    others = torch.tensor([[0, 0, 0, 2, 2, 2, 2, 0], [0.1, 1.5, 0.4, 1.5, 0.4, 1.9, 0.1, 1.9]])
    assert_close(ops.box_iou_quadri(trapezium, others), torch.tensor([[3 / 7, 0]]))
    assert_close(ops.box_iou_quadri(others[:1], trapezium, "iof", aligned=True), torch.tensor([0.75]))


def test_overlaps_of_3d_boxes(ops):
    first, second = boxes_3d(4), boxes_3d(7)
    areas = reference.box_iou_rotated(first[:, BEV].double(), second[:, BEV].double(), mode="intersection")
    assert_close(ops.boxes_overlap_bev(first, second), areas.float())
    assert_close(
        ops.boxes_iou3d(first, second), reference.box_iou_3d(first.double(), second.double()).float()
    )


def test_overlaps_of_mmcv_1_4(ext):
    result = torch.zeros(1, 1)
    ext.iou3d_boxes_iou_bev_forward(as_corners(TURNED), as_corners(UPRIGHT), result)
    assert result.item() == pytest.approx(0.194123, abs=1e-6)
    ext.iou3d_boxes_overlap_bev_forward(as_corners(TURNED), as_corners(UPRIGHT), result)
    assert result.item() == pytest.approx(2.601040, abs=1e-6)


@pytest.mark.parametrize("offset", [0, 1])
def test_nms(ops, offset):
    boxes, scores = boxes_3d(60)[:, BEV], torch.rand(60)
    grown = boxes[:, :4].double() + torch.tensor([0, 0, offset, offset])
    kept = ops.nms(as_corners(boxes)[:, :4], scores, 0.3, offset)[1]  # a strided view
    assert_close(kept, reference.nms_cxcywh(grown, scores, 0.3))


def test_nms_at_the_threshold_by_class_and_of_nothing(ops):
    boxes, scores = torch.tensor([[0.0, 0, 10, 7], [0, 0, 10, 10]]), torch.tensor([0.2, 0.9])
    assert ops.nms(boxes, scores, 0.7)[1].tolist() == [1, 0]
    assert ops.nms(boxes, scores, 0.69)[1].tolist() == [1]
    assert ops.batched_nms(boxes, scores, torch.arange(2), {"iou_threshold": 0.1})[1].tolist() == [1, 0]
    assert ops.nms(boxes[:0], scores[:0], 0.5)[0].shape == (0, 5)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
@pytest.mark.parametrize("labels", [None, 1000 + torch.arange(60) % 3])  # which bfloat16 cannot tell apart
def test_nms_rotated_keeps_labels_apart(ops, labels, dtype):
    boxes, scores = boxes_3d(60)[:, BEV].to(dtype), torch.rand(60)
    expected = reference.nms_rotated(boxes.double(), scores, 0.3, labels=labels)
    assert_close(ops.nms_rotated(boxes, scores, 0.3, labels)[1], expected)


def test_nms_rotated_keeps_disjoint_boxes_at_threshold_0(ops):
    boxes = torch.tensor([[0.0, 0, 1, 1, 0], [5, 0, 1, 1, 0]])
    assert ops.nms_rotated(boxes, torch.tensor([0.1, 0.2]), 0)[1].tolist() == [1, 0]


@pytest.mark.parametrize(("labelled", "expected"), [(False, [0]), (True, [0, 2])])
def test_nms_rotated_of_mmcv_1_has_its_labels_in_the_last_column(ext, labelled, expected):
    boxes, order = torch.cat([TURNED.repeat(3, 1), torch.tensor([[4], [4], [5]])], 1), torch.tensor([1, 2, 0])
    assert ext.nms_rotated(boxes, torch.ones(3), order, boxes[order], 0.5, labelled).tolist() == expected


@pytest.mark.parametrize("count", [60, 0])
def test_nms3d(ops, count):
    boxes, scores = boxes_3d(count), torch.rand(count)
    assert_close(ops.nms3d(boxes, scores, 0.3), reference.nms_bev(boxes, scores, 0.3))
    assert_close(ops.nms3d_normal(boxes, scores, 0.3), reference.nms_cxcywh(boxes[:, BEV[:4]], scores, 0.3))


@pytest.mark.parametrize(("name", "turn"), [("iou3d_nms_forward", -1), ("iou3d_nms_normal_forward", 0)])
def test_nms_of_mmcv_1_4(ext, name, turn):
    boxes, keep, num_out = boxes_3d(60)[:, BEV], torch.zeros(60, dtype=torch.int64), torch.tensor(0)
    getattr(ext, name)(as_corners(boxes), keep, num_out, nms_overlap_thresh=0.3)
    expected = reference.nms_rotated(boxes * torch.tensor([1, 1, 1, 1, turn]), -torch.arange(60.0), 0.3)
    assert_close(keep[:num_out], expected)


def test_points_in_boxes(ops):
    points, boxes = torch.rand(2, 200, 3) * 5, boxes_3d(2, 6)
    mask = reference.points_in_boxes_mask(points.double(), centred(boxes)).int()
    assert_close(ops.points_in_boxes_all(points, boxes), mask)
    assert_close(ops.points_in_boxes_cpu(points, boxes), mask)
    first_boxes = reference.points_in_boxes(points.double(), centred(boxes))
    assert_close(ops.points_in_boxes_part(points, boxes), first_boxes.int())


def test_top_and_bottom_are_inside_but_sides_are_not(ops):
    box = torch.tensor([[[0.0, 0, 0, 2, 2, 2, 0]]])
    points = torch.tensor([[[0, 0, -0.5], [0, 0, 0], [0, 0, 2], [1, 0, 0.5], [0, -1, 0.5]]])
    assert ops.points_in_boxes_part(points, box).tolist() == [[-1, 0, 0, -1, -1]]
    features = torch.ones(5, 1, requires_grad=True)
    ops.RoIAwarePool3d(1, mode="avg")(box[0], points[0], features).sum().backward()
    assert features.grad.flatten().tolist() == [0, 0.5, 0.5, 0, 0]


@pytest.mark.parametrize(("bottom", "height"), [(0, 0), (-1.7, 0), (1.5, 1e18), (0, math.inf)])
def test_flat_and_tall_boxes_start_at_their_bottom_face(ops, bottom, height):
    box, points = torch.tensor([[[0.0, 0, bottom, 2, 2, height, 0]]]), torch.zeros(1, 3, 3)
    points[0, :, 2] = box[0, 0, 2] + torch.tensor([-1e-3, 0, 1e-3])
    inside = [0, 1, int(height > 0)]
    assert (ops.points_in_boxes_part(points, box) + 1).tolist() == [inside]
    assert ops.points_in_boxes_all(points, box).flatten().tolist() == inside
    assert ops.points_in_boxes_cpu(points, box).flatten().tolist() == inside
    features = torch.tensor([[0.0], [1], [2]], requires_grad=True)
    assert ops.RoIPointPool3d(2)(points, features[None], box)[0][0, 0, :, 3].tolist() == [1, 1 + inside[2]]
    ops.RoIAwarePool3d(2, mode="avg")(box[0], points[0], features).sum().backward()
    assert (features.grad.flatten() > 0).tolist() == inside


def test_roipoint_pool3d(ops):
    points, features, boxes = torch.rand(2, 60, 3) * 5, torch.randn(2, 60, 4), boxes_3d(2, 6)
    boxes[1, 2, 0] = 99
    pooled, is_empty = ops.RoIPointPool3d(5)(points, features, boxes)
    samples = reference.sample_points_in_boxes(points.double(), centred(boxes), 5)
    rows = torch.cat([points, features], -1)[torch.arange(2)[:, None, None], samples]
    assert_close(pooled, rows * (samples >= 0)[..., None])
    assert_close(is_empty, (samples[..., 0] < 0).int())


@pytest.mark.parametrize(("mode", "native"), [("max", "max"), ("avg", "mean")])
def test_roiaware_pool3d(ops, mode, native):
    rois, points, features = boxes_3d(3), torch.rand(900, 3) * 5, torch.randn(900, 2, requires_grad=True)
    scene = features[None].double(), points[None].double(), centred(rois)[None]
    expected = reference.roi_aware_pool_3d(*scene, (2, 3, 1), mode=native, max_points=3)[0].float()
    pool = ops.RoIAwarePool3d((2, 3, 1), max_pts_per_voxel=4, mode=mode)
    pooled = pool(rois, points, features)
    assert_close(pooled, expected)

    # Neither a later call nor a change to the inputs reaches the backward pass.
    pool(rois.add_(1), points.neg_(), features)
    upstream = torch.randn_like(expected)
    assert_close(*(torch.autograd.grad(result, features, upstream) for result in (pooled, expected)))


def test_roiaware_pool3d_backward_refuses_tables_from_elsewhere(ext):
    table, upstream = torch.zeros(1, 1, 1, 1, 2, dtype=torch.int32), torch.ones(1, 1, 1, 1, 2)
    with pytest.raises(ValueError, match="must be the tensor that the forward pass got"):
        ext.roiaware_pool3d_backward(table, table, upstream, torch.zeros(5, 2), pool_method=0)


def test_diff_iou_rotated(ops):
    pairs = boxes_3d(2, 2, 100).double().requires_grad_()
    for function, oracle, columns in (
        (ops.diff_iou_rotated_2d, reference.box_iou_rotated, BEV),
        (ops.diff_iou_rotated_3d, reference.box_iou_3d, slice(None)),
    ):
        ious = function(*pairs[..., columns]).flatten()
        expected = oracle(*pairs[..., columns].flatten(1, 2), paired=True)
        assert_close(ious, expected, atol=1e-6, rtol=0)
        assert_close(*(torch.autograd.grad(x.sum(), pairs) for x in (ious, expected)), atol=1e-4, rtol=0)


@pytest.mark.parametrize("turn", [0, math.pi, 1e-7])
def test_diff_iou_rotated_where_corners_coincide(ops, turn):
    boxes = boxes_3d(1, 500)[..., BEV] + torch.tensor([50, 50, 0, 0, 0])
    ious = ops.diff_iou_rotated_2d(boxes, boxes + torch.tensor([0, 0, 0, 0, turn]))
    assert_close(ious, torch.ones_like(ious), atol=1e-5, rtol=0)


def test_mmcvs_own_intersection_gets_its_vertices_sorted(ops):
    from mmcv.ops.diff_iou_rotated import box2corners, oriented_box_intersection_2d

    pairs = boxes_3d(2, 1, 200)[..., BEV].double()
    areas, _ = oriented_box_intersection_2d(*map(box2corners, pairs))
    assert_close(
        areas[0], reference.box_iou_rotated(*pairs[:, 0], mode="intersection", paired=True), atol=1e-6, rtol=0
    )


def test_sorted_vertices_close_the_ring_and_then_name_a_missing_crossing(ext):
    vertices, mask = torch.zeros(1, 2, 24, 2), torch.zeros(1, 2, 24, dtype=torch.bool)
    vertices[0, :, [1, 5, 8, 20]] = torch.tensor([[-1.0, -1], [1, 1], [1, -1], [-1, 1]])
    mask[0, 0, [1, 5, 8, 20]] = mask[0, 1, [1, 5]] = True
    order = ext.diff_iou_rotated_sort_vertices_forward(vertices, mask, mask.sum(-1).int())
    assert_close(order, torch.tensor([[[5, 20, 1, 8, 5, 9, 9, 9, 9], [8] * 9]], dtype=torch.int32))


def test_versions(ops):
    assert ops.get_compiler_version() == f"driveops {driveops.__version__}"
    assert ops.get_compiling_cuda_version() in (torch.version.cuda or "", "not available")
