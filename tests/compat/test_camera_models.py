"""mx_driving's poolings, attentions and convolutions, against their definitions."""

import pytest
import torch
from harness import evaluate
from torch.nn import functional as F
from torch.testing import assert_close

from driveops import reference
from driveops_testing.operators import (
    border_align,
    deform_conv2d,
    deformable_attention,
    geometric_kernel_attention,
)

SHAPE = 2, 1, 3, 4, 6  # B, Z, Y, X, C


def assert_same(actual, expected, arguments, variables):
    """Both functions take the tensors of `arguments` in their order."""
    tensors = {name: value for name, value in arguments.items() if torch.is_tensor(value)}
    results = (evaluate(lambda f=f, **own: f(*own.values()), tensors, variables) for f in (actual, expected))
    assert_close(*results)


@pytest.fixture
def points():
    """Sorted by cell, and then the intervals' starts and lengths."""
    ranks_bev = torch.randint(24, (70,)).sort().values.int()
    lengths = ranks_bev.unique_consecutive(return_counts=True)[1].int()
    tensors = {"depth": torch.rand(2, 2, 5, 3, 4), "feat": torch.randn(2, 2, 6, 3, 4).movedim(2, -1)}
    tensors |= {
        "ranks_depth": torch.randperm(240)[:70],
        "ranks_feat": torch.randint(48, (70,)),
        "ranks_bev": ranks_bev,
    }
    return tensors, lengths.cumsum(0).int() - lengths, lengths


def pooled(depth, feat, ranks_depth, ranks_feat, ranks_bev):
    terms = depth.flatten()[ranks_depth, None] * feat.reshape(-1, 6)[ranks_feat]
    return (F.one_hot(ranks_bev.long(), 24).T.float() @ terms).view(SHAPE).movedim(-1, 1)


def test_bev_pool_v2_and_v3(mx, points):
    tensors, starts, lengths = points
    for function in (
        lambda *own: mx.bev_pool_v2(*own, SHAPE, starts, lengths),
        lambda *own: mx.point.bev_pool_v3(*own, torch.tensor(SHAPE).unbind()),
        lambda *own: mx.ops.bev_pool_v2.BEVPoolV2.apply(*own, SHAPE, starts, lengths).movedim(-1, 1),
        lambda *own: mx.ops.bev_pool_v3.BEVPoolV3.apply(*own, SHAPE).movedim(-1, 1),
    ):
        assert_same(function, pooled, tensors, ["depth", "feat"])
    half = tensors | {"feat": tensors["feat"].half()}
    assert (
        mx.bev_pool_v2(**half, bev_feat_shape=SHAPE, interval_starts=starts, interval_lengths=lengths).dtype
        == torch.float32
    )


def test_the_kernel_of_bev_pool_v2_follows_its_intervals(mx, points):
    tensors, starts, lengths = points
    kept = tensors | {
        name: tensors[name][lengths[0] :] for name in ("ranks_depth", "ranks_feat", "ranks_bev")
    }
    actual = mx._C.npu_bev_pool_v2(*tensors.values(), lengths[1:], starts[1:], *SHAPE[:4])
    assert_close(actual, pooled(**kept).movedim(1, -1))


def test_bev_pool_v3_without_depth(mx, pool_inputs):
    feats, coords = pool_inputs
    actual = mx.bev_pool_v3(None, feats.view(2, 4, 5, 5, 6), None, None, coords, (2, 3, 4, 5, 99))
    assert_close(actual, reference.bev_pool(feats, coords, (2, 3, 4, 5)))
    with pytest.raises(ValueError, match=r"must be \[N=200, 4\]"):
        mx.bev_pool_v3(None, feats, None, None, coords[:, 0], (2, 3, 4, 5, 6))


@pytest.mark.parametrize("convert", [list, torch.tensor])
def test_voxel_pooling_sums_z_away_and_drops_what_is_outside(mx, convert):
    inside, outside = [[2, 0, 0], [2, 0, 1], [0, 1, 1]], [[2, 0, 2], [2, 0, -1], [3, 0, 0]]
    geometry = torch.tensor([[inside, outside], [outside, inside]], dtype=torch.int32)
    features = (2.0 ** torch.arange(12)).view(2, 2, 3, 1).requires_grad_()
    grid = mx.npu_voxel_pooling_train(geometry, features, convert([3, 2, 2]))
    assert grid.tolist() == [[[[0, 0, 3], [4, 0, 0]]], [[[0, 0, 1536], [2048, 0, 0]]]]
    assert torch.autograd.grad(grid.sum(), features)[0].flatten().tolist() == [1] * 3 + [0] * 6 + [1] * 3


def test_deformable_attention(mx):
    op = deformable_attention.OP
    for function in (
        mx.multi_scale_deformable_attn,
        mx.fused.npu_multi_scale_deformable_attn_function,
        mx.MultiScaleDeformableAttnFunction.apply,
    ):
        assert_same(function, reference.deformable_attention, op.arguments(torch.float64), op.variables)
    half = op.arguments(torch.bfloat16).values()
    assert mx.multi_scale_deformable_attn(*half).dtype == torch.bfloat16
    with torch.autocast("cpu"):
        assert mx.multi_scale_deformable_attn(*half).dtype == torch.float32


@pytest.mark.parametrize("convert", [torch.Tensor.short, lambda pixels: pixels + 0.75, torch.Tensor.half])
def test_geometric_kernel_attention_truncates(mx, convert):
    def converted(value, shapes, starts, pixels, weights):
        return mx.geometric_kernel_attention(value, shapes, starts, convert(pixels), weights)

    op = geometric_kernel_attention.OP
    assert_same(converted, reference.geometric_kernel_attention, op.arguments(torch.float64), op.variables)


def test_convolutions(mx):
    arguments = deform_conv2d.MODULATED.arguments(torch.float64)
    settings = [arguments[name] for name in ("stride", "padding", "dilation")]
    assert_same(
        lambda x, offset, weight, bias, mask: mx.ModulatedDeformConv2dFunction.apply(
            x, offset, mask, weight, bias, *settings, 2, 3
        ),
        lambda *own: reference.deform_conv2d(*own[:4], *settings, own[4]),
        arguments,
        deform_conv2d.MODULATED.variables,
    )
    assert_same(
        lambda *own: mx.DeformConv2dFunction.apply(*own[:3], *settings, 2, 3, False, 7),
        lambda *own: reference.deform_conv2d(*own[:3], None, *settings),
        arguments,
        deform_conv2d.OP.variables,
    )
    for wrong, groups in ("groups", (1, 3)), ("deformable_groups", (2, 1)):
        with pytest.raises(
            ValueError, match=f"^deform_conv2d: {wrong} must be what the shapes imply, got 1$"
        ):
            mx.deform_conv2d(*list(arguments.values())[:3], *settings, *groups)


def test_grid_sampler2d_does_not_align_corners_by_default(mx):
    row, edge = torch.tensor([[[[2.0, 4]]]]), torch.tensor([[[[1.0, 0]]]])
    apply = mx.ops.grid_sampler2d_v2.GridSampler2dV2Function.apply
    assert [
        apply(row, edge, "bilinear", *options).item() for options in ((), ("border",), ("zeros", True))
    ] == [2, 4, 4]


def test_border_align_takes_integer_boxes(mx):
    input, boxes, _ = border_align.OP.arguments(torch.float64).values()
    assert_close(
        mx.detection.border_align(input, boxes.int(), 4), reference.border_align(input, boxes.trunc(), 4)
    )


def test_they_compile_to_one_graph(mx, points):
    tensors, starts, lengths = points
    attention = deformable_attention.OP.arguments().values()
    x, offset, weight, _ = deform_conv2d.OP.arguments().values()
    pool, attend, convolve = mx.bev_pool_v2, mx.multi_scale_deformable_attn, mx.deform_conv2d
    tensors, attention = list(tensors.values()), list(attention)

    def all_three():
        return pool(*tensors, SHAPE, starts, lengths), attend(*attention), convolve(x, offset, weight, 1, 1)

    assert_close(torch.compile(all_three, fullgraph=True, backend="aot_eager")(), all_three())
