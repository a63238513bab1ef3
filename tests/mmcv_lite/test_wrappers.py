"""What mmcv's Python gets wrong around a sound kernel, other than NMS and voxels."""

import ast
import inspect
import itertools
import pickle
import sys
from types import ModuleType

import pytest
import torch
from torch.testing import assert_close

import driveops.compat
from driveops import reference
from driveops.compat._common.replacing import wrap
from driveops.compat._mmcv.record import ECOSYSTEM

pytestmark = pytest.mark.models

PATCHED = [patch.trigger for patch in ECOSYSTEM.patches if patch.trigger.startswith("mmcv.")]


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


def test_each_patch_of_mmcv_is_in_the_report(ops):
    assert set(PATCHED) <= set(driveops.compat.report())
    assert pickle.loads(pickle.dumps(ops.batched_nms)) is ops.batched_nms


def test_patches_keep_the_names_of_parameters(ops):
    """Newer torch also lets an `autograd.Function` take keywords."""
    for module in (sys.modules[name] for name in PATCHED if "sparse" not in name):
        for node in ast.parse(inspect.getsource(module)).body:
            if isinstance(node, ast.FunctionDef):
                actual = inspect.signature(getattr(module, node.name)).parameters
                assert list(actual) == [argument.arg for argument in node.args.args]
            elif isinstance(node, ast.ClassDef) and hasattr(owner := getattr(module, node.name), "backward"):
                (forward,) = (member for member in node.body if getattr(member, "name", "") == "forward")
                actual = inspect.signature(owner.forward, follow_wrapped=False).parameters
                assert list(actual) == [argument.arg for argument in forward.args.args]


def test_a_late_patch_reaches_modules_that_imported_the_function(monkeypatch):
    owner, user, stranger = (ModuleType(name) for name in ("an_owner", "a_user", "a_stranger"))
    owner.measure = user.measure = abs
    stranger.measure = round
    for module in user, stranger:
        monkeypatch.setitem(sys.modules, module.__name__, module)
    wrap(owner, measure=lambda measure, value: measure(value) + 1)
    assert [module.measure(-2) for module in (owner, user, stranger)] == [3, 3, -2]


def test_quadrilaterals_with_a_score_and_corners_in_any_order(ops):
    corners = torch.tensor([[0.0, 0], [4, 0], [3, 2], [1, 2]])
    orders = corners[torch.tensor(list(itertools.permutations(range(4))))].flatten(1)
    scored, square = torch.cat([orders, torch.rand(24, 1)], dim=1), torch.tensor([[0.0, 0, 2, 0, 0, 2, 2, 2]])
    assert_close(ops.box_iou_quadri(scored, square), torch.full((24, 1), 3 / 7))


@pytest.mark.filterwarnings("ignore:.*deprecated")
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
def test_overlaps_of_half_boxes_are_rounded_once(ops, dtype):
    cuboids = (torch.rand(20, 7) * 9 + torch.tensor([200, 200, 200, 50, 50, 50, 0])).to(dtype)
    assert_close(ops.boxes_iou3d(cuboids, cuboids), reference.box_iou_3d(*[cuboids.double()] * 2).to(dtype))
    corners = (torch.rand(20, 5) * 4 + torch.tensor([200, 200, 205, 205, 0])).to(dtype)
    low, high = corners[:, :2].double(), corners[:, 2:4].double()
    boxes = torch.cat([(low + high) / 2, high - low, corners[:, 4:]], dim=1)
    assert_close(ops.boxes_iou_bev(corners, corners), reference.box_iou_rotated(boxes, boxes).to(dtype))


def test_the_gradient_of_boxes_iou3d_is_whole(ops):
    first, second = (torch.rand(2, 3, 7).double() + torch.tensor([0, 0, 0, 1, 1, 1, 0])).unbind()
    assert torch.autograd.gradcheck(ops.boxes_iou3d, (first.requires_grad_(), second))


def test_positions_are_not_narrowed(ops):
    box = torch.tensor([[[5e6, 0, 0, 0.2, 2, 2, 0]]], dtype=torch.float64)
    points = torch.tensor([[[5e6 + 0.05, 0, 1], [5e6 + 0.15, 0, 1]]], dtype=torch.float64)
    assert ops.points_in_boxes_cpu(points, box).flatten().tolist() == [1, 0]
    pooled, _ = ops.RoIPointPool3d(1)(points, torch.ones(1, 2, 1).bfloat16(), box)
    assert pooled.flatten().tolist() == [5e6 + 0.05, 0, 1, 1]


def test_searches_in_float16(ops):
    source = torch.tensor([[[300, 0, 0], [0, 2.0**-13, 0], [0, 0, 1]]]).half()
    assert ops.three_nn(torch.zeros(1, 1, 3).half(), source)[0].tolist() == [[[2.0**-13, 1, 300]]]
    distances = torch.tensor([[[0, 1, 3], [1, 0, 2], [3, 2, 0]]]).half()
    assert ops.furthest_point_sample_with_dist(distances, 3).tolist() == [[0, 2, 1]]


def test_a_focal_loss_in_float16_whose_sum_and_scaled_gradient_overflow_before_the_mean(ops):
    logits, target = torch.full((4096, 4), 8.0).half().requires_grad_(), torch.full((4096,), 4)
    exact = logits.detach().double().requires_grad_()
    expected = (0.75 * exact.sigmoid() ** 2 * torch.nn.functional.softplus(exact)).sum() / 4096
    loss = ops.sigmoid_focal_loss(logits, target)
    assert_close(loss, expected.half())
    scale = torch.tensor(65504.0)
    assert_close(
        torch.autograd.grad(loss, logits, scale)[0], torch.autograd.grad(expected, exact, scale)[0].half()
    )


@pytest.mark.parametrize("name", ["DeformConv2dPack", "ModulatedDeformConv2dPack"])
def test_deformable_convolutions_take_any_batch(ops, name):
    layer, images = getattr(ops, name)(2, 3, 3, padding=1, bias=False), torch.randn(36, 2, 4, 4)
    mask = 0.5 if "Modulated" in name else 1  # its offsets start at 0
    results = layer(images.requires_grad_()), torch.conv2d(images, layer.weight * mask, padding=1)
    assert_close(*results)
    gradients = (torch.autograd.grad(result.square().mean(), (images, layer.weight)) for result in results)
    assert_close(*gradients)


@pytest.mark.parametrize("stride", [1, 2])
def test_a_map_may_be_smaller_than_the_kernel(ops, stride):
    layer, image = ops.DeformConv2d(2, 3, 3, stride, padding=1), torch.randn(1, 2, 1, 2)
    offset = torch.randn(1, 18, 1, 3 - stride)
    assert_close(layer(image, offset), reference.deform_conv2d(image, offset, layer.weight, None, stride, 1))


def test_attention_keeps_float32_locations_beside_half_values_in_any_batch(ops):
    value, levels = torch.randn(3, 400, 1, 4).bfloat16(), (torch.tensor([[2, 200]]), torch.tensor([0]))
    locations, weights = torch.rand(3, 9, 1, 1, 2, 2, requires_grad=True), torch.rand(3, 9, 1, 1, 2)
    attend = ops.multi_scale_deform_attn.MultiScaleDeformableAttnFunction.apply
    actual = attend(value, *levels, locations, weights, 2)
    expected = reference.deformable_attention(value.double(), *levels, locations.double(), weights.double())
    assert_close(actual, expected.bfloat16())
    gradients = (torch.autograd.grad(result.sum(), locations) for result in (actual, expected))
    assert_close(*gradients, rtol=1e-3, atol=1e-3)


def test_attention_refuses_a_key_that_it_would_ignore(ops):
    attention = ops.MultiScaleDeformableAttention(8, 2, 1, 2, dropout=0, batch_first=True)
    query, memory = torch.randn(2, 1, 6, 8)
    places = {"reference_points": torch.rand(1, 6, 1, 2), "spatial_shapes": torch.tensor([[2, 3]])}
    with pytest.raises(ValueError, match="value must be given with a key"):
        attention(query, memory, **places)
    assert_close(attention(query, query, **places), attention(query, value=query, **places))
