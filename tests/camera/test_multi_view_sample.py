import pytest
import torch
from harness import evaluate
from torch.nn import functional as F

from driveops import multi_view_sample, reference
from driveops_testing.operators.multi_view_sample import OP

pytestmark = pytest.mark.usefixtures("variant")


def test_views_round_half_away_from_zero():
    views = torch.tensor([1.0, 2, 3]).view(1, 3, 1, 1, 1)
    z = torch.tensor([-0.25, -0.24, 0.24, 0.25, 0.75, 1.24, 1.25, torch.nan])
    samples = multi_view_sample([views], F.pad(z.view(1, 1, -1, 1), (2, 0)), torch.ones(1, 1, 8, 1))
    assert samples.flatten().tolist() == [0, 1, 1, 2, 3, 3, 0, 0]


def test_equals_grid_sample_in_whole_views():
    def by_torch(feature_map_0, feature_map_1, sampling_locations, weights):
        grid = sampling_locations[:, :, :, None] * 2 - 1
        levels = [
            F.grid_sample(level.movedim(-1, 1), grid, align_corners=True)
            for level in (feature_map_0, feature_map_1)
        ]
        return (torch.cat(levels, dim=-1) * weights[:, None]).sum(dim=-1).transpose(1, 2)

    arguments = OP.arguments(torch.float64)
    arguments["sampling_locations"][..., 2].mul_(2).round_().div_(2)
    actual, expected = (evaluate(function, arguments, OP.variables) for function in (OP, by_torch))
    expected["sampling_locations"][..., 2] = 0  # torch has a gradient from one view to the next
    torch.testing.assert_close(actual, expected)


@pytest.mark.parametrize("count", [1, 8])
def test_the_fewest_and_the_most_levels(count):
    maps = [
        torch.randn(2, 3, 9 - level, 4, 5, dtype=torch.float64, requires_grad=True) for level in range(count)
    ]
    sampling = torch.rand(2, 6, 4, 3, dtype=torch.float64), torch.randn(2, 6, 4, count, dtype=torch.float64)
    results = [
        function(tuple(maps), *sampling) for function in (multi_view_sample, reference.multi_view_sample)
    ]
    torch.testing.assert_close(*((each, *torch.autograd.grad(each.square().sum(), maps)) for each in results))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda first, second: [], "feature_maps must be a list of 1 to 8 tensors, got 0"),
        (lambda first, second: [first] * 9, "feature_maps must be a list of 1 to 8 tensors, got 9"),
        (lambda first, second: first, "feature_maps must be a list of 1 to 8 tensors, got Tensor"),
        (lambda first, second: [first], r"weights must be \[B=2, Q=11, P=4, L=1\]"),
        (lambda first, second: [first, second.double()], "feature_map_1 must be float32 like feature_map_0"),
        (lambda first, second: [first, second[:, 1:]], r"feature_map_1 must be \[B=2, V=3, H, W, C=5\]"),
        (lambda first, second: [first, second[..., 1:]], r"feature_map_1 must be \[B=2, V=3, H, W, C=5\]"),
    ],
)
def test_errors(change, message):
    first, second, *sampling = OP.arguments().values()
    with pytest.raises(ValueError, match=f"^multi_view_sample: {message}"):
        multi_view_sample(change(first, second), *sampling)
