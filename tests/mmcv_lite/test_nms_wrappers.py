"""Each NMS of mmcv's Python against the float64 reference, where that Python rounds, shifts or sorts."""

import pytest
import torch
from torch.testing import assert_close

from driveops import reference

pytestmark = [pytest.mark.models, pytest.mark.filterwarnings("ignore:.*deprecated")]

DTYPES = torch.float32, torch.float16, torch.bfloat16


def crowd(dtype, centre=0.0, count=150):
    """Rotated boxes, the same as two corners and an angle, and scores with many ties."""
    generator = torch.Generator().manual_seed(0)
    boxes = torch.rand(count, 5, generator=generator) * torch.tensor([60, 60, 20, 20, 3])
    boxes += torch.tensor([centre, centre, 15, 15, 0])
    corners = torch.cat([boxes[:, :2] - boxes[:, 2:4] / 2, boxes[:, :2] + boxes[:, 2:4] / 2, boxes[:, 4:]], 1)
    return (
        boxes.to(dtype),
        corners.to(dtype),
        (torch.randint(1, 5, (count,), generator=generator) / 8).to(dtype),
    )


def centred(corners):
    low, high = corners[:, :2].double(), corners[:, 2:4].double()
    return torch.cat([(low + high) / 2, high - low, corners[:, 4:]], dim=1)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_every_nms_takes_ties_by_rising_index_and_does_not_round_boxes(ops, dtype):
    from mmdet3d.models.layers import nms_bev

    boxes, corners, scores = crowd(dtype, centre=400)
    cuboids = boxes[:, [0, 1, 0, 2, 3, 3, 4]]
    rotated = reference.nms_rotated(boxes.double(), scores, 0.3)
    assert_close(ops.nms_rotated(boxes, scores, 0.3)[1], rotated)
    assert_close(ops.nms3d(cuboids, scores, 0.3), rotated)
    assert_close(
        ops.nms3d_normal(cuboids, scores, 0.3), reference.nms_cxcywh(boxes[:, :4].double(), scores, 0.3)
    )

    upright = reference.nms_cxcywh(centred(corners)[:, :4], scores, 0.3)
    assert_close(ops.nms(corners[:, :4], scores, 0.3)[1], upright)
    assert_close(ops.nms_normal_bev(corners, scores, 0.3), upright)
    best = torch.tensor(sorted(range(150), key=lambda row: -scores[row]))
    assert_close(ops.batched_nms(corners, scores, None, None)[1], best)
    expected = best[reference.nms_rotated(centred(corners)[best[:90]], scores[best[:90]], 0.3)]
    for suppress in ops.nms_bev, nms_bev:
        assert_close(suppress(corners, scores, thresh=0.3, pre_max_size=90), expected)
        assert suppress(corners[:0], scores[:0], 0.3).shape == (0,)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("kind", ["nms", "nms_rotated", "another"])
@pytest.mark.parametrize(
    ("centre", "options"),
    [
        (1000, {}),
        (-60, {"max_num": 9}),  # below 0, mmcv's shifts are too short
        (0, {"split_thr": 10, "max_num": 30}),
        (0, {"split_thr": 10, "class_agnostic": True}),
    ],
)
def test_batched_nms(ops, dtype, kind, centre, options):
    rotated, corners, scores = crowd(dtype, centre)
    boxes = rotated if kind == "nms_rotated" else corners[:, :4]
    labels, scores = 5000 + torch.arange(150) % 3, scores.half()
    given = (lambda *inputs, **keywords: ops.nms(*inputs, **keywords)) if kind == "another" else kind
    config = {"type": given, "iou_threshold": 0.3, **options}
    detections, kept = ops.batched_nms(boxes, scores, labels, config)

    limits = {"labels": None if "class_agnostic" in options else labels, "max_count": options.get("max_num")}
    if kind == "nms_rotated":
        assert_close(kept, reference.nms_rotated(boxes.double(), scores, 0.3, **limits))
    else:
        assert_close(kept, reference.nms_cxcywh(centred(boxes), scores, 0.3, **limits))
    assert_close(detections, torch.cat([boxes, scores[:, None]], dim=1)[kept], rtol=0, atol=0)
    nothing = ops.batched_nms(boxes[:0], scores[:0], labels[:0], config)
    assert [each.shape for each in nothing] == [(0, boxes.shape[1] + 1), (0,)]


def test_batched_nms_keeps_the_options_of_each_kind(ops):
    rotated, corners, scores = crowd(torch.float32)
    corners, labels = corners[:, :4], torch.arange(150) % 3
    corners[7] = torch.nan  # which mmcv's shift would spread to all
    config = {"iou_thr": 0.3, "offset": 1, "score_threshold": 0.25}
    grown = centred(corners) + torch.tensor([0, 0, 1, 1])
    expected = reference.nms_cxcywh(grown, scores, 0.3, labels=labels)
    assert_close(ops.batched_nms(corners, scores, labels / 2, config)[1], expected[scores[expected] > 0.25])

    config = {"type": "nms_rotated", "iou_threshold": 0.3, "clockwise": False}
    mirrored = rotated.double() * torch.tensor([1, 1, 1, 1, -1])
    kept = ops.batched_nms(rotated, scores, labels, config, class_agnostic=True)[1]
    assert_close(kept, reference.nms_rotated(mirrored, scores, 0.3))


def test_batched_nms_sorts_by_the_scores_that_a_soft_nms_leaves(ops):
    def halve_all_but_the_first(boxes, scores):
        lowered = torch.cat([scores[:1], scores[1:] / 2])
        return torch.cat([boxes, lowered[:, None]], dim=1), torch.arange(len(boxes))

    inputs = torch.ones(3, 4), torch.tensor([8.0, 6, 4]), torch.tensor([1, 1, 0])
    detections, kept = ops.batched_nms(*inputs, {"type": halve_all_but_the_first})
    assert (kept.tolist(), detections[:, 4].tolist()) == ([0, 2, 1], [8, 4, 3])


def test_scores_may_be_integers_in_a_column(ops):
    _, corners, scores = crowd(torch.float32)
    kept = ops.nms(corners[:, :4], (scores * 8).long()[:, None], 0.3)[1]
    assert_close(kept, reference.nms_cxcywh(centred(corners)[:, :4], scores, 0.3))


@pytest.mark.parametrize("clockwise", [True, False])
def test_columns_after_a_box_are_not_read(ops, clockwise):
    boxes, _, scores = crowd(torch.float32, count=40)
    scored = torch.cat([boxes, scores[:, None]], dim=1)
    turned = boxes.double() * torch.tensor([1, 1, 1, 1, 1 if clockwise else -1])
    ious = ops.box_iou_rotated(scored, boxes, clockwise=clockwise)
    assert_close(ious, reference.box_iou_rotated(turned, turned).float())
    assert ops.box_iou_rotated(torch.zeros(0), scored, clockwise=clockwise).shape == (0, 40)
    detections, kept = ops.nms_rotated(scored, scores, 0.3, clockwise=clockwise)
    assert_close(kept, reference.nms_rotated(turned, scores, 0.3))
    assert_close(detections[:, :6], scored[kept])


def test_no_rotated_boxes_give_no_indices(ops):
    detections, kept = ops.nms_rotated(torch.zeros(0, 5), torch.zeros(0), 0.5)
    assert (detections.shape, kept.shape, kept.dtype) == ((0, 6), (0,), torch.int64)


def test_batched_nms_takes_one_class_for_all_boxes(ops):
    boxes = torch.tensor([[0.0, 0, 4, 2, 0], [0, 0, 4, 2, 0.01], [9, 9, 1, 1, 0]])
    options = {"type": "nms_rotated", "iou_threshold": 0.5, "labels": None}
    assert ops.batched_nms(boxes, torch.tensor([0.5, 0.9, 0.1]), torch.zeros(1), options)[1].tolist() == [
        1,
        2,
    ]
