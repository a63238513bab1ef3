import pytest
import torch
from harness import assert_identical, assert_matches_reference, evaluate
from torch.nn import functional as F

import driveops
from driveops_testing.operators.depth_weighted_attention import OP, sample_inputs, with_shared_depth

pytestmark = pytest.mark.usefixtures("variant")

SHARED = OP.variant("shared", sample_inputs_func=lambda **sizes: with_shared_depth(sample_inputs(**sizes)))
both_forms = pytest.mark.parametrize("op", [OP, SHARED], ids=lambda op: op.full_name)


def along_one_ray(depths, z):
    """One pixel of value 1, and a query of one point for each z."""
    locations = F.pad(torch.tensor(z)[:, None], (2, 0), value=0.5)
    return {
        "value": torch.ones(1, 1, 1, 1),
        "depth": torch.tensor(depths).view(1, 1, 1, -1),
        "spatial_shapes": torch.tensor([[1, 1]]),
        "level_start_index": torch.tensor([0]),
        "sampling_locations": locations.view(1, -1, 1, 1, 1, 3),
        "weights": torch.full((1, len(z), 1, 1, 1), 2.0),
    }


@both_forms
def test_equals_grid_sample_of_the_expanded_volume(op):
    def expanded(value, depth, spatial_shapes, level_start_index, sampling_locations, weights):
        volumes, total = (value[..., None] * depth[:, :, :, None]).permute(0, 2, 3, 4, 1).flatten(0, 1), 0
        grids = (2 * sampling_locations - 1).transpose(1, 2).flatten(0, 1)
        for level, (shape, start) in enumerate(zip(spatial_shapes, level_start_index, strict=True)):
            volume = volumes[..., start : start + shape.prod()].unflatten(3, shape.tolist())
            samples = F.grid_sample(volume, grids[:, :, level, None], align_corners=False)[:, :, :, 0]
            by_head = samples.unflatten(0, (len(value), -1))
            total = total + torch.einsum("bmdqp,bqmp->bqmd", by_head, weights[:, :, :, level])
        return total.flatten(2)

    arguments = op.arguments(torch.float64, queries=40)
    torch.testing.assert_close(
        evaluate(op, arguments, op.variables), evaluate(expanded, arguments, op.variables)
    )


def test_depths_of_one_give_deformable_attention():
    arguments = SHARED.arguments(torch.float64)
    arguments["depth"].fill_(1)
    arguments["sampling_locations"][..., 2].clamp_(0.1, 0.9)
    value, _, *tables, locations, weights = arguments.values()
    planar = driveops.deformable_attention(value, *tables, locations[..., :2], weights)
    torch.testing.assert_close(SHARED(**arguments), planar)


def test_half_a_bin_outside_is_the_end_and_has_no_gradient():
    arguments = along_one_ray([4.0, 8], [-0.125, -0.25, 1.125, 1.25])
    results = evaluate(OP, arguments, ["depth", "sampling_locations"], torch.ones_like)
    assert results["output"].flatten().tolist() == [2, 0, 4, 0]
    assert results["sampling_locations"][..., 2].flatten().tolist() == [16, 0, -32, 0]
    assert results["depth"].flatten().tolist() == [0.5, 0.5]


def test_a_bin_without_weight_is_not_read():
    results = evaluate(OP, along_one_ray([3.0, torch.inf], [0.25]), ["value", "weights"], torch.ones_like)
    assert [results[name].item() for name in ("output", "value", "weights")] == [6, 6, 3]


@pytest.mark.parametrize("z", [5.0, torch.nan, -torch.inf])
def test_a_point_outside_adds_nothing_whatever_its_weight(z):
    arguments = along_one_ray([3.0, 4], [z])
    arguments["weights"].fill_(torch.nan)
    assert not any(result.any() for result in evaluate(OP, arguments, OP.variables).values())


@both_forms
@pytest.mark.parametrize("sizes", [{"points": 300, "queries": 2}, {"heads": 150, "queries": 2}], ids=str)
def test_more_samples_than_a_run_holds(op, sizes):
    assert_matches_reference(op, op.arguments(batch=1, **sizes))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32], ids=str)
@pytest.mark.parametrize("sizes", [{}, {"bins": 1}, {"heads": 0}, {"heads": 1}, OP.large_sizes], ids=str)
def test_heads_that_share_their_depth(dtype, sizes):
    arguments = SHARED.with_main_in(dtype, OP.arguments(**sizes))
    depth = torch.randn_like(arguments["depth"].sum(dim=2, keepdim=True), dtype=dtype)
    assert_matches_reference(SHARED, arguments | {"depth": depth})


@pytest.mark.cpu
def test_a_shared_depths_gradient_is_the_same_on_any_number_of_threads():
    arguments, usual, results = (
        SHARED.arguments(**OP.large_sizes | {"queries": 2000}),
        torch.get_num_threads(),
        [],
    )
    try:
        for count in 1, 3:
            torch.set_num_threads(count)
            results.append(evaluate(SHARED, arguments, ["depth"], torch.ones_like)["depth"])
    finally:
        torch.set_num_threads(usual)
    assert_identical(*results)


@pytest.mark.cuda
@pytest.mark.parametrize("shape", [(99, 3), (-2, -3), (2**32, 2**32)])
def test_a_map_outside_value_gives_nan_on_cuda(shape):
    arguments = OP.arguments(torch.float64)
    arguments["spatial_shapes"][1] = 0
    expected = evaluate(OP.reference, arguments, OP.variables)
    expected["output"].fill_(torch.nan)
    expected["sampling_locations"][:, :, :, 1] = expected["weights"][:, :, :, 1] = torch.nan
    arguments["spatial_shapes"][1] = torch.tensor(shape)
    torch.testing.assert_close(evaluate(OP, arguments, OP.variables), expected, equal_nan=True)


@pytest.mark.cpu
def test_a_map_outside_value_is_refused():
    arguments = OP.arguments()
    arguments["spatial_shapes"][1, 0] = 99
    with pytest.raises(ValueError, match=rf"^{OP.name}: .* 71 rows of value, got .* for level 1$"):
        OP(**arguments)


@pytest.mark.cpu
def test_more_bins_than_float32_counts_are_refused():
    with pytest.raises(ValueError, match="depth must be of at most 16777216 bins"):
        OP(**OP.arguments() | {"depth": torch.zeros(()).expand(2, 71, 1, 2**24 + 1)})
