"""Results and gradients of more than 2^31 elements, checked at their last element. Each needs about 9 GB."""

import pytest
import torch

import driveops

pytestmark = pytest.mark.large

HALF = torch.float16


def assert_only_last(tensor, value):
    assert tensor.numel() > 2**31
    assert tensor[(-1,) * tensor.ndim] == value
    assert tensor.count_nonzero() == 1


def last_channel(count):
    return torch.eye(count, dtype=HALF)[-1]


def test_bev_pool_grid():
    feats = (3 * last_channel(33))[None].requires_grad_()
    pooled = driveops.bev_pool(feats, torch.tensor([[8191, 8191, 0, 0]]), (1, 1, 8192, 8192))
    assert_only_last(pooled, 3)
    assert torch.equal(torch.autograd.grad(pooled, feats, pooled)[0], feats)


def test_bev_pool_rows():
    feats = torch.zeros(2**22 + 1, 512, dtype=HALF)
    feats[-1, -1] = 3
    coords = torch.zeros(len(feats), 4, dtype=torch.int32)
    coords[-1, 1] = 1
    pooled = driveops.bev_pool(feats.requires_grad_(), coords, (1, 1, 1, 2))
    assert pooled.flatten().tolist() == [0] * 1023 + [3]
    assert_only_last(torch.autograd.grad(pooled, feats, pooled)[0], 3)


def test_deformable_aggregation():
    features = torch.zeros(1, 2**23 + 1, 256, dtype=HALF)
    features[0, -1, -1] = 3
    tables = torch.tensor([[[1, 1]]]), torch.tensor([[2**23]])
    sampling = torch.full((1, 1, 1, 1, 2), 0.5), torch.ones(1, 1, 1, 1, 1, 8)
    gathered = driveops.deformable_aggregation(features.requires_grad_(), *tables, *sampling)
    assert torch.equal(gathered[0, 0], 3 * last_channel(256))
    assert_only_last(torch.autograd.grad(gathered, features, gathered)[0], 3)


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last_3d], ids=str)
def test_grid_sample_3d(layout):
    input = torch.empty(1, 129, 256, 256, 256, dtype=HALF, memory_format=layout).zero_()
    input[0, -1, -1, -1, -1] = 3
    sampled = driveops.grid_sample_3d(input.requires_grad_(), torch.ones(1, 1, 1, 1, 3), align_corners=True)
    assert torch.equal(sampled.flatten(), 3 * last_channel(129))
    assert_only_last(torch.autograd.grad(sampled, input, sampled)[0], 3)


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last], ids=str)
def test_roi_align_rotated(layout):
    input = torch.empty(1, 129, 4096, 4096, dtype=HALF, memory_format=layout).zero_()
    input[0, -1, -1, -1] = 3
    crops = driveops.roi_align_rotated(
        input.requires_grad_(), torch.tensor([[0, 4095.5, 4095.5, 1, 1, 0]]), 1
    )
    assert torch.equal(crops.flatten(), 3 * last_channel(129))
    assert_only_last(torch.autograd.grad(crops, input, crops)[0], 3)


@pytest.mark.parametrize(
    ("attend", "location"), [(driveops.deformable_attention, 0.5), (driveops.geometric_kernel_attention, 0)]
)
def test_attention(attend, location):
    """The gradient of `value` would be summed in 9 GB more."""
    value = torch.zeros(1, 2**23 + 1, 2, 128, dtype=HALF)
    value[0, -1, -1, -1] = 3
    tables = torch.tensor([[1, 1]]), torch.tensor([2**23])
    weights = torch.ones(1, 1, 2, 1, 1, requires_grad=True)
    attended = attend(value, *tables, torch.full((1, 1, 2, 1, 1, 2), location), weights)
    assert torch.equal(attended[0, 0], 3 * last_channel(256))
    assert torch.autograd.grad(attended, weights, attended)[0].flatten().tolist() == [0, 9]


def test_multi_view_sample():
    views = torch.zeros(1, 3, 2048, 2048, 171, dtype=HALF)
    views[0, -1, -1, -1, -1] = 3
    sampled = driveops.multi_view_sample([views], torch.ones(1, 1, 1, 3), torch.ones(1, 1, 1, 1))
    assert torch.equal(sampled.flatten(), 3 * last_channel(171))


def test_deform_conv2d():
    input = torch.empty(1, 129, 4096, 4096, dtype=HALF, memory_format=torch.channels_last).zero_()
    input[0, -1, -1, -1] = 3
    weight = torch.ones(1, 129, 1, 1, requires_grad=True)
    output = driveops.deform_conv2d(input, torch.full((1, 2, 1, 1), 4095.0), weight, stride=4096)
    assert output.item() == 3
    assert torch.equal(torch.autograd.grad(output.sum(), weight)[0].flatten(), 3 * last_channel(129).float())


def test_depth_weighted_grids():
    feats, depth, last = (3 * last_channel(33))[None], torch.ones(1), torch.tensor([8192**2 - 1])
    assert_only_last(
        driveops.bev_pool_weighted(feats, depth, 0 * last, 0 * last, last, (1, 1, 8192, 8192)), 3
    )
    frustums = (tensor.view(1, 1, -1, 1, 1) for tensor in (feats, depth, last))
    assert_only_last(driveops.frustum_pool(*frustums, (1, 8192, 8192)), 3)


def test_maxima():
    input = torch.zeros(1, 132, 4096, 4096, dtype=HALF)
    input[0, -1, -1, -1] = 3
    crops = driveops.roi_align(input, torch.tensor([[0.0, 4095, 4095, 4096, 4096]]), 1, mode="max")
    assert torch.equal(crops.flatten(), 3 * last_channel(132))
    assert torch.equal(
        driveops.border_align(input, torch.full((1, 1, 4), 4095.0), 1).flatten(), crops.flatten()
    )


def test_anchor_response_flags():
    assert_only_last(
        driveops.anchor_response_flags(torch.tensor([[65536.0, 32767] * 2]), (32768, 65537), 1, 1), 1
    )


def test_voxels_and_their_reduction():
    point = (3 * last_channel(33))[None].requires_grad_()
    voxels, _, _ = driveops.voxelize(point, (1, 1, 1), (0, 0, 0, 1, 1, 1), 8192, max_voxels=8192, padded=True)
    assert voxels.numel() > 2**31
    assert voxels[0, 0, -1] == 3
    assert voxels.count_nonzero() == 1
    del voxels
    summed = driveops.voxel_reduce(point, torch.tensor([8192**2 - 1]), 8192**2, mode="sum")
    assert_only_last(summed, 3)
    assert torch.equal(torch.autograd.grad(summed, point, summed)[0], point)


def test_group_points():
    features = torch.zeros(2**23 + 1, 256, dtype=HALF)
    features[-1, -1] = 3
    grouped = driveops.group_points(features.requires_grad_(), torch.tensor([2**23]))
    assert torch.equal(grouped[0], 3 * last_channel(256))
    assert_only_last(torch.autograd.grad(grouped, features, grouped)[0], 3)


def test_sparse_conv_and_pool():
    features = torch.zeros(2**23 + 1, 256, dtype=HALF)
    features[-1, -1] = 3
    rules = torch.tensor([[2**23]])
    pooled = driveops.sparse_max_pool(features.requires_grad_(), rules)
    assert torch.equal(pooled[0], 3 * last_channel(256))
    assert_only_last(torch.autograd.grad(pooled, features, pooled)[0], 3)
    del features, pooled
    weight = last_channel(256).view(256, 1, 1)
    rules = driveops.inverse_rules(rules, 2**23 + 1)
    assert_only_last(driveops.sparse_conv(torch.full((1, 1), 3, dtype=HALF), rules, weight), 3)
