import math

import pytest
import torch
from harness import assert_identical, assert_matches_reference, evaluate
from torch.nn import functional as F

from driveops import deform_conv2d
from driveops_testing.arguments import channels_last
from driveops_testing.bench.memory import scratch_bytes
from driveops_testing.operators.deform_conv2d import MODULATED, OP

pytestmark = pytest.mark.usefixtures("variant")


@pytest.mark.parametrize(("groups", "offset_groups"), [(1, 1), (2, 3), (6, 1), (1, 6)])
def test_without_offsets_it_is_a_convolution(groups, offset_groups):
    shapes = {"input": (2, 6, 7, 9), "weight": (12, 6 // groups, 2, 3), "bias": (12,)}
    arguments = {name: torch.randn(shape, dtype=torch.float64) for name, shape in shapes.items()}
    arguments |= {"stride": (1, 2), "padding": (2, 1), "dilation": (3, 1)}
    expected = evaluate(F.conv2d, arguments | {"groups": groups}, shapes)
    offset = torch.zeros(2, 12 * offset_groups, *expected["output"].shape[2:])
    torch.testing.assert_close(evaluate(deform_conv2d, arguments | {"offset": offset}, shapes), expected)


def test_values_and_gradients_by_hand():
    """The one tap moves half a pixel down and a quarter to the right."""
    arguments = {
        "input": torch.tensor([[[[1.0, 5], [3, 15]]]]),
        "offset": torch.tensor([0.5, 0.25]).view(1, 2, 1, 1),
        "weight": torch.full((1, 1, 1, 1), 2.0),
        "bias": torch.tensor([100.0]),
        "mask": torch.full((1, 1, 1, 1), 3.0),
    }
    results = evaluate(deform_conv2d, arguments | {"stride": 2}, arguments, torch.ones_like)
    assert {name: value.flatten().tolist() for name, value in results.items()} == {
        "output": [124],
        "input": [2.25, 0.75, 2.25, 0.75],
        "offset": [24, 48],
        "weight": [12],
        "bias": [1],
        "mask": [8],
    }


def test_a_tap_on_the_padding_has_no_gradient():
    """As zero offsets with a padding of 1 put all those of the first row and column."""
    arguments = {
        "input": torch.ones(1, 1, 1, 1),
        "offset": torch.zeros(1, 18, 1, 1),
        "weight": torch.ones(1, 1, 3, 3),
    }
    gradients = evaluate(deform_conv2d, arguments | {"padding": 1}, ["offset"], torch.ones_like)["offset"]
    assert gradients.flatten().tolist() == [0] * 8 + [-1, -1] + [0] * 8


@pytest.mark.parametrize("outputs", [15, 17, 33, 48, 65, 257])
def test_outputs_around_each_width(outputs):
    assert_matches_reference(OP, OP.arguments(outputs=outputs, batch=1))


def grouped(per_offset_group, per_group, outputs, height=9, width=13):
    """48 channels, with a mask and a bias. The results' pixels make two tiles."""
    offset_groups = 48 // per_offset_group
    return {
        "input": torch.randn(2, 48, height, width),
        "offset": (torch.randn(2, 4 * offset_groups, height, width + 1) * 16).round() / 8,
        "weight": torch.randn(outputs, per_group, 1, 2),
        "bias": torch.randn(outputs),
        "mask": torch.randn(2, 2 * offset_groups, height, width + 1),
        "padding": (0, 1),
    }


# On the CPU a vector holds channels or pixels, in the sampling and in the products, in all four pairings.
GROUPINGS = [(1, 1, 48), (2, 4, 24), (8, 48, 20), (3, 2, 72), (48, 1, 96), (16, 24, 2), (24, 24, 40)]


@pytest.mark.parametrize("sizes", GROUPINGS, ids=str)
def test_few_channels_in_either_kind_of_group(sizes):
    arguments = grouped(*sizes)
    arguments["offset"][0, :2, 0, :2] = torch.tensor([[math.nan, 1e30], [0, -math.inf]])
    assert_matches_reference(MODULATED, arguments)


@pytest.mark.cpu
@pytest.mark.parametrize("sizes", GROUPINGS[:5:2], ids=str)
def test_an_infinity_stays_with_the_samples_that_have_a_share_of_it(sizes):
    """Its neighbours in memory are the other end of a row, and another channel."""
    arguments = grouped(*sizes)
    arguments["offset"].zero_()
    arguments["input"][:, :, [0, -1], [0, -1]] = math.inf
    expected = torch.zeros(9, 14, dtype=torch.bool)
    expected[0, :2] = expected[-1, -2:] = True
    assert (~deform_conv2d(**arguments).isfinite() == expected).all()


@pytest.mark.cpu
@pytest.mark.usefixtures("two_threads")
@pytest.mark.parametrize("sizes", GROUPINGS[:5:2], ids=str)
def test_few_channels_with_any_thread_count_and_any_one_gradient(sizes):
    arguments = grouped(*sizes, height=30)
    expected = evaluate(deform_conv2d, arguments, MODULATED.variables)
    for threads, name in zip((1, 3, 1, 5, 16), MODULATED.variables, strict=True):
        torch.set_num_threads(threads)
        assert_identical(evaluate(deform_conv2d, arguments, MODULATED.variables), expected)
        assert_identical(evaluate(deform_conv2d, arguments, [name])[name], expected[name])


def test_an_input_smaller_than_the_kernel_gives_no_pixels():
    assert deform_conv2d(torch.ones(2, 1, 2, 5), torch.ones(2, 18, 0, 3), torch.ones(4, 1, 3, 3)).shape == (
        2,
        4,
        0,
        3,
    )


@pytest.mark.host_memory
@pytest.mark.usefixtures("two_threads")
@pytest.mark.parametrize(("relay", "copies"), [(torch.clone, 1), (channels_last, 0)])
def test_the_column_matrix_never_exists(relay, copies):
    """It would be nine times the input. Only the input's copy and its gradient's grow with the image."""

    def scratch(height):
        arguments = OP.arguments(batch=1, channels=16, outputs=1, height=height, width=48)
        arguments["input"], upstream = relay(arguments["input"]), torch.ones(1, 1, height, 48)
        forward = scratch_bytes(lambda: [OP(**arguments)])
        both = scratch_bytes(lambda: list(evaluate(OP, arguments, OP.variables, lambda _: upstream).values()))
        return torch.tensor([forward, both, arguments["input"].nbytes])

    forward, both, input = scratch(48) - scratch(32)
    assert forward <= copies * input
    assert both <= (2 * copies + 1 / 8) * input  # a sort on CUDA has 8 bytes for each pixel


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        (
            {"weight": (4, 7, 3, 2)},
            r"weight must be \[O, C/G, kh, kw\] for .* divides O and C=18, got \[4, 7, 3, 2\]",
        ),
        ({"weight": (3, 9, 3, 2)}, "weight must be .* divides O"),
        ({"weight": (4, 19, 3, 2)}, "weight must be .* divides O"),
        ({"weight": (4, 0, 3, 2)}, "weight must be .* divides O"),
        ({"weight": (4, 9, 0, 2)}, "the kernel size of weight must be 2 integers, each from 1"),
        ({"offset": (2, 36, 3, 5)}, r"offset must be \[N=2, K\*kh\*kw\*2, Ho=3, Wo=4\], got \[2, 36, 3, 5\]"),
        ({"offset": (2, 35, 3, 4)}, r"offset must be of K\*12 channels"),
        ({"offset": (2, 48, 3, 4)}, "offset must be .* divides C=18"),
        ({"offset": (2, 0, 3, 4)}, r"offset must be of K\*12 channels"),
        ({"mask": (2, 6, 3, 4)}, r"mask must be \[N=2, K\*kh\*kw=18, Ho=3, Wo=4\]"),
        ({"bias": (3,)}, r"bias must be \[O=4\]"),
        ({"stride": 0}, "stride must be 2 integers, each from 1"),
        ({"dilation": [1, 1, 1]}, "dilation must be 2 integers"),
        ({"padding": -1}, "padding must be 2 integers, each from 0"),
        ({"padding": 2**62}, "padding must be 2 integers, each from 0 to 16777216"),
    ],
)
def test_errors(changes, message):
    changes = {
        name: torch.ones(value) if isinstance(value, tuple) else value for name, value in changes.items()
    }
    with pytest.raises(ValueError, match=f"^deform_conv2d: {message}"):
        MODULATED(**MODULATED.arguments() | changes)


@pytest.mark.mmcv
@pytest.mark.parametrize("op", [OP, MODULATED], ids=lambda op: op.full_name)
def test_equals_mmcv_and_torchvision(op):
    from mmcv import ops
    from torchvision.ops import deform_conv2d as by_torchvision

    def by_mmcv(input, offset, weight, padding, stride=1, dilation=1, bias=None, mask=None):
        if mask is None:
            return ops.deform_conv2d(input, offset, weight, stride, padding, dilation)
        return ops.modulated_deform_conv2d(input, offset, mask, weight, bias, stride, padding, dilation, 2, 3)

    arguments = op.arguments(torch.float64, **op.large_sizes | {"batch": 2})
    ours = evaluate(op, arguments, op.variables)
    torch.testing.assert_close(ours, evaluate(by_mmcv, arguments, op.variables))
    arguments["offset"] += 0.01  # at exactly -1, torchvision has a gradient
    torch.testing.assert_close(
        *(evaluate(function, arguments, op.variables) for function in (op, by_torchvision))
    )
