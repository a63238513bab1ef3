"""mmdetection3d 0.17's compiled functions, called as by its wrappers, against loops and dense layers."""

import importlib
import itertools
import math

import pytest
import torch
from torch.nn import functional as F
from torch.testing import assert_close

import driveops.compat
from driveops import reference


@pytest.fixture
def load(write):
    """From a renamed copy of the package, so that an installed mmdet3d does not matter."""

    def load(folder, name=None):
        write(f"fork/ops/{folder}/__init__.py")
        return importlib.import_module(f"fork.ops.{folder}.{name or f'{folder}_ext'}")

    driveops.compat.install(only="mmdet3d")
    return load


@pytest.fixture(params=range(3), ids="seed={}".format)
def _seeded(request):
    torch.manual_seed(request.param)


seeded = pytest.mark.usefixtures("_seeded")


def _ints(*shape):
    return torch.zeros(shape, dtype=torch.int32)


def _gradients(result, inputs):
    upstream = torch.randn_like(result)
    return upstream, torch.autograd.grad(result, inputs, upstream)


def _squared_distances(queries, points):
    return (queries[:, :, None].double() - points[:, None]).square().sum(-1)


@seeded
def test_ball_query(load):
    points = torch.rand(2, 40, 3)
    centres, idx = torch.cat([points[:, 5:11], points[:, :1] + 9], dim=1), _ints(2, 7, 5)
    load("ball_query").ball_query_wrapper(2, 40, 7, 0.25, 0.4, 5, centres, points, idx)
    for row, distances in zip(
        idx.flatten(0, 1), _squared_distances(centres, points).flatten(0, 1), strict=True
    ):
        found = [n for n, d in enumerate(distances) if d == 0 or 0.25**2 <= d < 0.4**2] or [0]
        assert row.tolist() == (found + found[:1] * 5)[:5]


@pytest.mark.parametrize("count", [30, 2])
def test_knn_and_three_nn(load, count):
    points, queries = torch.rand(2, count, 3), torch.rand(2, 7, 3)
    distances, order = (each[..., :3] for each in _squared_distances(queries, points).sort())
    missing = 0, 3 - order.shape[2]
    idx, dist2 = _ints(2, 7, 3), torch.zeros(2, 7, 3)
    load("knn").knn_wrapper(2, count, 7, 3, points, queries, idx, dist2)
    assert_close([idx, dist2], [F.pad(order, missing).int(), F.pad(distances, missing, value=1e10).float()])

    idx, dist2 = _ints(2, 7, 3), torch.zeros(2, 7, 3)
    load("interpolate").three_nn_wrapper(2, 7, count, queries, points, dist2, idx)
    assert_close(
        [idx, dist2], [F.pad(order, missing).int(), F.pad(distances, missing, value=math.inf).float()]
    )


@seeded
def test_furthest_point_sampling(load):
    extension, points = load("furthest_point_sample"), torch.rand(2, 30, 3)
    distances, expected = _squared_distances(points, points), [[0], [0]]
    for _, (cloud, chosen) in itertools.product(range(7), enumerate(expected)):
        chosen.append(int(distances[cloud, chosen].amin(0).argmax()))
    for sample, given in [
        (extension.furthest_point_sampling_wrapper, points),
        (extension.furthest_point_sampling_with_dist_wrapper, distances.float()),
    ]:
        idx = _ints(2, 8)
        sample(2, 30, 8, given, torch.full((2, 30), 1e10), idx)
        assert idx.tolist() == expected


def _gathered(features, idx):
    return torch.stack([cloud[:, rows.long()] for cloud, rows in zip(features, idx, strict=True)])


@pytest.mark.parametrize(
    ("folder", "forward", "backward", "shape"),
    [
        ("gather_points", "gather_points_wrapper", "gather_points_grad_wrapper", (11,)),
        ("group_points", "forward", "backward", (6, 4)),
    ],
)
def test_gathers(load, folder, forward, backward, shape):
    features, idx = torch.rand(2, 5, 9, requires_grad=True), torch.randint(9, (2, *shape)).int()
    expected = _gathered(features, idx)
    upstream, (expected_gradient,) = _gradients(expected, features)
    out, gradient = torch.empty_like(expected), torch.zeros_like(features)
    getattr(load(folder), forward)(2, 5, 9, *shape, features.detach(), idx, out)
    getattr(load(folder), backward)(2, 5, 9, *shape, upstream, idx, gradient)
    assert_close([out, gradient], [expected, expected_gradient])


def test_three_interpolate(load):
    extension, features = load("interpolate"), torch.rand(2, 5, 9, requires_grad=True)
    idx, weights = torch.randint(9, (2, 7, 3)).int(), torch.rand(2, 7, 3)
    expected = (_gathered(features, idx) * weights[:, None]).sum(-1)
    upstream, (expected_gradient,) = _gradients(expected, features)
    out, gradient = torch.empty_like(expected), torch.zeros_like(features)
    extension.three_interpolate_wrapper(2, 5, 9, 7, features.detach(), idx, weights, out)
    extension.three_interpolate_grad_wrapper(2, 5, 7, 9, upstream, idx, weights, gradient)
    assert_close([out, gradient], [expected, expected_gradient])


def test_assign_score_withk(load):
    extension, sizes = load("paconv", "assign_score_withk_ext"), (2, 9, 6, 3, 4, 5)
    inputs = [torch.rand(shape, requires_grad=True) for shape in [(2, 9, 3, 5), (2, 9, 3, 5), (2, 6, 4, 3)]]
    (points, centres, scores), idx, cloud = (
        inputs,
        torch.randint(9, (2, 6, 4)),
        torch.arange(2)[:, None, None],
    )
    expected = torch.einsum("bpkm,bpkmo->bopk", scores, points[cloud, idx] - centres[cloud, idx[..., :1]])
    upstream, expected_gradients = _gradients(expected, inputs)
    out, gradients = torch.zeros(expected.shape), [torch.zeros_like(each) for each in inputs]
    extension.assign_score_withk_forward_wrapper(*sizes, 0, *inputs, idx, out)
    extension.assign_score_withk_backward_wrapper(*sizes, 0, upstream, *inputs, idx, *gradients)
    assert_close([out, *gradients], [expected, *expected_gradients])
    with pytest.raises(ValueError, match="aggregate must be 'sum'"):
        extension.assign_score_withk_forward_wrapper(*sizes, 1, *inputs, idx, out)


def _boxes(*shape):
    """Far longer than wide, so that a swap of the two shows."""
    return torch.rand(*shape, 7) * torch.tensor([2, 2, 1, 1, 3, 2, 14]) + torch.tensor(
        [0, 0, -1, 1, 3, 1, -7]
    )


def _fractions(points, boxes):
    """`[..., N, T, 3]`: from 0 to 1 along the length, the width and the height."""
    x, y, z = (points[..., :, None, :].double() - boxes[..., None, :, :3]).unbind(-1)
    width, length, height, angle = boxes[..., None, :, 3:].double().unbind(-1)
    local = torch.complex(x, y) * torch.exp(1j * (angle + math.pi / 2))
    return torch.stack([local.real / length + 0.5, local.imag / width + 0.5, z / height], dim=-1)


def _is_inside(points, boxes):
    return ((_fractions(points, boxes) - 0.5).abs() < 0.5).all(-1)


@seeded
def test_points_in_boxes(load):
    extension, boxes, points = load("roiaware_pool3d"), _boxes(2, 4), torch.randn(2, 300, 3) * 1.5
    expected = _is_inside(points, boxes)
    assert expected.any(1).all()
    first, mask, single = _ints(2, 300), _ints(2, 300, 4), _ints(4, 300)
    extension.points_in_boxes_gpu(boxes, points, first)
    extension.points_in_boxes_batch(boxes, points, mask)
    extension.points_in_boxes_cpu(boxes[1], points[1], single)
    assert_close(first, expected.int().argmax(-1).where(expected.any(-1), -1).int())
    assert_close([mask, single], [expected.int(), expected[1].T.int()])


def test_the_width_lies_along_x_and_only_top_and_bottom_are_inside(load):
    inside, outside = (
        [[0.9, 2.9, 1], [0, 0, 0], [0, 0, 2]],
        [[2.9, 0.9, 1], [1, 0, 1], [0, 3, 1], [0, 0, -0.1]],
    )
    box, mask = torch.tensor([[0, 0, 0, 2, 6, 2, 0.0]]), _ints(1, 7)
    load("roiaware_pool3d").points_in_boxes_cpu(box, torch.tensor(inside + outside), mask)
    assert mask.tolist() == [[1] * 3 + [0] * 4]


@seeded
@pytest.mark.parametrize(("method", "reduce"), [(0, torch.amax), (1, torch.mean)])
def test_roiaware_pooling(load, method, reduce):
    extension, cells, slots = load("roiaware_pool3d"), (4, 3, 2), 4
    rois, points, features = _boxes(3), torch.randn(1500, 3) * 1.5, torch.randn(1500, 5, requires_grad=True)
    cell_of, expected = (_fractions(points, rois) * torch.tensor(cells)).floor(), torch.zeros(3, *cells, 5)
    for roi, *cell in itertools.product(*map(range, (3, *cells))):
        if len(rows := features[(cell_of[:, roi] == torch.tensor(cell)).all(-1)][: slots - 1]):
            expected[(roi, *cell)] = reduce(rows, dim=0)
    upstream, (expected_gradient,) = _gradients(expected, features)

    out, argmax, table = torch.zeros(expected.shape), _ints(*expected.shape), _ints(3, *cells, slots)
    gradient = torch.zeros_like(features)
    extension.forward(rois, points, features.detach(), argmax, table, out, method)
    extension.backward(table, argmax, upstream, gradient, method)
    assert_close([out, gradient], [expected, expected_gradient])


def _rectangles(count):
    """x1, y1, x2, y2 and an angle."""
    centres, sizes = torch.rand(count, 2) * 5, torch.rand(count, 2) * torch.tensor([1, 3]) + 1
    return torch.cat([centres - sizes / 2, centres + sizes / 2, torch.rand(count, 1) * 14 - 7], dim=1)


def _outlines(rectangles):
    """`[N, 8]`: the corners, turned from +y towards +x about the centre."""
    x1, y1, x2, y2, angle = rectangles.double().unbind(1)
    corners = torch.complex(torch.stack([x1, x2, x2, x1], dim=1), torch.stack([y1, y1, y2, y2], dim=1))
    centres = corners.mean(1, keepdim=True)
    return torch.view_as_real(centres + (corners - centres) * torch.exp(-1j * angle[:, None])).flatten(1)


@seeded
def test_overlaps(load):
    extension, first, second = load("iou3d", "iou3d_cuda"), _rectangles(9), _rectangles(7)
    ious = reference.box_iou_quadrilateral(_outlines(first), _outlines(second)).float()
    areas = [(boxes[:, 2:4] - boxes[:, :2]).prod(1) for boxes in (first, second)]
    out = torch.zeros(2, 9, 7)
    extension.boxes_iou_bev_gpu(first, second, out[0])
    extension.boxes_overlap_bev_gpu(first, second, out[1])
    assert_close(out, torch.stack([ious, (areas[0][:, None] + areas[1]) * ious / (1 + ious)]))


def test_a_box_turns_from_y_towards_x_and_one_of_nan_overlaps_nothing(load):
    bars = torch.tensor([[-0.5, -9, 0.5, 9, math.pi / 4], [math.nan, 0, 1, 1, 0]])
    squares, out = torch.tensor([[3, 3, 3.5, 3.5, 0], [-3.5, 3, -3, 3.5, 0]]), torch.ones(2, 2)
    load("iou3d", "iou3d_cuda").boxes_overlap_bev_gpu(bars, squares, out)
    assert_close(out, torch.tensor([[0.25, 0], [0, 0]]))


@seeded
@pytest.mark.parametrize("count", [25, 0])
@pytest.mark.parametrize(("name", "turn"), [("nms_gpu", 1), ("nms_normal_gpu", 0)])
def test_suppression(load, name, turn, count):
    boxes, keep, expected = _rectangles(count), torch.zeros(count, dtype=torch.long), []
    outlines = _outlines(boxes * torch.tensor([1, 1, 1, 1, turn]))
    for index, ious in enumerate(reference.box_iou_quadrilateral(outlines, outlines)):
        expected += [] if (ious[expected] > 0.2).any() else [index]
    kept = getattr(load("iou3d", "iou3d_cuda"), name)(boxes, keep, 0.2, boxes.device.index)
    assert keep[:kept].tolist() == expected


def test_boxes_of_another_layout_are_refused(load):
    with pytest.raises(ValueError, match=r"boxes must be \[N, 5\], got \[3, 7\]"):
        load("iou3d", "iou3d_cuda").boxes_iou_bev_gpu(_boxes(3), _boxes(3), torch.zeros(3, 3))
    with pytest.raises(ValueError, match=r"boxes must be \[\.\.\., 7\], got \[1, 3, 5\]"):
        load("roiaware_pool3d").points_in_boxes_gpu(_rectangles(3)[None], torch.rand(1, 2, 3), _ints(1, 2))


def _sites(shape):
    return (torch.rand(2, *shape) < 0.3).nonzero().int()


def _dense(features, sites, shape):
    grid = features.new_zeros(2, *shape, features.shape[1])
    return grid.index_put(tuple(sites.long().T), features).movedim(-1, 1)


def _rows(grid, sites):
    return grid.movedim(1, -1)[tuple(sites.long().T)]


def _pairs(extension, sites, shape, out_shape, stride, subm=0, with_grid=False):
    """For a kernel of 3, padded by 1."""
    axes, grid = len(shape), [torch.full((2 * math.prod(shape),), -1)] * with_grid
    window = [[size] * axes for size in (3, stride, 1, 1, 0)]
    build = getattr(extension, f"get_indice_pairs_{'grid_' * with_grid}{axes}d")
    return build(sites, *grid, 2, list(out_shape), list(shape), *window, subm, 0)


PRECISIONS = pytest.mark.parametrize(
    ("suffix", "dtype", "tolerance"), [("fp32", torch.float32, 1e-4), ("half", torch.float16, 2e-2)]
)


@PRECISIONS
@pytest.mark.parametrize("with_grid", [False, True])
@pytest.mark.parametrize(("stride", "subm"), [(1, 1), (2, 0)])
@pytest.mark.parametrize(("shape", "convolve"), [((7, 6), F.conv2d), ((4, 7, 6), F.conv3d)])
def test_sparse_convolution(load, shape, convolve, stride, subm, with_grid, suffix, dtype, tolerance):
    extension, sites = load("spconv", "sparse_conv_ext"), _sites(shape)
    sizes = (len(sites), 3), (*[3] * len(shape), 3, 4), (4,)
    features, filters, bias = (torch.randn(size).half().float().requires_grad_() for size in sizes)
    grid = convolve(_dense(features, sites, shape), filters.movedim((-1, -2), (0, 1)), None, stride, 1)
    out_sites, *pairs = _pairs(extension, sites, shape, grid.shape[2:], stride, subm, with_grid)
    assert out_sites.tolist() == (sites if subm else grid.any(1).nonzero()).tolist()
    expected = _rows(grid, out_sites)
    upstream, gradients = _gradients(expected, [features, filters])

    x, w, b, dy = (each.detach().to(dtype) for each in (features, filters, bias, upstream))
    actual = [
        getattr(extension, f"indice_conv_{suffix}")(x, w, *pairs, len(out_sites), 0, subm),
        getattr(extension, f"fused_indice_conv_{suffix}")(x, w, b, *pairs, len(out_sites), 0, subm),
        *getattr(extension, f"indice_conv_backward_{suffix}")(x, w, dy, *pairs, 0, subm),
    ]
    wanted = [each.to(dtype) for each in (expected, expected + bias, *gradients)]
    assert_close(actual, wanted, atol=tolerance, rtol=tolerance)


def test_pairs_in_four_axes(load):
    shape = 3, 4, 3, 2
    sites = _sites(shape)
    _, pairs, counts = _pairs(load("spconv", "sparse_conv_ext"), sites, shape, shape, 1, subm=1)
    for tap, offset in enumerate(itertools.product([-1, 0, 1], repeat=4)):
        expected = (sites[:, None] - sites == torch.tensor([0, *offset])).all(-1).nonzero()
        assert sorted(pairs[tap, :, : counts[tap]].T.tolist()) == expected.tolist()


@PRECISIONS
def test_sparse_max_pooling_starts_from_zero(load, suffix, dtype, tolerance):
    extension, shape = load("spconv", "sparse_conv_ext"), (4, 7, 6)
    sites = _sites(shape)
    features = (torch.randperm(len(sites) * 3).view(-1, 3) - 200.5).requires_grad_()  # without ties
    grid = F.max_pool3d(_dense(features, sites, shape), 3, 2, 1).relu()
    out_sites, *pairs = _pairs(extension, sites, shape, grid.shape[2:], 2)
    expected = _rows(grid, out_sites)
    upstream, (expected_gradient,) = _gradients(expected, features)

    rows = features.detach().to(dtype)
    out = getattr(extension, f"indice_maxpool_{suffix}")(rows, *pairs, len(out_sites))
    gradient = getattr(extension, f"indice_maxpool_backward_{suffix}")(rows, out, upstream.to(dtype), *pairs)
    assert_close(
        [out.float(), gradient.float()], [expected, expected_gradient], atol=tolerance, rtol=tolerance
    )
