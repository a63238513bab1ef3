"""What works on the CPU gives the same on a device that has neither kernels of driveops nor float64."""

import copy
import warnings

import pytest
import torch
from harness import LAYOUTS, assert_identical, evaluate
from ops import every_operator, operators_with_several_tensors
from stand_in_device import DEVICE
from torch import Tensor, nn
from torch.autograd import forward_ad

import driveops
from driveops import _other_devices, sparse
from driveops._operator import SCHEMAS
from driveops._trees import leaves, map_leaves
from driveops.cli.devices import choose_device
from driveops.cli.main import main
from driveops.compat._common import box_points, overlap, paconv
from driveops.compat._dvr import module as dvr
from driveops.compat._gaussianformer import local_aggregate_prob
from driveops.compat._mmcv import box_patches, nms_patches, polygons
from driveops.compat._mmcv import box_points as mmcv_points
from driveops.compat._mmcv import boxes as mmcv_boxes
from driveops.compat._mmdet3d import iou3d as mmdet3d_boxes
from driveops.compat._mmdet3d import roiaware_pool3d as mmdet3d_points
from driveops.compat._mx_driving import box_points as mx_points
from driveops.compat._mx_driving import nms, pixels, voxel_keys, voxels
from driveops.compat._openpcdet import roiaware_pool3d as pcdet_points
from driveops.compat._openpcdet import roipoint_pool3d as pcdet_pool
from driveops.compat._spconv.tensor import SparseConvTensor
from driveops.compat._speedup import Declined, Original
from driveops.compat._vendored import dcnv3, dfa3d, nearest_assign
from driveops.sparse._indices_cache import poison_unless_equal
from driveops_testing.arguments import map_tensors, tensor_names

pytestmark = pytest.mark.filterwarnings("ignore:driveops has kernels only")

GRID = {"voxel_size": (0.5, 0.5, 4), "point_range": (0, 0, 0, 4, 4, 4)}


def there(tree):
    return map_leaves(Tensor, lambda tensor: tensor.to(DEVICE), tree)


def back(tree):
    assert {leaf.device for leaf in leaves(tree) if isinstance(leaf, Tensor)} == {DEVICE}
    return map_leaves(Tensor, Tensor.cpu, tree)


@every_operator
@pytest.mark.parametrize("layout", ["contiguous", "channels_last", "gapped"])
def test_values_gradients_and_strides_are_the_cpus(op, layout):
    arguments = op.arguments() | op.options[-1]
    expected = evaluate(op, map_tensors(arguments, LAYOUTS[layout]), op.variables)
    actual = evaluate(op, map_tensors(there(arguments), LAYOUTS[layout]), op.variables)
    torch.testing.assert_close(back(actual), expected, check_stride=True, equal_nan=True)


@operators_with_several_tensors
def test_mixed_devices_are_refused(op):
    arguments = op.arguments()
    for name in tensor_names(arguments):
        with pytest.raises(ValueError, match=r"tensors must be on one device, got .*cpu.*standin"):
            op(**there(arguments) | {name: arguments[name]})


@pytest.mark.parametrize("key", ["MPS", "XPU", "PrivateUse1"])
def test_every_operator_is_registered(key):
    assert all(torch._C._dispatch_has_kernel_for_dispatch_key(f"driveops::{name}", key) for name in SCHEMAS)


def test_no_write_into_an_argument_is_lost():
    mutable = [name for name in SCHEMAS if getattr(torch.ops.driveops, name).default._schema.is_mutable]
    assert mutable == ["_spoil_unless_equal"], "register_cpu_fallback must copy written arguments back"
    indices = torch.zeros(2, 4, dtype=torch.int32, device=DEVICE)
    with pytest.raises(ValueError, match="must be on a GPU"):
        poison_unless_equal(indices, indices, [indices])


def test_errors_are_the_cpus():
    features, indices = there([torch.ones(3, 2), torch.tensor([0, 1])])
    with pytest.raises(ValueError, match=r"^group_points: indices must be"):
        driveops.group_points(features, indices + 2)
    with forward_ad.dual_level(), pytest.raises(NotImplementedError, match="no forward-mode derivative"):
        driveops.group_points(forward_ad.make_dual(features, features), indices)


def test_one_warning_points_at_the_users_line():
    _other_devices._warn_once.cache_clear()
    layer = driveops.nn.RoIAlign(2)
    input, rois = there([torch.ones(1, 1, 4, 4), torch.tensor([[0.0, 0, 0, 3, 3]])])
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        layer(input.requires_grad_(), rois).sum().backward()
        driveops.box_iou_rotated(rois, rois)
    [warning] = caught
    assert "copies its tensors to the CPU" in str(warning.message)
    assert warning.filename == __file__


def rig():
    intrinsics = torch.tensor([[[[4.0, 0, 2], [0, 4, 1], [0, 0, 1]]]])
    return {"intrinsics": intrinsics, "camera_to_ego": torch.eye(4)[None, None], "image_size": (3, 5)}


def test_project_points():
    points = (torch.rand(1, 9, 3) + 1).requires_grad_()
    actual, expected = (
        driveops.project_points(there(points), **there(rig())),
        driveops.project_points(points, **rig()),
    )
    assert_identical(back(actual), expected)
    assert_identical(*(torch.autograd.grad(results[0].sum(), points) for results in (actual, expected)))
    with pytest.raises(ValueError, match="tensors must be on one device"):
        driveops.project_points(there(points), **rig())


class SparseUNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.encoder = driveops.nn.VoxelEncoder(3, 4, **GRID | {"voxel_size": (0.5, 0.5, 0.5)})
        self.layers = sparse.SparseSequential(
            sparse.SubMConv3d(4, 4, 3, bias=False, indice_key="fine"),
            nn.BatchNorm1d(4),
            nn.ReLU(),
            sparse.SparseConv3d(4, 6, 3, 2, 1, indice_key="down"),
            sparse.SparseInverseConv3d(6, 4, 3, indice_key="down"),
        )
        self.head = sparse.SparseSequential(
            sparse.SparseMaxPool3d(2, 2),
            sparse.SparseConvTranspose3d(4, 2, 2, 2),
            sparse.SparseAvgPool3d(2, 2),
        )

    def forward(self, clouds):
        voxels = self.encoder(clouds)
        decoded = self.layers(voxels)
        rebuilt = sparse.SparseConvTensor(decoded.features, decoded.indices, decoded.spatial_shape, 2)
        coarse = self.head(rebuilt + voxels)
        return coarse.dense(), sparse.SparseGlobalMaxPool()(coarse)


def models():
    """By name: a module, and its arguments."""
    layers, clouds, maps = (
        driveops.nn,
        [torch.rand(60, 3) * 4, torch.rand(40, 3) * 4],
        torch.randn(1, 1, 8, 3, 5),
    )
    query, space = torch.randn(1, 6, 8), (-3, -3, 1, 3, 3, 5)
    across = layers.SpatialCrossAttention(8, num_heads=2, num_levels=1, dropout=0)
    return {
        "sparse": (SparseUNet(), [clouds], {}),
        "pillars": (layers.PillarEncoder(3, 4, **GRID), [clouds], {}),
        "deform": (layers.ModulatedDeformConv2dPack(8, 4, 3, padding=1), [maps[0]], {}),
        "lift": (
            layers.LiftSplat(8, 4, depth_bins=[1.1, 2.3], point_range=space, grid_size=(1, 6, 6)),
            [maps],
            rig(),
        ),
        "attention": (
            layers.MultiScaleDeformableAttention(8, 2, 1, dropout=0, batch_first=True),
            [query],
            {"reference_points": torch.rand(1, 6, 1, 2), "spatial_shapes": [(2, 3)]},
        ),
        "cross": (across, [query, [maps], across.bev_reference_points(space, grid_size=(4, 2, 3))], rig()),
        "aggregation": (
            layers.DeformableAggregation(8, num_groups=2, num_levels=1, num_cameras=1),
            [query, [maps], torch.rand(1, 6, 7) + torch.tensor([0, 0, 9, 1, 1, 1, 0])],
            rig(),
        ),
    }


@pytest.mark.parametrize("name", models())
def test_a_training_step_and_then_inference(name):
    def run(model, arguments, keywords):
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
        sum(each.square().mean() for each in leaves(model(*arguments, **keywords))).backward()
        optimizer.step()
        with torch.inference_mode():
            return dict(model.state_dict()), model.eval()(*arguments, **keywords)

    model, *inputs = models()[name]
    before, actual = copy.deepcopy(model), run(copy.deepcopy(model).to(DEVICE), *there(inputs))
    torch.testing.assert_close(back(actual), run(model, *inputs), rtol=1e-4, atol=1e-5)
    assert not all(map(torch.equal, before.parameters(), model.parameters()))


def test_constants_are_float64_again_on_the_cpu():
    geometry = {"depth_bins": [0.1], "point_range": (0, 0, 0, 1, 1, 1), "grid_size": (1, 1, 1)}
    layer = driveops.nn.LiftSplat(1, 1, **geometry, device=DEVICE).half()
    assert (layer.depth_bins.device, layer.depth_bins.dtype) == (DEVICE, torch.float32)
    assert layer.cpu().depth_bins.tolist() == [0.1]
    assert "depth_bins" not in layer.state_dict()


def mmcv_functions(boxes, points, scores, vertices, weights):
    """Those that compute in float64."""
    corners = torch.cat([boxes[:, :2], boxes[:, :2] + boxes[:, 3:5]], dim=1)
    keep, count = scores.long(), scores.long()[0]
    mmcv_boxes.iou3d_nms3d_normal_forward(boxes, keep, count, 0.1)
    table, pooled, gradient = boxes.new_zeros(9, 2, 2, 2, 8), boxes.new_zeros(9, 2, 2, 2, 3), points * 0
    mmcv_points.roiaware_pool3d_forward(boxes, points, points, pooled, table, pooled, 1)
    mmcv_points.roiaware_pool3d_backward(table, pooled, pooled, gradient, 1)
    features, neighbours = weights[0, None], weights[:1, :, :, 0].long()
    return [
        (keep, count, pooled, gradient),
        mmcv_boxes.nms(corners, scores, 0.1, 0),
        mmcv_boxes.nms_rotated(boxes[:, :5], (scores * 9).int(), keep, boxes, 0.1, False),
        nms_patches._upright(corners, scores, None, None, 0.1),
        nms_patches._by_falling_score(scores),
        nms_patches.without_ties(driveops.nms_bev, boxes, scores, 0.1),
        overlap.boxes_overlap_bev(boxes, boxes),
        overlap.going_round("box_iou_quadri", vertices[0, :, :4].flatten(1)),
        box_points.first_boxes("points_in_boxes_part", boxes[None], points[None]),
        box_points.points_in_boxes_all(boxes[None], points[None]),
        box_points.roipoint_pool3d(4, points[None], points[None], boxes[None]),
        polygons.diff_iou_rotated_sort_vertices_forward(vertices, vertices[..., 0] > 0.8, count),
        paconv.assign_score_withk(weights[:1], features, features / 2, neighbours),
    ]


def test_mmcvs_functions():
    inputs = [torch.rand(9, 7) + 0.5, torch.rand(30, 3) * 2, torch.rand(9), torch.rand(1, 5, 24, 2)]
    inputs.append(torch.rand(1, 3, 3, 3) * 3)
    assert_identical(back(mmcv_functions(*there(inputs))), mmcv_functions(*inputs))


def pooled_both_ways(module, rois, points):
    table, pooled, gradient = rois.new_zeros(9, 2, 2, 2, 8), rois.new_zeros(9, 2, 2, 2, 3), points * 0
    module.forward(rois, points, points, table, table, pooled, 1)
    module.backward(table, table, pooled, gradient, 1)
    return pooled, gradient


def aggregated_both_ways(points, values):
    cells, sizes = points.int(), (2, 2, 2)
    inverses, opacities = torch.cat([values + 1, values / 9], dim=1), values[:, 0]
    arguments = points, cells, points, cells, opacities, values, cells[:, 0] + 1, inverses
    _, *results, windows, _, _ = local_aggregate_prob.local_aggregate(*arguments, *sizes)
    saved = points, points, cells, inverses, opacities, values, *results
    buffers = windows, windows, windows, *sizes, 0
    return results, local_aggregate_prob.local_aggregate_backward(*buffers, *saved, *results[:3])


def scattered_both_ways(features, cells):
    features = features.detach().requires_grad_()
    results = voxels.dynamic_scatter(features, cells.view(torch.float32))
    return results, torch.autograd.grad(results[0].square().sum(), features)


def stand_ins():
    """By name: a function of compat that computes in float64, and its arguments. Buffers hold 7."""

    def buffer(*shape, dtype=torch.int32):
        return torch.full(shape, 7, dtype=dtype)

    boxes, points, scores = torch.rand(9, 7) + 0.5, torch.rand(30, 3) * 2, torch.rand(9)
    corners = torch.cat([boxes[:, :2], boxes[:, :2] + boxes[:, 3:5], boxes[:, 6:]], dim=1)
    scene, ious = (boxes[None], points[None]), buffer(9, 9, dtype=torch.float32)
    keep, count = buffer(9, dtype=torch.int64), buffer(dtype=torch.int64)
    rays = torch.rand(1, 1, 2, 2, 2), torch.rand(1, 1, 3), points[None], torch.zeros(1, 30)
    maps = torch.rand(1, 3, 7, 2), torch.rand(1, 3, 7, 18), torch.rand(1, 3, 7, 9)
    window, labels = (3, 3, 1, 1, 1, 1, 1, 1, 1, 2, 1.0), torch.randint(3, (3, 7))
    depths = torch.rand(1, 6, 1, 4), torch.tensor([[2, 3, 4]]), torch.tensor([0])
    classes, odd = torch.arange(3), 2**24 + 1  # which float32 would round
    instances = classes[1:], classes, classes.repeat(3), boxes[:, :3], torch.arange(9)
    rows = buffer(1, 9, 4, 6, dtype=torch.float32)
    return {
        "mmcv 1.4 iou": (mmcv_boxes.iou3d_boxes_iou_bev_forward, corners, corners, ious),
        "mmcv 1.4 nms": (mmcv_boxes.iou3d_nms_forward, corners, keep, count, 0.1),
        "mmcv 1.4 upright nms": (mmcv_boxes.iou3d_nms_normal_forward, corners, keep, count, 0.1),
        "mmcv mask": (box_patches.points_in_boxes_cpu, points[None].int(), boxes[None]),
        "mmdet3d iou": (mmdet3d_boxes.boxes_iou_bev_gpu, corners, corners, ious),
        "mmdet3d nms": (mmdet3d_boxes.nms_gpu, corners, keep, 0.1, 0),
        "mmdet3d first": (mmdet3d_points.points_in_boxes_gpu, *scene, buffer(1, 30)),
        "mmdet3d masks": (mmdet3d_points.points_in_boxes_batch, *scene, buffer(1, 30, 9)),
        "mmdet3d mask": (mmdet3d_points.points_in_boxes_cpu, boxes, points, buffer(9, 30)),
        "mmdet3d cells": (pooled_both_ways, mmdet3d_points, boxes, points),
        "pcdet first": (pcdet_points.points_in_boxes_gpu, *scene, buffer(1, 30)),
        "pcdet mask": (pcdet_points.points_in_boxes_cpu, boxes, points, buffer(9, 30)),
        "pcdet cells": (pooled_both_ways, pcdet_points, boxes, points),
        "pcdet points": (pcdet_pool.forward, points[None], *scene, rows, buffer(1, 9)),
        "dvr hits": (dvr.render_forward, *rays, (1, 2, 2, 2), "train"),
        "dvr depths": (dvr.render, *rays, "l1"),
        "dvr grid": (dvr.init, *rays[2:], (1, 2, 2, 2)),
        "dcnv3": (dcnv3.dcnv3_forward, *maps, *window, 1),
        "dcnv3 backward": (dcnv3.dcnv3_backward, *maps, *window, maps[0], 1),
        "dfa3d": (dfa3d.ms_depth_score_sample_forward, *depths, torch.rand(1, 5, 1, 1, 2, 3), 1),
        "gaussians": (aggregated_both_ways, points, torch.rand(30, 3)),
        "flashocc": (nearest_assign.nearest_assign_forward, labels[None], *instances, buffer(1, 3, 7)),
        "mx first": (mx_points.points_in_box, *scene),
        "mx sight": (nms.nms3d_on_sight, -boxes, scores, 0.1),
        "mx pixels": (pixels.pixel_group, maps[0][0, ..., 0], labels < 2, maps[0][0], labels, labels, 3, 0.4),
        "mx keys": (voxel_keys.point_to_voxel, points * 9, [], [], "XYZ"),
        "mx scatter": (scattered_both_ways, points, points.int() + odd),
        "spconv labels": (
            lambda *tensors: SparseConvTensor(*tensors, [2, 3], 1).dense(),
            torch.tensor([[odd], [1]]),
            torch.tensor([[0, 1, 2], [0, 0, 1]], dtype=torch.int32),
        ),
    }


@pytest.mark.parametrize("name", stand_ins())
def test_stand_ins_return_and_write_what_they_do_on_the_cpu(name):
    function, *arguments = stand_ins()[name]
    actual, expected = (
        [leaf for leaf in leaves((function(*given), given)) if isinstance(leaf, Tensor | int | float)]
        for given in (there(arguments), map_leaves(Tensor, Tensor.clone, arguments))
    )
    torch.testing.assert_close(back(actual), expected, rtol=0, atol=0)


def test_a_number_may_be_a_tensor_on_the_cpu():
    boxes, scores = torch.tensor([[0.0, 0, 2, 2], [0, 0, 2, 3], [5, 5, 6, 6]]), torch.tensor([1.0, 3, 2])
    assert back(mmcv_boxes.nms(*there([boxes, scores]), torch.tensor(0.5), 0)).tolist() == [1, 2]


def test_speedups_leave_the_device_to_the_library():
    with pytest.raises(Declined, match="do not run on standin"):
        Original(print, set()).require_kernels(torch.ones(1, device=DEVICE))


def test_the_commands_say_what_happens(capsys):
    notice = "operators copy standin tensors to the CPU and back"
    assert main(["info"]) == 0
    assert notice in capsys.readouterr().out
    assert main(["check", "bev_pool"]) == 0
    assert "standin:0: through the CPU kernels" in capsys.readouterr().out
    device, reason = choose_device(None)  # of the demo
    assert device.type == "cpu"
    assert notice in reason
