"""What the shared suite does not show of `splat_gaussians`."""

import pytest
import torch
from harness import assert_identical, assert_matches_reference, assert_rounded_once, evaluate

import driveops
from driveops_testing.arguments import cast
from driveops_testing.bench.memory import scratch_bytes
from driveops_testing.op_db import OPERATORS

pytestmark = pytest.mark.usefixtures("variant")

OP = OPERATORS["splat_gaussians"]


@pytest.mark.parametrize("grid_size", [(70, 3, 2), (2, 67, 1), (1, 2, 150), (21, 18, 35)], ids=str)
def test_windows_of_every_size_reach_exactly_their_voxels(grid_size):
    """With precisions of 0, a channel for each Gaussian is its window's mask."""
    torch.manual_seed(0)
    count, sides = 20, torch.tensor(grid_size)
    low = (torch.rand(2, count, 3) * (sides + 2)).long() - 2
    high = low + ((2 * sides) ** torch.rand(2, count, 3)).long() + 1
    masks = torch.zeros(2, *grid_size, count)
    for sample, gaussian in torch.ones(2, count).nonzero():
        window = map(slice, low[sample, gaussian].clamp(min=0), high[sample, gaussian])
        masks[(sample, *window, gaussian)] = 1
    gaussians = torch.zeros(2, count, 3), torch.zeros(2, count, 3, 3), torch.ones(2, count)
    features, windows = torch.eye(count).expand(2, -1, -1), torch.cat([low, high], dim=-1)
    voxels = driveops.splat_gaussians(features, *gaussians, windows, torch.zeros(*grid_size, 3))
    assert_identical(voxels, masks)


def test_alpha_is_the_normal_density_over_its_peak():
    arguments = OP.arguments(torch.float64, gaussians=1, batch=1)
    precision = arguments["precisions"][0, 0]
    normal = torch.distributions.MultivariateNormal(
        arguments["means"][0, 0], precision_matrix=(precision + precision.T) / 2
    )
    alphas = (
        arguments["opacities"] * (normal.log_prob(arguments["points"]) - normal.log_prob(normal.loc)).exp()
    )
    expected = alphas[..., None] * torch.cat([arguments["features"][0, 0], alphas.new_ones(1)])
    torch.testing.assert_close(OP(**arguments, occupancy=True)[0], expected)


def test_far_tails_keep_their_relative_precision():
    """GaussianFormer-2 divides by sums as small as 1e-9."""
    points = torch.zeros(1, 1, 700, 3)
    points[..., 2] = torch.arange(700) / 64
    gaussian = torch.ones(1, 1, 1), torch.zeros(1, 1, 3), torch.eye(3)[None, None], torch.ones(1, 1)
    alphas = driveops.splat_gaussians(*gaussian, torch.tensor([[[0, 0, 0, 1, 1, 700]]]), points).flatten()
    exponents = points[0, 0, :, 2].double().square() / 2
    assert ((alphas / (-exponents).exp() - 1).abs() <= 4e-7 + 1e-7 * exponents).all()


@pytest.mark.parametrize("channels", [0, 7, 8, 23, 24, 48])
def test_the_occupancy_may_start_a_vector_of_its_own(channels):
    for dtype in torch.float32, torch.float64:
        assert_matches_reference(OP, OP.arguments(dtype, channels=channels) | {"occupancy": True})


@pytest.mark.parametrize("opaque", [1, 2])
def test_the_occupancy_has_its_gradients_where_an_alpha_is_one(opaque):
    arguments = OP.arguments() | {"occupancy": True}
    arguments["means"][:, :opaque] = arguments["points"][4, 3, 2]
    arguments["opacities"][:, :opaque] = 1
    arguments["windows"][:, :opaque] = torch.tensor([3, 2, 1, 6, 5, 4])
    assert OP(**arguments)[:, 4, 3, 2, -1].tolist() == [1, 1]
    assert_matches_reference(OP, arguments)


def test_more_gaussians_in_a_voxel_than_a_block_has_threads():
    arguments = OP.arguments(torch.float64, gaussians=600, batch=1, length=2, width=2, height=2)
    arguments["opacities"] /= 100
    assert_matches_reference(OP, arguments | {"occupancy": True})


def test_windows_may_span_all_integers():
    arguments = OP.arguments()
    limits = torch.iinfo(torch.int64)
    arguments["windows"][0] = torch.tensor([limits.min] * 3 + [limits.max] * 3)
    arguments["windows"][1, :5] = torch.tensor([limits.max] * 3 + [limits.min] * 3)
    arguments["windows"][1, 5:8] += 2**32
    assert_matches_reference(OP, arguments)


@pytest.mark.parametrize("poison", [torch.nan, torch.inf])
def test_padding_may_hold_anything(poison):
    arguments = OP.arguments() | {"occupancy": True}
    arguments["windows"][:, -3:] = 0
    expected = evaluate(OP, arguments, OP.variables)
    for name in OP.variables:
        arguments[name][:, -3:] = poison
        assert not expected[name][:, -3:].any()
    assert_identical(evaluate(OP, arguments, OP.variables), expected)


def test_a_bad_point_spoils_only_its_voxel_and_the_gaussians_on_it():
    arguments = OP.arguments()
    arguments["points"][4, 3, 2] = torch.nan
    actual = evaluate(OP, arguments, OP.variables)
    exact = evaluate(OP.reference, cast(arguments, torch.float64), OP.variables)
    for name, value in actual.items():
        assert 0 < value.isnan().sum() < value.numel()
        assert_rounded_once(value, exact[name], name)


def test_too_many_voxels_or_gaussians_are_refused():
    arguments = OP.arguments()
    with pytest.raises(ValueError, match=r"points must be of at most 2\^30 voxels .* for a batch of 2"):
        OP(**arguments | {"points": torch.zeros(3).expand(1024, 1024, 513, 3)})
    many = {
        name: arguments[name][:, :1].expand(2, 2**29 + 1, *arguments[name].shape[2:])
        for name in (*OP.variables, "windows")
    }
    with pytest.raises(ValueError, match=r"features must be of at most 2\^30 Gaussians"):
        OP(**arguments | many)


@pytest.mark.host_memory
def test_scratch_does_not_follow_the_windows():
    arguments = OP.arguments(gaussians=30, length=20, width=12, height=20) | {"occupancy": True}
    everywhere = arguments | {"windows": arguments["windows"][:, :1].expand(-1, 30, -1)}
    usual, largest = (
        scratch_bytes(lambda each=each: list(evaluate(OP, each, OP.variables, torch.detach).values()))
        for each in (arguments, everywhere)
    )
    assert largest < 1.5 * usual
