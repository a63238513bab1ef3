"""What random input does not show of the standard forms: borders, ties, NaN, padding and bad indices."""

import pytest
import torch
from onnx_graphs import Calling, Session, export

import driveops
from driveops.sparse._rules import group_rules
from driveops.sparse._sparse_conv import sparse_conv_op

NAN, INF = torch.nan, torch.inf


def exported(function, *tensors):
    return Session(export(Calling(function), tensors, False))


def assert_same(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=1e-4, atol=1e-5, equal_nan=True)


def test_rois_that_are_empty_mirrored_off_the_map_or_bad():
    def crop(image, rois):
        options = {}, {"aligned": False}, {"sampling_ratio": 2}, {"sampling_ratio": 2, "mode": "max"}
        return tuple(driveops.roi_align(image, rois, (2, 3), 0.5, **each) for each in options)

    boxes = [[4, 4, 4, 4], [9, 2, 3, 8], [9, 8, 3, 2], [4, 4, 4.5, 5], [-9, -7, 30, 21], [90, 90, 99, 99]]
    image, rois = torch.randn(2, 3, 6, 7), torch.tensor([[1.0, *box] for box in boxes])
    session = exported(crop, image, rois)
    assert_same(session(image, rois), crop(image, rois))
    for column, value in (0, -1), (0, 2), (2, NAN), (3, INF):
        spoiled = rois.clone()
        spoiled[3, column] = value
        assert_same(
            session(image, spoiled), [each.index_fill(0, torch.tensor(3), NAN) for each in crop(image, rois)]
        )
    rois[4, 3:] = 1e30  # RoiAlign would store a sample for each pixel
    assert [bool(each[4].isnan().all()) for each in session(image, rois)] == [True, True, False, False]


@pytest.mark.exports
def test_boxes_that_end_on_the_border_keep_their_last_sample():
    corners = torch.rand(1, 200, 2) * 5
    image, boxes = (
        torch.randn(1, 4, 13, 11),
        torch.cat([corners, torch.tensor([11, 13]).expand(1, 200, 2)], 2),
    )
    image[0, 0, :, -1] = 9
    image[0, 1, 2, 2] = NAN
    [actual] = exported(lambda *both: driveops.border_align(*both, 10), image, boxes)(image, boxes)
    assert_same(actual, driveops.border_align(image, boxes, 10))


@pytest.mark.exports
def test_a_point_halfway_between_two_views_is_in_the_kernels():
    halfway = (torch.arange(7) - 0.5) / 5
    views = torch.cat([halfway, *(halfway.nextafter(torch.tensor(end)) for end in (-INF, INF))])
    maps = torch.arange(1.0, 7).view(1, 6, 1, 1, 1)
    locations, weights = views.view(1, -1, 1, 1) * torch.tensor([0, 0, 1]), torch.ones(1, 21, 1, 1)

    def sample(maps, *others):
        return driveops.multi_view_sample([maps], *others)

    tensors = maps, locations, weights
    assert_same(exported(sample, *tensors)(*tensors)[0], sample(*tensors))


def test_reductions_of_nan_infinities_and_no_rows():
    def reduce(features, indices, offsets, rules):
        return (
            *(driveops.voxel_reduce(features, indices, 5, mode=mode) for mode in ("max", "mean")),
            *(driveops.segment_reduce(features, offsets, mode=mode) for mode in ("max", "min")),
            driveops.sparse_max_pool(features, rules),
        )

    features = torch.tensor([[NAN, 1, -INF], [2, NAN, -INF], [-3, INF, -1], [-4, -5, -2], [7, 8, 9]])
    rules = torch.tensor([[0, -1, 2, -1], [1, -1, 3, 3]])
    tensors = features, torch.tensor([0, 0, 3, 3, -1]), torch.tensor([0, 2, 2, 4]), rules
    session = exported(reduce, *tensors)
    assert_same(session(*tensors), reduce(*tensors))
    for offsets in [0, 3, 2, 4], [-1, 2, 2, 4], [0, 2, 2, 6]:
        assert session(*tensors[:2], torch.tensor(offsets), rules)[2].isnan().all()


@pytest.mark.exports
def test_an_index_of_minus_one_reads_zeros_and_a_bad_one_nan():
    def gather(features, indices, weights):
        return (
            driveops.group_points(features, indices)[0],
            driveops.group_points(features[0], indices[0]),
            driveops.interpolate_points(features, indices[..., None], weights)[0],
        )

    features, indices = torch.arange(1.0, 5).view(2, 2, 1), torch.tensor([1, -1, -2, 2]).repeat(2, 1)
    tensors = features, indices, torch.tensor([1, NAN, 0, 0]).repeat(2, 1)[..., None]
    for rows in exported(gather, *tensors)(*tensors):
        assert_same(rows.flatten(), torch.tensor([2, 0, NAN, NAN]))


@pytest.mark.exports
def test_searches_among_equal_distances_and_too_few_points():
    def search(points, queries, counts):
        stacked = {"point_counts": counts, "query_counts": counts.flip(0)}
        return (
            *driveops.knn(points[None], queries[None], 40),
            driveops.ball_query(points, queries, 2.0, 9, min_radius=1.0, **stacked),
            driveops.voxel_coords(points[None], (1, 1, 1), (0, 0, 0, 2, 2, 3)),
        )

    tensors = *torch.randint(3, (2, 30, 3)).float(), torch.tensor([11, 0, 19])
    assert_same(exported(search, *tensors)(*tensors), search(*tensors))


def test_a_sparse_convolution_in_each_layout_with_its_epilogue():
    def convolve(features, rules, weight, bias, scale, residual):
        return (
            group_rules(rules),
            sparse_conv_op(features, rules, weight, bias, False, None, False, 1, scale, residual, True),
            driveops.sparse.Rulebook(rules).conv(
                features, weight.permute(1, 2, 3, 0).contiguous(), None, "KCO"
            ),
        )

    features, weight, (bias, scale) = torch.randn(9, 3), torch.randn(5, 2, 2, 3), torch.randn(2, 5)
    features[0, 0] = NAN
    tensors = features, torch.randint(-3, 9, (4, 30)), weight, bias, scale, torch.randn(30, 5)
    assert_same(exported(convolve, *tensors)(*tensors), convolve(*tensors))


@pytest.mark.exports
def test_a_level_outside_the_value_gives_nan():
    value, shapes, weights = torch.ones(1, 6, 1, 2), torch.tensor([[2, 3]]), torch.ones(1, 1, 1, 1, 1)
    others = torch.zeros(1, 1, 1, 1, 1, 2, dtype=torch.int64), weights
    session = exported(driveops.geometric_kernel_attention, value, shapes, torch.tensor([0]), *others)
    for start, expected in (0, 1.0), (1, NAN), (-1, NAN):
        assert_same(
            session(value, shapes, torch.tensor([start]), *others)[0], torch.full((1, 1, 2), expected)
        )


def test_a_maximum_of_an_adaptive_number_of_samples_is_refused():
    with pytest.raises(torch.onnx.OnnxExporterError, match=r"sampling_ratio=0.*custom_nodes=True"):
        exported(
            lambda *both: driveops.roi_align(*both, 2, mode="max"), torch.ones(1, 1, 4, 4), torch.zeros(1, 5)
        )
