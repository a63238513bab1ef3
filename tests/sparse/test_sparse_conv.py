"""The kernels' widths, and their arithmetic at its edges."""

import pytest
import torch
from harness import assert_identical, assert_matches_reference, assert_rounded_once, evaluate, stored_in_order

from driveops import sparse_conv, sparse_max_pool
from driveops.cli.precision import matmul_precision
from driveops_testing.arguments import FLOATS, cast
from driveops_testing.operators.sparse_conv import OP

pytestmark = pytest.mark.usefixtures("variant")


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize(
    ("channels", "outputs"),
    [(4, 16), (16, 17), (33, 32), (64, 64), (72, 113), (136, 48), (40, 136), (128, 256)],
)
def test_each_width_of_both_sides(dtype, channels, outputs):
    """With enough rows that the emulated GPU takes its widest tiles."""
    rows = 400 if outputs < 256 else 70
    sizes = {"inputs": rows - 10, "outputs": rows, "taps": 1 + (channels < 64)}
    assert_matches_reference(OP, OP.arguments(dtype, **sizes, channels=channels, output_channels=outputs))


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


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16], ids=str)
@pytest.mark.parametrize("order", [(0, 1, 2), (1, 2, 0), (1, 0, 2)], ids=["OKC", "KCO", "KOC"])
@pytest.mark.parametrize(("channels", "outputs"), [(8, 24), (40, 64), (72, 136)])
def test_a_weight_that_is_read_where_it_lies(dtype, order, channels, outputs):
    arguments = OP.arguments(dtype, outputs=70, channels=channels, output_channels=outputs)
    assert_matches_reference(OP, arguments | {"weight": stored_in_order(arguments["weight"], order)})


@pytest.mark.parametrize(("channels", "outputs"), [(4, 8), (40, 128)])
def test_more_taps_than_a_mask_has_bits(channels, outputs):
    arguments = OP.arguments(outputs=130, inputs=9, taps=70, channels=channels, output_channels=outputs)
    arguments["rules"][32:64] = -1
    assert_matches_reference(OP, arguments)


def test_more_pairs_than_a_block_lists_at_once():
    sizes = {"inputs": 1700, "outputs": 1700, "taps": 6, "channels": 40, "output_channels": 128}
    arguments = OP.arguments(**sizes)
    arguments["rules"][1:, 20:] = -1
    assert_matches_reference(OP, arguments)


def after_relu(channels, outputs, rows=300):
    """With enough zeros that the CPU's kernels skip them."""
    arguments = OP.arguments(inputs=rows, outputs=rows + 11, channels=channels, output_channels=outputs)
    return arguments | {"features": (arguments["features"] - 0.3).relu()}


@pytest.mark.cpu
@pytest.mark.parametrize(
    ("channels", "outputs"), [(32, 32), (32, 192), (64, 96), (96, 64), (96, 100), (128, 224), (160, 253)]
)
def test_skipping_zeros_changes_no_bit_of_the_output(channels, outputs):
    arguments = after_relu(channels, outputs)
    assert_matches_reference(OP, arguments)
    mostly_dense = torch.cat([arguments["features"], torch.ones(3000, channels)])
    assert_identical(OP(**arguments), OP(**arguments | {"features": mostly_dense}))


@pytest.mark.cpu
@pytest.mark.parametrize("value", [torch.inf, torch.nan])
@pytest.mark.parametrize("where", ["features", "weight", "upstream"])
def test_zeros_times_what_is_not_finite_give_nan(where, value):
    arguments = after_relu(32, 192, rows=100)
    upstream = torch.randn(111, 192)
    spoilt = arguments.get(where, upstream)
    spoilt[7, ..., 3] = spoilt[-1, ..., -1] = value
    actual = evaluate(OP, arguments, ["weight"], lambda _: upstream)
    has_input = arguments["rules"][..., None] >= 0
    rows = arguments["features"].double()[arguments["rules"].clamp(min=0)]
    products = torch.einsum("kmc,okc->kmo", rows, arguments["weight"].double())
    assert_rounded_once(actual["output"], products.where(has_input, 0).sum(0) + arguments["bias"], "output")
    gradient = torch.einsum("kmo,kmc->okc", upstream.double().where(has_input, 0), rows.where(has_input, 0))
    assert_rounded_once(actual["weight"], gradient, "weight")


@pytest.mark.cpu
@pytest.mark.usefixtures("two_threads")
@pytest.mark.parametrize(
    ("shift", "dtype"), [(0, torch.float32), (1, torch.float32), (1, torch.bfloat16)], ids=str
)
def test_threads_that_share_out_the_channels_change_no_bit(shift, dtype):
    arguments = cast(after_relu(96, 192, rows=1200), dtype)
    arguments["features"] += shift
    results = []
    for threads in 1, 2, 16:
        torch.set_num_threads(threads)
        results.append(evaluate(OP, arguments, OP.variables))
    assert_identical(results[1:], results[:1] * 2)


@pytest.mark.cpu
@pytest.mark.parametrize("rows", [1, 2, 131])
def test_bfloat16_products_keep_an_infinity_to_its_channel(rows):
    """Some CPUs multiply two channels, or two rows, at once. An odd last row has no partner."""
    features, weight = torch.ones(rows, 34, dtype=torch.bfloat16), torch.ones(18, 1, 34, dtype=torch.bfloat16)
    features[-1, 33] = torch.inf
    arguments = {"features": features, "weight": weight, "rules": torch.arange(rows)[None]}
    results = evaluate(sparse_conv, arguments, ["features", "weight"], torch.ones_like)
    assert_identical(results["output"], features.sum(1, keepdim=True).expand(-1, 18))
    assert_identical(results["weight"], features.sum(0).expand_as(weight))
    assert_identical(results["features"], torch.full_like(features, 18))


def as_tf32(tensor):
    """To 11 bits, with ties away from 0."""
    mantissa, exponent = tensor.double().frexp()
    return (mantissa * 2**11 + mantissa.sign() / 2).trunc().ldexp(exponent - 11)


@pytest.mark.cuda
@pytest.mark.parametrize("order", [(0, 1, 2), (1, 2, 0)], ids=["OKC", "KCO"])
@pytest.mark.parametrize(("channels", "outputs"), [(5, 7), (24, 32), (40, 64), (128, 136)])
def test_float32_follows_the_tf32_setting_of_matmul(device, order, channels, outputs):
    if device.type == "cuda" and torch.cuda.get_device_capability() < (8, 0):
        pytest.skip("this GPU has no TF32")
    arguments = OP.arguments(outputs=200, taps=2, channels=channels, output_channels=outputs)
    arguments["weight"] = stored_in_order(arguments["weight"], order)
    with matmul_precision("tf32"):
        actual = evaluate(OP, arguments, OP.variables)
    factors = {name: as_tf32(arguments[name]) for name in ("features", "weight")}
    expected = evaluate(OP.reference, cast(arguments, torch.float64) | factors, OP.variables)
    for name in actual:
        assert_rounded_once(actual[name], expected[name], name)
    with pytest.raises(AssertionError):  # so the tolerance tells the two apart
        assert_rounded_once(OP(**arguments), expected["output"], "output")


@pytest.mark.cpu
def test_the_cpu_ignores_the_tf32_setting():
    arguments = OP.arguments(channels=16)
    with matmul_precision("tf32"):
        assert_matches_reference(OP, arguments)


@pytest.mark.cuda
@pytest.mark.parametrize("outputs", [8, 128])
def test_a_bad_entry_spoils_only_its_row_and_its_tap(outputs):
    arguments = OP.arguments(inputs=150, outputs=200, channels=40, output_channels=outputs)
    arguments["rules"][1, 77] = 150
    results = evaluate(OP, arguments, ["weight"], torch.ones_like)
    assert_identical(results["output"].isnan(), (torch.arange(200) == 77)[:, None].expand(-1, outputs))
    assert_identical(results["weight"].isnan(), (torch.arange(3) == 1)[:, None].expand(outputs, -1, 40))


def test_half_sums_do_not_stall():
    features, bias = torch.ones(600, 1, dtype=torch.bfloat16), torch.zeros(1, dtype=torch.bfloat16)
    arguments = {"features": features, "weight": features[:1, None], "bias": bias}
    results = evaluate(
        sparse_conv, arguments | {"rules": torch.arange(600)[None]}, ["weight", "bias"], torch.ones_like
    )
    assert results["weight"].item() == results["bias"].item() == 600
    assert sparse_conv(features, torch.arange(600)[:, None], features[None]).item() == 600


def test_a_sample_does_not_depend_on_the_rest_of_its_batch():
    arguments = OP.arguments(inputs=900, outputs=1100, channels=20, output_channels=40)
    part = arguments | {"rules": arguments["rules"][:, 701:760]}
    assert_identical(OP(**part), OP(**arguments)[701:760])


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
