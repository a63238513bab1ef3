import pytest
import torch
from harness import assert_identical, assert_matches_reference, evaluate

import driveops
from driveops_testing.operators import deformable_attention, geometric_kernel_attention

pytestmark = pytest.mark.usefixtures("variant")

DEFORMABLE, GEOMETRIC = deformable_attention.OP, geometric_kernel_attention.OP
both_kinds = pytest.mark.parametrize("op", [DEFORMABLE, GEOMETRIC], ids=lambda op: op.full_name)


def on_one_map(pixels, locations):
    """A query of one point for each location."""
    pixels, locations = torch.tensor(pixels), torch.tensor(locations)
    return {
        "value": pixels.view(1, -1, 1, 1),
        "spatial_shapes": torch.tensor([pixels.shape]),
        "level_start_index": torch.tensor([0]),
        "sampling_locations": locations.view(1, -1, 1, 1, 1, 2),
        "weights": torch.full((1, len(locations), 1, 1, 1), 2.0),
    }


def test_values_and_gradients_by_hand():
    """The point is at pixel x = 1.25, y = 0.5."""
    arguments = on_one_map([[1.0, 2, 4, 8], [3, 6, 12, 24]], [[0.4375, 0.5]])
    results = evaluate(DEFORMABLE, arguments, DEFORMABLE.variables, torch.ones_like)
    assert {name: value.flatten().tolist() for name, value in results.items()} == {
        "output": [10],
        "value": [0, 0.75, 0.25, 0, 0, 0.75, 0.25, 0],
        "sampling_locations": [2 * 4 * 4, 2 * 2 * 5],
        "weights": [5],
    }


def test_half_a_pixel_outside_is_the_end_and_has_no_gradient():
    arguments = on_one_map([[4.0, 8]], [[-0.125, 0.5], [-0.25, 0.5], [1.125, 0.5], [1.25, 0.5]])
    results = evaluate(DEFORMABLE, arguments, ["sampling_locations"], torch.ones_like)
    assert results["output"].flatten().tolist() == [2, 0, 4, 0]
    assert results["sampling_locations"][..., 0].flatten().tolist() == [16, 0, -32, 0]


def test_a_neighbour_without_weight_is_not_read():
    arguments = on_one_map([[3.0, torch.inf], [torch.nan, torch.inf]], [[0.25, 0.25]])
    results = evaluate(DEFORMABLE, arguments, ["weights"], torch.ones_like)
    assert (results["output"].item(), results["weights"].item()) == (6, 3)


def test_a_point_outside_adds_nothing_whatever_its_weight():
    arguments = on_one_map([[3.0]], [[5.0, 0.5]])
    arguments["weights"].fill_(torch.nan)
    assert not any(result.any() for result in evaluate(DEFORMABLE, arguments, DEFORMABLE.variables).values())


def test_pixels_off_the_map_read_its_edge():
    arguments = on_one_map([[1.0, 2, 3], [4, 5, 6]], [[1, 0], [-1, 1], [2**63 - 1, -(2**63)], [2**32, 2**32]])
    assert GEOMETRIC(**arguments).flatten().tolist() == [4, 8, 6, 12]


@both_kinds
@pytest.mark.parametrize("sizes", [{"points": 300, "queries": 2}, {"heads": 150, "queries": 2}], ids=str)
def test_more_samples_than_a_block_holds(op, sizes):
    assert_matches_reference(op, op.arguments(batch=1, **sizes))


@pytest.mark.parametrize("channels", [8, 13, 16, 21, 29, 32, 35, 61, 80])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_heads_that_end_anywhere_in_a_vector(channels, dtype):
    assert_matches_reference(DEFORMABLE, DEFORMABLE.arguments(dtype, batch=1, channels=channels))


def test_an_infinite_channel_gives_an_infinite_gradient():
    """Not NaN, as it would if a lane that two vectors share were multiplied by 0."""
    arguments = on_one_map([[1.0]], [[0.5, 0.5]]) | {"value": torch.full((1, 1, 1, 29), torch.inf)}
    assert evaluate(DEFORMABLE, arguments, ["weights"], torch.ones_like)["weights"].item() == torch.inf


@pytest.mark.cpu
@pytest.mark.usefixtures("two_threads")
@pytest.mark.parametrize("maps_overlap", [False, True])
def test_threads_that_own_bands_of_the_maps(maps_overlap):
    """Queries sweep down the maps, so that each band skips most of them."""
    arguments = DEFORMABLE.arguments(batch=1, queries=700, heads=2, channels=16, height=31, width=9)
    y = arguments["sampling_locations"][..., 1]
    y.mul_(0.05).add_(torch.linspace(-0.1, 1.1, 700).view(-1, 1, 1, 1))
    y[:, ::50, 0] = torch.nan
    y[:, 300, 1] = 0.87
    if maps_overlap:
        arguments["level_start_index"][1] = 100
    assert_matches_reference(DEFORMABLE, arguments)
    results = []
    for threads in 1, 5, 16:
        torch.set_num_threads(threads)
        results.append(evaluate(DEFORMABLE, arguments, ["value"]))
    assert_identical(results[1:], results[:1] * 2)


@both_kinds
@pytest.mark.usefixtures("deterministic")
def test_a_batch_equals_its_samples(op):
    """So no size needs to be a multiple of any step."""
    arguments = op.arguments(batch=33, queries=2)
    alone = [
        op(
            **arguments
            | {name: arguments[name][[index]] for name in ("value", "sampling_locations", "weights")}
        )
        for index in range(33)
    ]
    assert_identical(op(**arguments), torch.cat(alone))


@both_kinds
@pytest.mark.cpu
@pytest.mark.parametrize(("shape", "start"), [((99, 3), 5), ((2, 3), -1), ((-2, -3), 0), ((2**32, 2**32), 0)])
def test_a_map_outside_value_is_refused(op, shape, start):
    arguments = op.arguments()
    arguments["spatial_shapes"][1], arguments["level_start_index"][1] = torch.tensor(shape), start
    with pytest.raises(
        ValueError, match=rf"^{op.name}: .* 71 rows of value, got .* from row {start} for level 1$"
    ):
        op(**arguments)


@pytest.mark.parametrize(
    ("name", "axis", "expected"),
    [
        ("level_start_index", 0, "L=2"),
        ("sampling_locations", 0, "B=2, Q, M=3, L=2, P, 2"),
        ("sampling_locations", 2, "B=2, Q, M=3, L=2, P, 2"),
        ("sampling_locations", 5, "B=2, Q, M=3, L=2, P, 2"),
        ("weights", 1, "B=2, Q=7, M=3, L=2, P=4"),
        ("weights", 4, "B=2, Q=7, M=3, L=2, P=4"),
    ],
)
def test_sizes_must_agree(name, axis, expected):
    arguments = DEFORMABLE.arguments()
    with pytest.raises(ValueError, match=rf"^deformable_attention: {name} must be \[{expected}\], got"):
        DEFORMABLE(**arguments | {name: arguments[name].narrow(axis, 0, 1)})


@pytest.mark.mmcv
def test_equals_mmcv():
    from mmcv.ops.multi_scale_deform_attn import multi_scale_deformable_attn_pytorch

    def theirs(value, spatial_shapes, level_start_index, sampling_locations, weights):
        return multi_scale_deformable_attn_pytorch(value, spatial_shapes, sampling_locations, weights)

    arguments = DEFORMABLE.arguments(torch.float64, **DEFORMABLE.large_sizes)
    rows = arguments["spatial_shapes"].prod(dim=1)
    arguments |= {"value": arguments["value"][:, : rows.sum()], "level_start_index": rows.cumsum(0) - rows}
    torch.testing.assert_close(
        evaluate(driveops.deformable_attention, arguments, DEFORMABLE.variables),
        evaluate(theirs, arguments, DEFORMABLE.variables),
    )
