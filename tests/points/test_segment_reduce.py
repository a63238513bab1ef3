import itertools
import math
import random

import pytest
import torch
from harness import assert_identical, assert_matches_reference, assert_rounded_once, evaluate, upstream_like

from driveops import grad, segment_reduce
from driveops_testing.arguments import FLOATS
from driveops_testing.operators.segment_reduce import OP

pytestmark = pytest.mark.usefixtures("variant")

MODES = ["max", "mean", "sum", "min"]
TILE = 256  # rows that the kernels reduce by themselves, within a long segment

bad_offsets = pytest.mark.parametrize(
    "offsets",
    [[-1, 5], [0, 601], [0, 2**32], [-(2**63), 2**63 - 1], [0, 5, 4, 9], [0, 600] * 50],
    ids=["negative", "past the end", "past 32 bits", "limits", "unsorted", "overlapping"],
)


def by_slices(features, offsets, mode):
    """torch's `max` and `min` along an axis also give their gradient to the first of equal values."""

    def reduce(rows):
        result = getattr(rows, mode if len(rows) else "sum")(0)
        return result if torch.is_tensor(result) else result.values

    return torch.stack([reduce(features[begin:end]) for begin, end in itertools.pairwise(offsets.tolist())])


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(("dtype", "channels"), [(torch.float64, 3), (torch.float32, 20), (torch.float16, 4)])
def test_segments_that_begin_and_end_around_tiles(mode, dtype, channels):
    chance = random.Random(f"{mode} {dtype}")
    edges = [tile * TILE + step for tile in range(1, 5) for step in (-1, 0, 1)] + [0, 1, 4 * TILE + 9]
    for _ in range(4):
        features = (8 * torch.randn(4 * TILE + 9, channels)).round() / 8
        arguments = {"offsets": torch.tensor(sorted(chance.choices(edges, k=5))), "mode": mode}
        actual = evaluate(segment_reduce, {"features": features.to(dtype)} | arguments, ["features"])
        exact = evaluate(by_slices, {"features": features.double()} | arguments, ["features"])
        for name, value in actual.items():
            assert_rounded_once(value, exact[name], name, dtype)


@pytest.mark.parametrize(("mode", "sign"), [("max", 1), ("min", -1)])
def test_the_first_nan_or_extreme_wins_across_tiles(mode, sign):
    features = torch.zeros(3 * TILE + 5, 4)
    features[[300, 600, 770], 0] = math.nan
    features[:, 1] = -math.inf
    features[[2, 300], 2] = features[[600, 770], 3] = 1
    reduced, argmax = grad.segment_reduce_with_argmax(sign * features, torch.tensor([1, 773]), mode=mode)
    assert_identical(reduced, sign * torch.tensor([[math.nan, -math.inf, 1, 1]]))
    assert argmax.tolist() == [[300, 1, 2, 600]]


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_a_minimum_and_its_gradient_function(dtype):
    arguments = OP.arguments(dtype, channels=20) | {"mode": "min"}
    assert_matches_reference(OP, arguments)
    minima, argmax = grad.segment_reduce_with_argmax(**arguments)
    gradient = grad.segment_reduce_backward(
        upstream_like(minima), arguments["features"].shape, arguments["offsets"], mode="min", argmax=argmax
    )
    assert_identical(gradient, evaluate(OP, arguments, ["features"])["features"])


@pytest.mark.parametrize("mode", ["max", "min"])
@pytest.mark.parametrize("channels", [3, 20])
def test_inference_needs_no_argmax(mode, channels):
    arguments = OP.arguments(rows=900, channels=channels) | {"offsets": torch.tensor([2, 2, 9, 800])}
    expected = OP.reference(**arguments, mode=mode)
    with torch.no_grad():
        assert_identical(OP(**arguments, mode=mode), expected)


@pytest.mark.cpu
@pytest.mark.slow
def test_a_graph_that_was_exported_without_gradients_can_be_trained():
    class Pool(torch.nn.Module):
        forward = staticmethod(lambda features, offsets: segment_reduce(features, offsets))

    arguments = OP.arguments()
    with torch.no_grad():
        program = torch.export.export(Pool(), (), arguments).module()
    assert_matches_reference(OP, arguments, program)


def test_a_few_rows_among_many_empty_segments():
    assert_matches_reference(OP, OP.arguments(rows=9, segments=700) | {"mode": "mean"})


@pytest.mark.cpu
def test_a_long_sum_does_not_drift():
    """Adding the rows one by one in float32 is off by 1%."""
    mean = segment_reduce(torch.full((10**6, 1), 0.1), torch.tensor([0, 10**6]), mode="mean")
    assert mean.item() == pytest.approx(0.1, rel=1e-4)


@bad_offsets
@pytest.mark.cpu
def test_bad_offsets_raise_on_the_cpu(offsets):
    offsets = torch.tensor(offsets)
    message = r"offsets must be sorted, and from 0 to 600, got -?\d+ at position \d$"
    with pytest.raises(ValueError, match=f"^segment_reduce: {message}"):
        segment_reduce(torch.ones(600, 4), offsets)
    with pytest.raises(ValueError, match=f"^segment_reduce_backward: {message}"):
        grad.segment_reduce_backward(torch.ones(len(offsets) - 1, 4), (600, 4), offsets, mode="sum")


@bad_offsets
@pytest.mark.parametrize("mode", ["max", "mean"])
@pytest.mark.cuda
def test_bad_offsets_give_nan_on_cuda(offsets, mode):
    arguments = {"features": torch.ones(600, 4), "offsets": torch.tensor(offsets), "mode": mode}
    assert all(each.isnan().all() for each in evaluate(segment_reduce, arguments, ["features"]).values())


def test_the_gradient_checks_the_argmax_and_survives_any_content_of_it():
    upstream, offsets = torch.ones(1, 2), torch.tensor([0, 3])
    argmax = torch.tensor([[-7, 2**31 - 1]], dtype=torch.int32)
    assert not grad.segment_reduce_backward(upstream, (3, 2), offsets, argmax=argmax).any()
    for wrong in None, argmax[:, :1], argmax.long():
        with pytest.raises(ValueError, match=r"^segment_reduce_backward: argmax must be"):
            grad.segment_reduce_backward(upstream, (3, 2), offsets, mode="min", argmax=wrong)
