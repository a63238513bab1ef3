"""The public names of mx_driving and torch_npu, against the float64 reference."""

import pytest
import torch
from torch.testing import assert_close

from driveops import reference


def assert_same(actual, expected, *inputs):
    """Compares values, and gradients for a random upstream gradient."""
    assert_close(actual, expected)
    upstream = torch.randn_like(expected)
    leaves = [tensor for tensor in inputs if tensor.requires_grad]
    assert_close(*(torch.autograd.grad(y, leaves, upstream, retain_graph=True) for y in (actual, expected)))


@pytest.fixture
def volume_inputs():
    volume = torch.rand(2, 3, 4, 5, 6, dtype=torch.float64)
    grid = torch.rand(2, 2, 3, 4, 3, dtype=torch.float64) * 3 - 1.5
    return volume.requires_grad_(), grid.requires_grad_()


def test_deformable_aggregation(mx, aggregation_inputs):
    features, shapes, starts, locations, weights = inputs = aggregation_inputs
    expected = reference.deformable_aggregation(*inputs)
    assert_same(mx.ops.npu_deformable_aggregation.AdsDeformableAggregation.apply(*inputs), expected, *inputs)
    by_keyword = mx.npu_deformable_aggregation(
        mc_ms_feat=features,
        spatial_shape=shapes.float(),
        scale_start_index=starts.int(),
        sampling_location=locations,
        weights=weights,
    )
    assert_same(by_keyword, expected, *inputs)


@pytest.mark.parametrize("flags", [(), (False, False), (True, True)])
def test_roi_align_rotated(mx, roi_inputs, flags):
    expected = reference.roi_align_rotated(*roi_inputs, (2, 3), 0.5, 4, *flags)
    apply = mx.ops.roi_align_rotated.RoIAlignRotatedFunction.apply
    assert_same(apply(*roi_inputs, 0.5, 4, 2, 3, *flags), expected, *roi_inputs)
    scalars = map(torch.tensor, (0.5, 4, 2.0, 3))
    assert_same(mx.roi_align_rotated(*roi_inputs, *scalars, *flags), expected, *roi_inputs)


@pytest.mark.parametrize("size", [(0, 3), (2, 0)])
def test_a_pooled_size_of_zero_keeps_its_message(mx, roi_inputs, size):
    with pytest.raises(ValueError, match="can not be zero"):
        mx.roi_align_rotated(*roi_inputs, 1, 2, *size)


@pytest.mark.parametrize("number", [int, float, torch.tensor, lambda size: torch.tensor(float(size))])
def test_bev_pool(mx, pool_inputs, number):
    feats, coords = pool_inputs
    expected = reference.bev_pool(feats, coords, (2, 3, 4, 5))
    sizes = dict(zip("BDHW", map(number, (2, 3, 4, 5)), strict=True))
    assert_same(mx.bev_pool(feat=feats, geom_feat=coords, **sizes), expected, feats)

    ranks = (coords * torch.tensor([30, 6, 2, 1])).sum(dim=1)
    ranks, order = ranks.sort()
    channels_last = mx.ops.bev_pool.BEVPool.apply(feats[order], coords[order], ranks, *sizes.values())
    assert channels_last.is_contiguous()
    assert_same(channels_last, expected.permute(0, 2, 3, 4, 1), feats)


def test_grid_sampler3d(mx, volume_inputs):
    aligned = reference.grid_sample_3d(*volume_inputs, align_corners=True)
    assert_same(mx.ops.grid_sampler3d_v1.GridSamplerFunction.apply(*volume_inputs), aligned, *volume_inputs)
    bordered = reference.grid_sample_3d(*volume_inputs, "bilinear", "border", False)
    assert_same(mx.grid_sampler3d_v1(*volume_inputs, padding="border", align=False), bordered, *volume_inputs)
    nearest = reference.grid_sample_3d(*volume_inputs, "nearest", "zeros", True)
    assert_close(mx.grid_sampler3d_v1(*volume_inputs, interpolation="nearest"), nearest)


@pytest.mark.parametrize("size", [(5, 7), (torch.tensor(5), torch.tensor(7.0)), torch.tensor([5, 7])])
def test_anchor_response_flags(torch_npu, size):
    boxes = torch.rand(9, 4) * 30
    flags = torch_npu.npu_anchor_response_flags(boxes, featmap_size=size, stride=[4, 8], num_base_anchors=3)
    assert_close(flags, reference.anchor_response_flags(boxes, (5, 7), (4, 8), 3))


def test_empty_inputs(mx, torch_npu, aggregation_inputs, roi_inputs, pool_inputs, volume_inputs):
    *packed, locations, weights = aggregation_inputs
    assert mx.deformable_aggregation(*packed, locations[:, :0], weights[:, :0]).shape == (2, 0, 6)
    assert mx.roi_align_rotated(roi_inputs[0], roi_inputs[1][:0], 1, 2, 2, 3).shape == (0, 4, 2, 3)
    assert not mx.bev_pool(pool_inputs[0][:0], pool_inputs[1][:0], 2, 3, 4, 5).any()
    assert mx.grid_sampler3d_v1(volume_inputs[0], volume_inputs[1][:, :0]).shape == (2, 3, 0, 3, 4)
    assert not torch_npu.npu_anchor_response_flags(torch.empty(0, 4), (2, 3), (8, 8), 2).any()


def test_compiles_to_one_graph(mx, torch_npu, aggregation_inputs, roi_inputs, pool_inputs, volume_inputs):
    boxes = torch.rand(9, 4) * 30

    def model():
        results = (
            mx.fused.npu_deformable_aggregation(*aggregation_inputs),
            mx.ops.roi_align_rotated.RoIAlignRotatedFunction.apply(*roi_inputs, 0.5, 4, 2, 3),
            mx.point.bev_pool(*pool_inputs, 2, 3, 4, 5),
            mx.ops.bev_pool.BEVPool.apply(*pool_inputs, None, 2, 3, 4, 5),
            mx.grid_sampler3d_v1(*volume_inputs),
            torch_npu.npu_anchor_response_flags(boxes, (5, 7), (4, 8), 3),
        )
        return torch.cat([result.flatten() for result in results])

    # Compiled first, so that the submodules are still to be imported while it is traced.
    compiled = torch.compile(model, fullgraph=True, backend="aot_eager")()
    assert_same(compiled, model(), *aggregation_inputs, *roi_inputs, *pool_inputs, *volume_inputs)


def test_compiles_with_sizes_in_tensors(mx, pool_inputs):
    sizes = 2, torch.tensor(3), torch.tensor(4.0), torch.tensor(5.0)
    with torch._dynamo.config.patch(capture_scalar_outputs=True):
        pooled = torch.compile(mx.bev_pool, fullgraph=True, backend="aot_eager")(*pool_inputs, *sizes)
    assert_same(pooled, reference.bev_pool(*pool_inputs, (2, 3, 4, 5)), *pool_inputs)
