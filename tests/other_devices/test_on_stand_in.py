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
from driveops.compat._mmcv import box_points as mmcv_points
from driveops.compat._mmcv import boxes as mmcv_boxes
from driveops.compat._mmcv import nms_patches, polygons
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


def test_the_commands_say_what_happens(capsys):
    notice = "operators copy standin tensors to the CPU and back"
    assert main(["info"]) == 0
    assert notice in capsys.readouterr().out
    assert main(["check", "bev_pool"]) == 0
    assert "standin:0: through the CPU kernels" in capsys.readouterr().out
    device, reason = choose_device(None)  # of the demo
    assert device.type == "cpu"
    assert notice in reason
