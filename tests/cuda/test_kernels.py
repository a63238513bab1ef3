"""What is particular to the CUDA kernels: NaN for bad content, a fixed order on request, their widths."""

import math

import pytest
import torch
from harness import LAYOUTS, assert_identical, assert_matches_reference, evaluate, upstream_like
from ops import operators_where, operators_with_atomics

import driveops
from driveops_testing.arguments import map_tensors
from driveops_testing.operators import (
    bev_pool,
    bev_pool_weighted,
    border_align,
    deformable_aggregation,
    deformable_attention,
    geometric_kernel_attention,
    grid_sample_3d,
    lift_splat,
    roi_align,
    roi_align_rotated,
)

pytestmark = pytest.mark.cuda

BEV, AGGREGATION, GRID, ROI = (
    module.OP for module in (bev_pool, deformable_aggregation, grid_sample_3d, roi_align_rotated)
)
both_layouts = pytest.mark.parametrize("layout", ["contiguous", "channels_last"])


@pytest.mark.usefixtures("variant")
@pytest.mark.parametrize("sampling_ratio", [0, 2])
@pytest.mark.parametrize("spatial_scale", [1.0, 4.0])
def test_a_bad_roi_gives_nan_and_touches_nothing_else(sampling_ratio, spatial_scale):
    faults = [(column, value) for column in range(6) for value in (math.nan, math.inf, -math.inf)]
    faults += [(0, image) for image in (-1, -0.5, 2, 1e30)] + [(3, 1e308)] * (spatial_scale > 1)
    arguments = ROI.arguments(torch.float64, rois=2 * len(faults))
    arguments |= {"sampling_ratio": sampling_ratio, "spatial_scale": spatial_scale}
    for row, (column, value) in enumerate(faults):
        arguments["rois"][2 * row, column] = value
    actual = evaluate(ROI, arguments, ["input"], torch.detach)
    expected = evaluate(ROI.reference, arguments | {"rois": arguments["rois"][1::2]}, ["input"], torch.detach)
    assert actual["output"][::2].isnan().all()
    torch.testing.assert_close(actual | {"output": actual["output"][1::2]}, expected)


def test_every_roi_is_bad_without_images():
    crops = driveops.roi_align_rotated(torch.zeros(0, 3, 4, 5), torch.zeros(2, 6), 2)
    assert_identical(crops, torch.full((2, 3, 2, 2), torch.nan))


@pytest.mark.usefixtures("variant")
@pytest.mark.parametrize(
    ("shape", "start"),
    [
        ((99, 3), 5),
        ((2, 3), -1),
        ((-2, -3), 0),
        ((0, 0), 10**6),
        ((2**32, 2**32), 0),
        ((1, 1), 2**63 - 1),
        ((2**24 + 1, 0), 0),
    ],
)
def test_a_bad_map_gives_nan_where_it_is_sampled(shape, start):
    good = AGGREGATION.arguments(torch.float64, points=1)
    good["spatial_shapes"][1, 0] = 0  # a map of no pixels adds nothing
    bad = map_tensors(good, torch.clone)
    bad["spatial_shapes"][1, 0] = torch.tensor(shape)
    bad["level_start_index"][1, 0] = start
    locations = good["sampling_locations"][:, :, 0, 1]
    affected = ((locations > 0) & (locations < 1)).all(dim=-1)
    assert 0 < affected.sum() < affected.numel()

    expected = evaluate(AGGREGATION.reference, good, AGGREGATION.variables)
    expected["output"][affected] = torch.nan
    expected["sampling_locations"][:, :, 0, 1][affected] = torch.nan
    expected["weights"][:, :, 0, 1, 0][affected] = torch.nan
    torch.testing.assert_close(evaluate(AGGREGATION, bad, AGGREGATION.variables), expected, equal_nan=True)


@pytest.mark.usefixtures("variant")
@pytest.mark.parametrize("op", [roi_align.OP, roi_align.MAXIMUM], ids=lambda op: op.full_name)
def test_a_bad_upright_roi_gives_nan_and_touches_nothing_else(op):
    arguments = op.arguments(torch.float64, rois=8)
    for row, (column, value) in enumerate([(0, 2), (0, -1), (1, math.nan), (4, math.inf)]):
        arguments["rois"][2 * row, column] = value
    actual = evaluate(op, arguments, ["input"], torch.detach)
    expected = evaluate(op.reference, arguments | {"rois": arguments["rois"][1::2]}, ["input"], torch.detach)
    assert actual["output"][::2].isnan().all()
    torch.testing.assert_close(actual | {"output": actual["output"][1::2]}, expected)


@pytest.mark.usefixtures("variant")
@pytest.mark.parametrize(
    "module", [deformable_attention, geometric_kernel_attention], ids=["deformable", "geometric"]
)
@pytest.mark.parametrize("shape", [(99, 3), (-2, -3), (2**32, 2**32)])
def test_a_bad_level_of_attention_gives_nan(module, shape):
    op, arguments = module.OP, module.OP.arguments(torch.float64)
    arguments["spatial_shapes"][1] = 0
    expected = evaluate(op.reference, arguments, op.variables)
    expected["output"].fill_(torch.nan)
    for name in op.variables[1:]:
        expected[name][:, :, :, 1] = torch.nan
    arguments["spatial_shapes"][1] = torch.tensor(shape)
    torch.testing.assert_close(evaluate(op, arguments, op.variables), expected, equal_nan=True)


@pytest.mark.usefixtures("variant")
@pytest.mark.parametrize(("name", "rows"), [("feat_index", 23), ("depth_index", 23), ("feat_index", 0)])
def test_a_point_with_a_bad_index_makes_its_cell_nan(name, rows):
    op, arguments = bev_pool_weighted.OP, bev_pool_weighted.OP.arguments(torch.float64, rows=rows)
    arguments["cell_index"][5] = -1
    expected = evaluate(op.reference, arguments, op.variables)
    expected["output"][0, :, 0, 0, 3] = torch.nan
    arguments["cell_index"][5], arguments[name][5] = 3, 2**32
    torch.testing.assert_close(evaluate(op, arguments, op.variables), expected, equal_nan=True)


@pytest.mark.usefixtures("variant")
@pytest.mark.parametrize(
    ("name", "value"), [("intrinsics", 0), ("image_augmentation", 0), ("camera_to_ego", math.inf)]
)
def test_a_bad_camera_shows(name, value):
    op, arguments = lift_splat.OP, lift_splat.OP.arguments(torch.float64)
    arguments["depth"][1, 2] = 0
    expected = op.reference(**arguments)
    expected[1, :, 0, 0, 0] = torch.nan
    arguments[name][1, 2, 0] = value
    torch.testing.assert_close(op(**arguments), expected, equal_nan=True)
    feats, depth = arguments.pop("feats"), arguments.pop("depth")
    plan = driveops.frustum_cells(**arguments, featmap_size=(4, 7))
    assert (plan[1, 2] == 1 - 2**31).all()
    planned = driveops.frustum_pool(feats, depth, plan, arguments["grid_size"])
    torch.testing.assert_close(planned, expected, equal_nan=True)


@pytest.mark.usefixtures("variant")
@pytest.mark.parametrize(
    ("module", "sizes"),
    [(deformable_attention, {"queries": 550, "channels": 1}), (border_align, {"boxes": 800, "pool_size": 1})],
    ids=["attention", "border_align"],
)
def test_a_gradient_that_the_emulator_adds_in_parts(module, sizes):
    assert_matches_reference(module.OP, module.OP.arguments(torch.float64, **sizes))


def crowded(op, **sizes):
    """Sizes at which each row of a sum has many terms."""
    small_target = {
        "height": 6,
        "width": 5,
        "channels": 8,
        "rois": 40,
        "anchors": 100,
        "out_width": 8,
    } | sizes
    return op.arguments(
        **op.large_sizes | {axis: small_target[axis] for axis in small_target.keys() & op.sizes}
    )


def repeats_exactly(op, arguments):
    def rough(output):
        return upstream_like(output) * 1.0003

    first, *others = (evaluate(op, arguments, op.variables, rough) for _ in range(3))
    return all(torch.equal(first[name], other[name]) for other in others for name in first)


@operators_with_atomics
@pytest.mark.usefixtures("shuffled_threads", "deterministic")
@pytest.mark.parametrize("channels", [3, 8])
def test_deterministic_mode_repeats_bit_for_bit(op, channels):
    for options in op.options[0], op.options[-1]:
        assert repeats_exactly(op, crowded(op, channels=channels) | options)


@operators_with_atomics
@pytest.mark.emulator
@pytest.mark.usefixtures("shuffled_threads")
def test_the_default_mode_does_not(op):
    """So the test above can fail, and the flag does reach the kernels. A GPU promises no such difference."""
    assert not repeats_exactly(op, crowded(op) | op.options[-1])


@operators_where(lambda op: not op.atomics)
@pytest.mark.usefixtures("shuffled_threads")
def test_the_other_operators_always_repeat(op):
    assert repeats_exactly(op, op.arguments(**op.large_sizes) | op.options[-1])


@pytest.mark.usefixtures("variant")
@pytest.mark.parametrize("channels", [3, 8])
def test_cells_around_each_length_of_a_piece(channels):
    counts = torch.tensor([1, 63, 64, 0, 65, 127, 128, 3, 129, 64, 64, 1000])
    coords = torch.zeros(int(counts.sum()), 4, dtype=torch.int64)
    coords[:, 1] = torch.arange(len(counts)).repeat_interleave(counts)[torch.randperm(len(coords))]
    feats = torch.randint(-9, 10, (len(coords), channels)).float()
    arguments = {"feats": feats, "coords": coords, "grid_size": (1, 1, 1, len(counts))}
    assert_identical(BEV(**arguments), BEV.reference(**arguments))


@pytest.mark.usefixtures("deterministic")
@pytest.mark.parametrize("cells", [255, 256, 257, 65536])
def test_dropped_rows_sort_after_the_last_cell(cells):
    coords = torch.zeros(9, 4, dtype=torch.int64)
    coords[:, 1] = torch.tensor([cells - 1, -1, 0] * 3)
    assert_matches_reference(
        BEV, {"feats": torch.randn(9, 1), "coords": coords, "grid_size": (1, 1, 1, cells)}
    )


@pytest.mark.parametrize("rows", [300_000, 1_100_000])
def test_enough_rows_for_several_to_a_thread(rows):
    assert_matches_reference(BEV, BEV.arguments(rows=rows, channels=2, height=60, width=70))


def test_a_large_grid_with_few_rows_is_sorted_unasked():
    assert_matches_reference(
        BEV, BEV.arguments(rows=50, channels=80, batch=1, depth=1, height=230, width=230)
    )


@pytest.mark.usefixtures("variant")
@pytest.mark.parametrize("channels", [1024, 1025, 4100])
def test_more_channels_than_a_block_covers(channels):
    assert_matches_reference(BEV, BEV.arguments(rows=20, channels=channels, depth=1, height=2, width=3))


@pytest.mark.usefixtures("variant")
@pytest.mark.parametrize(
    "sizes", [{"points": 100}, {"groups": 37, "channels": 4}, {"groups": 1, "channels": 300}], ids=str
)
def test_more_samples_groups_or_channels_than_one_round_takes(sizes):
    assert_matches_reference(AGGREGATION, AGGREGATION.arguments(anchors=2, **sizes))


@pytest.mark.parametrize(("dtype", "points"), [(torch.float32, 400_001), (torch.float64, 140_001)], ids=str)
def test_enough_points_for_several_to_a_thread(dtype, points):
    arguments = GRID.arguments(dtype, batch=1, channels=9, out_depth=1, out_height=1, out_width=points)
    arguments["grid"] = ((arguments["grid"] * 64).round() + 0.5) / 64  # exact in float32, and off the borders
    arguments["align_corners"] = False
    actual, expected = (
        evaluate(function, arguments, ["grid"]) for function in (GRID, torch.nn.functional.grid_sample)
    )
    torch.testing.assert_close(actual, expected, rtol=1e-4, atol=1e-4)


@both_layouts
@pytest.mark.usefixtures("variant")
@pytest.mark.parametrize("sampling_ratio", [0, 4, 5, 9])
@pytest.mark.parametrize(
    "sizes", [{"channels": 68}, {"bins_y": 17, "bins_x": 16, "rois": 3}, {"rois": 150}], ids=str
)
def test_rois_around_each_table_and_tile(layout, sampling_ratio, sizes):
    arguments = ROI.arguments(**sizes) | {"sampling_ratio": sampling_ratio}
    assert_matches_reference(ROI, map_tensors(arguments, LAYOUTS[layout]))


def test_more_rows_than_32_bits_number_is_refused():
    rows = 2**31
    feats, coords = torch.zeros(1, 1).expand(rows, 1), torch.zeros(1, 4).int().expand(rows, 4)
    with pytest.raises(
        ValueError, match=rf"^bev_pool: a sum on CUDA must be of under 2\^31 rows .* got {rows} into 1$"
    ):
        driveops.bev_pool(feats, coords, (1, 1, 1, 1))
