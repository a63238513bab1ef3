"""The kernels' widths, and their arithmetic at its edges."""

import pytest
import torch
from backends import observed_launches
from harness import FLOATS, assert_identical, assert_matches_reference, evaluate
from specs.sparse_conv import SPEC

from driveops import sparse_conv, sparse_max_pool

pytestmark = pytest.mark.usefixtures("variant")


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize(
    ("channels", "outputs"), [(4, 16), (16, 17), (33, 32), (64, 64), (72, 113), (136, 48)]
)
def test_each_width_of_both_sides(dtype, channels, outputs):
    """With enough rows that the emulated GPU takes its widest tiles."""
    sizes = {"inputs": 390, "outputs": 400, "taps": 1 + (channels < 64)}
    assert_matches_reference(SPEC, SPEC.arguments(dtype, **sizes, channels=channels, output_channels=outputs))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_a_row_that_a_tap_does_not_read_stays_out_of_its_weights_gradient(dtype):
    arguments = {
        "features": torch.tensor([[1.0], [torch.inf]], dtype=dtype),
        "weight": torch.ones(1, 2, 1, dtype=dtype),
        "rules": torch.tensor([[0, -1], [-1, 1]]),
    }
    upstream = torch.tensor([[2.0], [torch.inf]], dtype=dtype)
    results = evaluate(sparse_conv, arguments, ["weight"], lambda _: upstream)
    assert results["weight"].flatten().tolist() == [2, torch.inf]


def test_half_sums_do_not_stall():
    features, bias = torch.ones(600, 1, dtype=torch.bfloat16), torch.zeros(1, dtype=torch.bfloat16)
    arguments = {"features": features, "weight": features[:1, None], "bias": bias}
    results = evaluate(
        sparse_conv, arguments | {"rules": torch.arange(600)[None]}, ["weight", "bias"], torch.ones_like
    )
    assert results["weight"].item() == results["bias"].item() == 600
    assert sparse_conv(features, torch.arange(600)[:, None], features[None]).item() == 600


def test_a_sample_does_not_depend_on_the_rest_of_its_batch():
    arguments = SPEC.arguments(inputs=900, outputs=1100, channels=20, output_channels=40)
    part = arguments | {"rules": arguments["rules"][:, 701:760]}
    assert_identical(SPEC(**part), SPEC(**arguments)[701:760])


@pytest.mark.emulator
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16], ids=str)
def test_a_layer_takes_two_launches(dtype):
    arguments = SPEC.arguments(dtype, channels=16, output_channels=16)
    with observed_launches() as launches:
        SPEC(**arguments | {"rules": arguments["rules"].int()})
    assert len(launches) == 2


def test_mismatched_sizes_are_named():
    features, rules = torch.ones(4, 3), torch.zeros(2, 1).int()
    with pytest.raises(ValueError, match=r"weight must be \[O, K, C=3\], got \[5, 2, 4\]"):
        sparse_conv(features, rules, torch.ones(5, 2, 4))
    with pytest.raises(ValueError, match=r"rules must be \[K=27, M\], got \[2, 1\]"):
        sparse_conv(features, rules, torch.ones(5, 27, 3))
    with pytest.raises(ValueError, match=r"bias must be \[O=5\], got \[3\]"):
        sparse_conv(features, rules, torch.ones(5, 2, 3), torch.ones(3))


def test_a_maximum_and_where_its_gradient_goes():
    features = torch.tensor([[-torch.inf, 2, 1], [-torch.inf, 2, torch.nan], [9, 9, 9]])
    arguments = {"features": features, "rules": torch.tensor([[-1, -1], [1, -1], [0, -1]])}
    results = evaluate(sparse_max_pool, arguments, ["features"], torch.ones_like)
    assert_identical(results["output"], torch.tensor([[-torch.inf, 2, torch.nan], [0, 0, 0]]))
    assert results["features"].tolist() == [[0, 0, 0], [1, 1, 1], [0, 0, 0]]
