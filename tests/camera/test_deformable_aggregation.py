import pytest
import torch
from harness import assert_identical, assert_matches_reference, evaluate
from torch.nn import functional as F

from driveops import deformable_aggregation, pack_feature_maps
from driveops_testing.operators.deformable_aggregation import OP


@pytest.mark.parametrize(
    ("location", "value", "gradient"),
    [
        ((0.5, 0.25), 2, (3, 6)),
        ((0.25, 0.5), 2.75, (3, 6)),
        ((1e-6, 0.25), 0.500003, (3, 3.00002)),
        ((0, 0.25), 0, (0, 0)),
        ((1, 0.25), 0, (0, 0)),
        ((0.5, 0), 0, (0, 0)),
        ((0.5, 1), 0, (0, 0)),
        ((-0.05, 0.25), 0, (0, 0)),
    ],
)
def test_hand_worked_values(location, value, gradient):
    packed = pack_feature_maps([torch.arange(1.0, 7.0).view(1, 1, 1, 2, 3)])
    at = torch.tensor(location, dtype=torch.float32).view(1, 1, 1, 1, 2).requires_grad_()
    output = deformable_aggregation(*packed, at, torch.ones(1, 1, 1, 1, 1, 1))
    output.backward()
    assert output.item() == pytest.approx(value, abs=1e-6)
    assert at.grad.flatten().tolist() == pytest.approx(gradient, abs=1e-5)


def test_packed_maps_equal_grid_sample_of_each():
    maps = [torch.randn(2, 3, 6, *size, dtype=torch.float64, requires_grad=True) for size in ((5, 8), (3, 4))]
    locations = torch.rand(2, 7, 4, 3, 2, dtype=torch.float64)
    weights = torch.randn(2, 7, 4, 3, 2, 2, dtype=torch.float64)
    expected = 0
    for index, level in enumerate(maps):
        for camera in range(3):
            samples = F.grid_sample(level[:, camera], locations[:, :, :, camera] * 2 - 1, align_corners=False)
            weight = weights[:, :, :, camera, index].repeat_interleave(3, dim=-1)
            expected = expected + torch.einsum("bcap,bapc->bac", samples, weight)
    actual = deformable_aggregation(*pack_feature_maps(maps), locations, weights)
    torch.testing.assert_close(actual, expected)
    torch.testing.assert_close(*(torch.autograd.grad(out.square().sum(), maps) for out in (actual, expected)))


@pytest.mark.cpu
def test_packing_compiles_for_any_size():
    compiled = torch.compile(pack_feature_maps, fullgraph=True, dynamic=True, backend="aot_eager")
    for height in 7, 9:
        maps = [torch.randn(2, 3, 4, height, 11), torch.randn(2, 3, 4, 5, 6)]
        assert_identical(compiled(maps), pack_feature_maps(maps))


@pytest.mark.parametrize("shapes", [[], [(1, 2, 3, 4)], [(1, 2, 3, 4, 5), (1, 2, 4, 4, 5)]])
def test_packing_refuses_unlike_maps(shapes):
    with pytest.raises(ValueError, match=r"^pack_feature_maps: feature_maps must be .* got \["):
        pack_feature_maps([torch.zeros(shape) for shape in shapes])


@pytest.mark.usefixtures("deterministic")
def test_weights_of_locations_out_of_view_are_not_read():
    arguments = OP.arguments()
    locations = arguments["sampling_locations"]
    hidden = ((locations <= 0) | (locations >= 1)).any(dim=-1)
    spoiled = arguments | {"weights": arguments["weights"].masked_fill(hidden[..., None, None], torch.nan)}
    assert_identical(evaluate(OP, spoiled, OP.variables), evaluate(OP, arguments, OP.variables))


@pytest.mark.usefixtures("variant")
@pytest.mark.parametrize("group_size", [3, 16, 32])
@pytest.mark.parametrize("location", [(0.05, 0.4), (0.4, 0.95), (0.95, 0.05)])
def test_an_infinite_weight_on_the_border_gives_infinity(location, group_size):
    packed = pack_feature_maps([torch.ones(1, 1, 2 * group_size, 2, 3)])
    weights = torch.tensor([torch.inf, -torch.inf]).view(1, 1, 1, 1, 1, 2)
    output = deformable_aggregation(*packed, torch.tensor(location).view(1, 1, 1, 1, 2), weights)
    assert output.flatten().tolist() == [torch.inf] * group_size + [-torch.inf] * group_size


@pytest.mark.usefixtures("variant")
def test_maps_may_share_rows():
    arguments = OP.arguments(torch.float64, **OP.large_sizes)
    assert_matches_reference(OP, arguments | {"level_start_index": arguments["level_start_index"] // 7})


@pytest.mark.usefixtures("deterministic")
def test_a_batch_equals_its_samples():
    arguments = OP.arguments()
    whole = evaluate(OP, arguments, OP.variables, torch.detach)
    for sample in slice(0, 1), slice(1, 2):
        part = arguments | {name: arguments[name][sample] for name in OP.variables}
        expected = {name: value[sample] for name, value in whole.items()}
        assert_identical(evaluate(OP, part, OP.variables, torch.detach), expected)


@pytest.mark.parametrize(
    ("shape", "start"),
    [((2, 3), 5), ((2, 3), -1), ((-2, -3), 0), ((0, 0), 11), ((2**32, 2**32), 0), ((1, 1), 2**63 - 1)],
)
@pytest.mark.cpu
def test_a_map_outside_features_is_an_error(shape, start):
    tables = torch.tensor([[[1, 1], shape]]), torch.tensor([[0, start]])
    inputs = torch.zeros(1, 10, 2), *tables, torch.zeros(1, 1, 1, 1, 2), torch.zeros(1, 1, 1, 1, 2, 1)
    message = f"must be maps within the 10 rows of features, got .* from row {start} for camera 0, level 1"
    with pytest.raises(ValueError, match=f"^deformable_aggregation: spatial_shapes and .* {message}"):
        deformable_aggregation(*inputs)
    with pytest.raises(Exception, match=message):
        torch.ops.driveops._deformable_aggregation_backward(torch.zeros(1, 1, 2), *inputs, *[True] * 4)


@pytest.mark.parametrize(
    ("name", "axes", "expected"),
    [
        ("spatial_shapes", [2], "K, L, 2"),
        ("level_start_index", [0, 1], "K=3, L=2"),
        ("sampling_locations", [0, 3, 4], "B=2, A, P, K=3, 2"),
        ("weights", [0, 1, 2, 3, 4], "B=2, A=7, P=5, K=3, L=2, G"),
    ],
)
def test_sizes_that_must_agree(name, axes, expected):
    arguments = OP.arguments()
    for axis in axes:
        with pytest.raises(ValueError, match=rf"^deformable_aggregation: {name} must be \[{expected}\], got"):
            deformable_aggregation(**arguments | {name: arguments[name].narrow(axis, 0, 1)})


@pytest.mark.cpu
def test_a_side_that_float32_cannot_number_is_an_error():
    tables = torch.tensor([[[1, 2**24 + 1]]]), torch.tensor([[0]])
    sampling = torch.zeros(1, 1, 1, 1, 2), torch.zeros(1, 1, 1, 1, 1, 1)
    with pytest.raises(
        ValueError, match=r"spatial_shapes must be at most 16777216 pixels a side, got \[1, 16777217\]"
    ):
        deformable_aggregation(torch.zeros(()).expand(1, 2**25, 1), *tables, *sampling)


@pytest.mark.parametrize("groups", [0, 5])
def test_groups_must_divide_the_channels(groups):
    with pytest.raises(ValueError, match=f"weights must be .* divides C=12, got G={groups}"):
        deformable_aggregation(**OP.arguments() | {"weights": torch.zeros(2, 7, 5, 3, 2, groups)})


@pytest.mark.cpu
@pytest.mark.usefixtures("two_threads")
@pytest.mark.parametrize(("dtype", "channels"), [(torch.float32, 32), (torch.bfloat16, 67)])
def test_a_streamed_gradient_of_many_anchors(dtype, channels):
    """The anchors are sorted in two windows, and most rows of the 16 MiB get no term."""
    sizes = {"batch": 1, "anchors": 4200, "points": 2, "cameras": 2, "levels": 1, "groups": 2}
    arguments = OP.arguments(dtype, **sizes, channels=channels, height=128, width=256)
    assert_matches_reference(OP, arguments)
    expected = evaluate(OP, arguments, OP.variables)
    torch.set_num_threads(5)
    assert_identical(evaluate(OP, arguments, OP.variables), expected)


@pytest.mark.usefixtures("variant")
@pytest.mark.parametrize(("groups", "channels"), [(19, 1), (3, 16), (2, 64)])
def test_sizes_of_groups(groups, channels):
    assert_matches_reference(OP, OP.arguments(groups=groups, channels=channels))


def test_no_location_in_view():
    arguments = OP.arguments()
    assert_matches_reference(OP, arguments | {"sampling_locations": arguments["sampling_locations"] + 9})
