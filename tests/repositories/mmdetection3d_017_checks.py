"""Drives the wrappers, box classes and models of mmdetection3d 0.17.1. The argument is a folder of configs.

Prints a verdict for each check, so that all of them share one import of the package.
"""

import json
import sys
import traceback
from pathlib import Path

import mmcv
import mmdet3d.ops as ops
import numpy as np
import torch
from mmcv.cnn import build_conv_layer
from mmdet3d.core import DepthInstance3DBoxes, LiDARInstance3DBoxes, xywhr2xyxyr
from mmdet3d.core.bbox import box_np_ops
from mmdet3d.core.voxel import VoxelGenerator
from mmdet3d.models import build_model
from mmdet3d.ops import spconv
from mmdet3d.ops.iou3d import boxes_iou_bev, nms_gpu
from shapely import Polygon
from torch.nn import functional as F
from torch.testing import assert_close

CONFIGS = Path(sys.argv[1])


def random_boxes(count, kind=LiDARInstance3DBoxes):
    scale, least = torch.tensor([[4, 4, 1, 1, 3, 2, 14], [-2, -2, -1, 1, 3, 1, -7]])
    return kind(torch.rand(count, 7) * scale + least)


def fractions(points, boxes):
    """`[N, T, 3]`: from 0 to 1 along the edges that leave a box's first corner, which are its x, y and z."""
    corners = boxes.corners.double()
    edges = corners[:, [4, 3, 1]] - corners[:, :1]
    return torch.einsum("ntc,tec->nte", points[:, None] - corners[:, 0], edges) / edges.square().sum(-1)


def within_corners(points, boxes):
    return ((fractions(points, boxes) - 0.5).abs() < 0.5).all(-1)


def check_points_in_boxes():
    boxes, points = random_boxes(6), torch.randn(2000, 3) * 2
    expected = within_corners(points, boxes)
    assert expected.any(0).all()
    assert_close(torch.from_numpy(box_np_ops.points_in_rbbox(points.numpy(), boxes.tensor.numpy())), expected)
    assert_close(ops.points_in_boxes_cpu(points, boxes.tensor), expected.T.int())
    assert_close(boxes.points_in_boxes(points), expected.int().argmax(1).where(expected.any(1), -1).int())
    indoors = random_boxes(6, DepthInstance3DBoxes)
    assert_close(indoors.points_in_boxes(points), within_corners(points, indoors).int())


def check_roi_aware_pooling():
    """The first axis of the cells runs against the box's y, and the second along its x."""
    boxes, points = random_boxes(3), torch.randn(2000, 3) * 2
    features, expected = torch.randn(2000, 2, requires_grad=True), torch.zeros(3, 4, 3, 2, 2)
    x, y, z = fractions(points, boxes).unbind(-1)
    cells = torch.stack([(1 - y) * 4, x * 3, z * 2], dim=-1).floor()
    for box, *cell in np.ndindex(3, 4, 3, 2):
        if len(rows := features[(cells[:, box] == torch.tensor(cell)).all(-1)]):
            expected[(box, *cell)] = rows.amax(0)
    assert_same(ops.RoIAwarePool3d((4, 3, 2))(boxes.tensor, points, features), expected, features)


def check_overlaps_and_suppression():
    boxes, scores = random_boxes(20), torch.rand(20)
    outlines = [Polygon(corners[[0, 3, 7, 4], :2].tolist()) for corners in boxes.corners]
    shared = torch.tensor([[first.intersection(second).area for second in outlines] for first in outlines])
    areas, flat = shared.diagonal(), xywhr2xyxyr(boxes.bev)
    ious, volumes = shared / (areas[:, None] + areas - shared), shared * boxes.height_overlaps(boxes, boxes)
    assert_close(boxes_iou_bev(flat, flat), ious)
    assert_close(boxes.overlaps(boxes, boxes, "iof"), volumes / boxes.volume[:, None])
    kept = []
    for index in scores.argsort(descending=True).tolist():
        kept += [] if (ious[index, kept] > 0.2).any() else [index]
    assert nms_gpu(flat, scores, 0.2).tolist() == kept


def check_voxels():
    points, grid = torch.rand(500, 4) * 6 - 2, ([0.5, 1.0, 2.0], [0, -2, -1, 4, 3, 3])
    expected = VoxelGenerator(*grid, 3, 40).generate(points.numpy())
    assert_close(ops.Voxelization(*grid, 3, 40)(points), tuple(map(torch.from_numpy, expected)))
    cells = ops.Voxelization(*grid, -1)(points)
    means, found = ops.DynamicScatter(*grid, average_points=True)(points.requires_grad_(), cells)
    assert_same(means, torch.stack([points[(cells == cell).all(1)].mean(0) for cell in found]), points)
    assert_close(((means[:, :3] - torch.tensor(grid[1][:3])) // torch.tensor(grid[0])).int(), found.flip(1))


def check_sparse_layers():
    shape, convolve, deconvolve = [5, 7, 9], F.conv3d, F.conv_transpose3d
    sites = (torch.rand(2, *shape) < 0.2).nonzero().int()
    features = torch.randn(len(sites), 3, requires_grad=True)
    sparse, results = spconv.SparseConvTensor(features, sites, shape, 2), {}
    for kind, options, dense, axes in [
        ("SubMConv3d", {"padding": 1}, convolve, (4, 3)),
        ("SparseConv3d", {"stride": 2, "padding": 1, "indice_key": "down"}, convolve, (4, 3)),
        ("SparseConvTranspose3d", {"stride": 2, "padding": 1}, deconvolve, (3, 4)),
        ("SparseInverseConv3d", {"indice_key": "down"}, deconvolve, (3, 4)),
    ]:
        layer = build_conv_layer({"type": kind}, 3, 3, 3, **options)
        assert type(layer) is getattr(spconv, kind), "and not mmcv's layer of that name"
        given = results["SparseConv3d"] if layer.inverse else sparse
        result = results[kind] = layer(given)
        stride = 1 if layer.subm else 2
        grid = dense(given.dense(), layer.weight.permute(*axes, 0, 1, 2), layer.bias, stride, 1)
        expected = grid.movedim(1, -1)[tuple(result.indices.long().T)]
        assert_same(result.features, expected, features, layer.weight, layer.bias)
    pooled = spconv.SparseMaxPool3d(3, 2, 1)(sparse).dense()
    assert_same(pooled, F.max_pool3d(sparse.dense(), 3, 2, 1).relu(), features)


def check_pointnet_operators():
    points, features = torch.rand(2, 50, 3), torch.randn(2, 4, 50, requires_grad=True)
    distances, cloud = (points[:, :, None] - points[:, None]).norm(dim=-1), torch.arange(2)[:, None, None]
    samples = ops.furthest_point_sample(points, 6)
    assert_close(samples[:, 1].long(), distances[:, 0].argmax(1))
    assert_close(ops.furthest_point_sample_with_dist(distances, 6), samples)
    gathered = features.gather(2, samples.long()[:, None].expand(-1, 4, -1))
    assert_same(ops.gather_points(features, samples), gathered, features)

    near, order = distances.topk(3, largest=False)
    assert_close(ops.knn(3, points), order.mT.int())
    assert_close(ops.three_nn(points, points), (near, order.int()))
    balls = ops.ball_query(0, 0.3, 50, points, points).long()
    assert_close(torch.zeros(2, 50, 50, dtype=torch.bool).scatter_(2, balls, True), distances < 0.3)
    groups = features.mT[cloud, order].movedim(-1, 1)
    assert_same(ops.grouping_operation(features, order.int()), groups, features)
    assert_same(
        ops.three_interpolate(features, order.int(), near), (groups * near[:, None]).sum(-1), features
    )

    inputs = [
        torch.rand(shape, requires_grad=True) for shape in [(2, 50, 3, 4), (2, 50, 4, 5), (2, 50, 4, 5)]
    ]
    differences = inputs[1][cloud, order] - inputs[2][cloud, order[..., :1]]
    expected = torch.einsum("bpkm,bpkmo->bopk", inputs[0], differences)
    assert_same(ops.assign_score_withk(*inputs, order), expected, *inputs)


def assert_same(actual, expected, *inputs):
    """In value and in gradient."""
    upstream = torch.randn_like(expected)
    ours, theirs = (
        torch.autograd.grad(each, inputs, upstream, retain_graph=True) for each in (actual, expected)
    )
    assert_close([actual, *ours], [expected, *theirs], atol=1e-4, rtol=1e-4)


def check_part_a2_learns_and_detects():
    """Its two stages use the voxels, the sparse layers, the overlaps, the suppression and the pooling."""
    config = mmcv.Config.fromfile(CONFIGS / "parta2/hv_PartA2_secfpn_2x8_cyclic_80e_kitti-3d-car.py")
    config.merge_from_dict(
        {
            "model.voxel_layer.point_cloud_range": [0, -6.4, -3, 12.8, 6.4, 1],
            "model.middle_encoder.sparse_shape": [41, 256, 256],
            "model.rpn_head.anchor_generator.ranges": [[0, -6.4, -1.78, 12.8, 6.4, -1.78]],
            "model.backbone.layer_nums": [1, 1],
            "model.train_cfg.rcnn.sampler.num": 8,
            "model.test_cfg.rpn.nms_post": 8,
            "model.test_cfg.rcnn.score_thr": 0,
        }
    )
    cars = LiDARInstance3DBoxes([[4, -3, -1.7, 1.6, 3.9, 1.5, 0.2], [9, 2, -1.7, 1.7, 4.1, 1.6, 1.4]])
    cloud = torch.rand(20000, 4) * torch.tensor([12.8, 12.8, 2, 1]) - torch.tensor([0, 6.4, 1.8, 0])
    points = cloud[within_corners(cloud[:, :3], cars).any(1) | (cloud[:, 2] < -1.75)]
    scene = {"points": [points], "img_metas": [{"box_type_3d": LiDARInstance3DBoxes}]}
    model, losses = build_model(config.model), []
    model.init_weights()
    optimizer = torch.optim.AdamW(model.parameters(), lr=3e-4)
    for _ in range(6):
        optimizer.zero_grad()
        step = model.train_step(
            scene | {"gt_bboxes_3d": [cars], "gt_labels_3d": [torch.zeros(2).long()]}, None
        )
        step["loss"].backward()
        optimizer.step()
        losses.append(step["log_vars"]["loss"])
    assert 0 < losses[-1] < 0.8 * losses[0], losses
    for layer in model.middle_encoder.conv_input[0], model.roi_head.bbox_head.seg_conv[0][0]:
        assert 0 < layer.weight.grad.norm() < torch.inf
    with torch.no_grad():
        (found,) = model.eval().simple_test(**scene)
    assert len(found["boxes_3d"]) > 0
    assert found["boxes_3d"].tensor.isfinite().all()


def verdict(check):
    torch.manual_seed(0)
    try:
        check()
    except Exception:
        return traceback.format_exc()
    return "passed"


checks = {
    name.removeprefix("check_"): check for name, check in globals().items() if name.startswith("check_")
}
print("\nresult:", json.dumps({name: verdict(check) for name, check in checks.items()}))
