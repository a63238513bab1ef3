"""The functions of `mx_driving._C`: layouts, buffers and the absence of autograd history."""

import pytest
import torch
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode

from driveops import reference


class NativeCalls(TorchDispatchMode):
    """Records which driveops operators run."""

    def __init__(self):
        super().__init__()
        self.names = []

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        if func.namespace == "driveops":
            self.names.append(func.overloadpacket.__name__)
        return func(*args, **(kwargs or {}))


def assert_plain(actual, expected):
    assert not actual.requires_grad
    assert actual.is_contiguous()
    assert_close(actual, expected)


def test_deformable_aggregation(mx, aggregation_inputs):
    features, _, _, locations, weights = inputs = aggregation_inputs
    expected = reference.deformable_aggregation(*inputs)
    assert_plain(mx._C.npu_deformable_aggregation(*inputs), expected)

    upstream = torch.randn_like(expected)
    gradients = torch.autograd.grad(expected, (features, locations, weights), upstream)
    buffers = [torch.full_like(gradient, 7) for gradient in gradients]
    with NativeCalls() as calls:
        returned = mx._C.npu_deformable_aggregation_backward(*inputs, upstream, *buffers)
    assert calls.names == ["_deformable_aggregation_backward"]
    assert list(map(id, returned)) == list(map(id, buffers))
    assert_plain(buffers[0], gradients[0] + 7)
    outside = ((locations <= 0) | (locations >= 1)).any(dim=-1)
    for buffer, gradient in zip(buffers[1:], gradients[1:], strict=True):
        gradient[outside] = 7
        assert_plain(buffer, gradient)


@pytest.mark.parametrize("num_rois", [0, 5, 6])
@pytest.mark.parametrize("flags", [(False, True), (True, False)])
def test_roi_align_rotated(mx, roi_inputs, num_rois, flags):
    image, rois = roi_inputs[0], roi_inputs[1][:num_rois]
    expected = reference.roi_align_rotated(image, rois, (2, 3), 0.5, 4, *flags).permute(0, 2, 3, 1)
    output = image.new_zeros(num_rois, 2, 3, 4)
    assert mx._C.roi_align_rotated_v2_forward_npu(image, rois, output, 0.5, 4, 2, 3, *flags) is None
    assert_plain(output, expected)

    upstream = torch.randn_like(output)
    gradient = torch.autograd.grad(expected, image, upstream)[0] if num_rois else torch.zeros_like(image)
    transposed = rois.t().contiguous()
    with NativeCalls() as calls:
        actual = mx._C.npu_roi_align_rotated_grad_v2(image, transposed, upstream, 2, 3, 0.5, 4, *flags)
    assert calls.names == ["_roi_align_rotated_backward"]
    assert_plain(actual, gradient.permute(0, 2, 3, 1))


@pytest.mark.parametrize(
    ("num_rows", "starts", "lengths"),
    [
        (9, [0, 3, 4], [3, 1, 5]),
        (9, [6, 9, 1, 2], [3, 0, 4, 0]),
        (9, [1, 6], [2, 2]),
        (9, [], []),
        (0, [], []),
    ],
)
def test_bev_pool(mx, num_rows, starts, lengths):
    feats = torch.rand(num_rows, 6, dtype=torch.float64, requires_grad=True)
    rows = torch.arange(num_rows, dtype=torch.int32)
    coords = torch.stack([rows % 4, rows % 5, rows % 3, rows % 2], dim=1)
    upstream = torch.randn(2, 3, 4, 5, 6, dtype=torch.float64)
    expected, gradient = torch.zeros_like(upstream), torch.zeros_like(feats)
    for start, length in zip(starts, lengths, strict=True):
        h, w, d, b = coords[start % num_rows].tolist()
        expected[b, d, h, w] += feats[start : start + length].sum(dim=0)
        gradient[start : start + length] = upstream[b, d, h, w]

    rest = coords, torch.tensor(lengths).int(), torch.tensor(starts).int(), 2, 3, torch.tensor(4.0), 5
    assert_plain(mx._C.npu_bev_pool(feats, *rest), expected)
    with NativeCalls() as calls:
        assert_plain(mx._C.npu_bev_pool_backward(upstream, *rest), gradient)
    assert calls.names == ["_bev_pool_backward"]


GRID = 2, 1, 4, 5


@pytest.fixture
def frustum():
    """depth, feat and the three ranks, for 50 points sorted by cell. Some ranks of the depth repeat."""
    depth, feat = (
        torch.rand(2, 1, 3, 4, 4, dtype=torch.float64),
        torch.rand(2, 1, 4, 4, 6, dtype=torch.float64),
    )
    ranks = [torch.randint(count, (50,), dtype=torch.int32) for count in (96, 32, 40)]
    return depth.requires_grad_(), feat.requires_grad_(), *ranks[:2], ranks[2].sort().values


def pooled(depth, feat, ranks_depth, ranks_feat, ranks_bev):
    terms = depth.flatten()[ranks_depth, None] * feat.flatten(0, -2)[ranks_feat]
    return terms.new_zeros(40, 6).index_add(0, ranks_bev, terms).view(*GRID, 6)


def runs(ranks):
    """Lengths and starts."""
    lengths = ranks.unique_consecutive(return_counts=True)[1].int()
    return lengths, lengths.cumsum(0).int() - lengths


@pytest.mark.parametrize("skipped_runs", [0, 3])
def test_bev_pool_v2_as_flashocc_pairs_it(mx, frustum, skipped_runs):
    depth, feat, *ranks = frustum
    assert_plain(mx._C.npu_bev_pool_v2(*frustum, *runs(ranks[2]), *GRID), pooled(*frustum))

    order = ranks[1].argsort()
    ranks = [each[order] for each in ranks]
    lengths, starts = (each[skipped_runs:] for each in runs(ranks[1]))
    upstream = torch.randn(6, *GRID, dtype=torch.float64).movedim(0, -1)
    covered = pooled(depth, feat, *(each[starts[0] :] for each in ranks))
    actual = mx._C.npu_bev_pool_v2_backward(upstream, depth, feat, *ranks, lengths, starts, *GRID)
    for pair in zip(actual, torch.autograd.grad(covered, (depth, feat), upstream), strict=True):
        assert_plain(*pair)


def test_bev_pool_v3_with_and_without_depth(mx, frustum):
    expected = pooled(*frustum)
    upstream = torch.randn_like(expected)
    assert_plain(mx._C.npu_bev_pool_v3(*frustum, *GRID), expected)
    gradients = torch.autograd.grad(expected, frustum[:2], upstream)
    assert_close(mx._C.npu_bev_pool_v3_backward(upstream, *frustum), gradients)

    rows, cells = torch.rand(50, 6, dtype=torch.float64), frustum[4]
    expected = rows.new_zeros(40, 6).index_add(0, cells, rows).view(*GRID, 6)
    assert_plain(mx._C.npu_bev_pool_v3(None, rows, None, None, cells, *GRID), expected)
    gradients = mx._C.npu_bev_pool_v3_backward(upstream, None, rows, None, None, cells)
    assert_close(gradients, (None, upstream.view(40, 6)[cells]))


def test_the_public_bev_pool_v2_follows_its_intervals(mx, frustum):
    depth, feat, *ranks = frustum
    points = torch.tensor([*range(30, 50), *range(4, 9)])
    cells = ranks[2][[30] * 20 + [4] * 5]
    expected = pooled(depth, feat, ranks[0][points], ranks[1][points], cells).float().movedim(-1, 1)
    assert_close(mx.bev_pool_v2(*frustum, (*GRID, 6), torch.tensor([30, 4]), torch.tensor([20, 5])), expected)


@pytest.mark.parametrize(
    ("starts", "lengths"), [([0, 20], [21, 30]), ([7, 7], [1, 1]), ([40], [11]), ([-1], [5]), ([9], [-2])]
)
def test_every_pooling_refuses_unsound_intervals(mx, frustum, starts, lengths):
    intervals = torch.tensor(lengths), torch.tensor(starts)
    upstream, coords = torch.ones(*GRID, 6, dtype=torch.float64), torch.zeros(50, 4, dtype=torch.int32)
    for name, arguments in {
        "npu_bev_pool": (torch.ones(50, 6), coords, *intervals, *GRID),
        "npu_bev_pool_backward": (upstream, coords, *intervals, *GRID),
        "npu_bev_pool_v2": (*frustum, *intervals, *GRID),
        "npu_bev_pool_v2_backward": (upstream, *frustum, *intervals, *GRID),
        "bev_pool_v2": (*frustum, (*GRID, 6), *intervals[::-1]),
    }.items():
        with pytest.raises(ValueError, match=f"^{name}: interval_starts and interval_lengths must give runs"):
            getattr(mx if hasattr(mx, name) else mx._C, name)(*arguments)


def test_every_pass_has_its_partner(mx):
    forward_of = {"npu_roi_align_rotated_grad_v2": "roi_align_rotated_v2_forward_npu"}
    names = set(mx._C.__all__)
    forward_of |= {name: name.removesuffix("_backward") for name in names if name.endswith("_backward")}
    on_keys = {"point_to_voxel", "unique_voxel", "voxel_to_point"}
    assert names - on_keys == {*forward_of, *forward_of.values()}


def test_wrong_layouts_are_refused(mx, roi_inputs, aggregation_inputs):
    image, rois = roi_inputs[0], roi_inputs[1][:5]
    channels_first = image.new_zeros(5, 4, 2, 3)
    with pytest.raises(ValueError, match=r"output must be \[5, 2, 3, 4\], got \[5, 4, 2, 3\]"):
        mx._C.roi_align_rotated_v2_forward_npu(image, rois, channels_first, 1, 2, 2, 3, True, False)
    with pytest.raises(ValueError, match=r"rois must be \[6, R\], got \[5, 6\]"):
        mx._C.npu_roi_align_rotated_grad_v2(image, rois, channels_first, 2, 3, 1, 2, True, False)
    with pytest.raises(ValueError, match=r"grad_output must be \[5, 2, 3, 4\]"):
        mx._C.npu_roi_align_rotated_grad_v2(image, rois.t(), channels_first, 2, 3, 1, 2, True, False)
    features, _, _, locations, weights = aggregation_inputs
    swapped = map(torch.zeros_like, (features, weights, locations))
    with pytest.raises(ValueError, match="grad_sampling_location must be"):
        mx._C.npu_deformable_aggregation_backward(*aggregation_inputs, features[:, :3], *swapped)
