"""On CUDA, half inputs and weights are multiplied in half: samples are rounded once, and sums are float32."""

import math

import pytest
import torch
from harness import assert_matches_reference, assert_rounded_once, evaluate

from driveops import deform_conv2d, reference
from driveops_testing.arguments import cast
from driveops_testing.operators.deform_conv2d import MODULATED, OP

pytestmark = pytest.mark.usefixtures("variant")


@pytest.fixture(params=[torch.float16, torch.bfloat16], ids=str)
def half(request, device):
    if (
        request.param == torch.bfloat16
        and device.type == "cuda"
        and torch.cuda.get_device_capability()[0] < 8
    ):
        pytest.skip("this GPU multiplies bfloat16 in float32")
    return request.param


def exactly_sampled(dtype):
    """float32 holds every sample of these, so it rounds to half as float64 does. They span several tiles."""
    arguments = OP.arguments(dtype, height=15, width=17)
    arguments["input"] = (arguments["input"] * 32).round() / 32
    return arguments | {"mask": (torch.randint(-16, 17, (2, 9, 15, 17)) / 8).to(dtype)}


def with_rounded_samples(dtype):
    def convolve(weight, **others):
        depth = weight[0].numel()
        samples = reference.deform_conv2d(weight=torch.eye(depth).view(depth, -1, 3, 3).to(weight), **others)
        samples = samples + (samples.to(dtype) - samples).detach()
        return torch.einsum("ndyx,od->noyx", samples, weight.flatten(1))

    return convolve


def assert_equals(oracle, arguments, variables=(*OP.variables, "mask")):
    expected = evaluate(oracle, cast(arguments, torch.float64), variables)
    for name, value in evaluate(deform_conv2d, arguments, variables).items():
        assert_rounded_once(value, expected[name], name)


@pytest.mark.cuda
def test_each_sample_is_rounded_once_and_nothing_else(half):
    arguments = exactly_sampled(half)
    assert_equals(with_rounded_samples(half), arguments)
    with pytest.raises(AssertionError, match="output"):
        assert_equals(reference.deform_conv2d, arguments)


@pytest.mark.parametrize("weight_dtype", [torch.float32, torch.bfloat16], ids=str)
def test_a_weight_of_another_type_rounds_no_sample(weight_dtype):
    arguments = exactly_sampled(torch.float16)
    assert_equals(reference.deform_conv2d, arguments | {"weight": arguments["weight"].to(weight_dtype)})


def test_torch_may_be_set_to_sum_in_float16():
    """It then refuses a float32 result, so the factors are float32."""
    torch.backends.cuda.matmul.allow_fp16_accumulation = True
    try:
        assert_equals(reference.deform_conv2d, exactly_sampled(torch.float16))
    finally:
        torch.backends.cuda.matmul.allow_fp16_accumulation = False


def test_long_sums_are_float32(half):
    """In half, 1 would soon add nothing to either sum."""
    for channels, width in (4096, 1), (1, 4096):
        arguments = {
            "input": torch.ones(1, channels, 1, width, dtype=half),
            "offset": torch.zeros(1, 2, 1, width),
            "weight": torch.ones(1, channels, 1, 1, dtype=half),
        }
        results = evaluate(deform_conv2d, arguments, ["weight"], torch.ones_like)
        assert (results["output"].unique().item(), results["weight"].unique().item()) == (channels, width)


@pytest.mark.parametrize("place", [0, 3333])
@pytest.mark.parametrize(("value", "factor"), [(65504, 1), (65504, 1.001), (-3, 30000), (60000, -60000)])
def test_samples_may_pass_the_range_of_float16(value, factor, place):
    """Small weights bring them back. A mask that is not finite spoils only its own pixel."""
    input, mask = torch.ones(2, 1, 1, 1, 4000, dtype=torch.float16)
    input[..., place], mask[..., place] = value, factor
    arguments = {
        "input": input,
        "offset": torch.zeros(1, 2, 1, 4000),
        "weight": torch.full((1, 1, 1, 1), 2.0**-16, dtype=torch.float16),
    }
    samples = input.double() * mask.double()
    results = evaluate(
        deform_conv2d,
        arguments | {"mask": mask},
        ["weight"],
        lambda output: torch.full_like(output, 2.0**-16),
    )
    close = {"rtol": 2**-10, "atol": 0}  # two roundings
    torch.testing.assert_close(results["output"].double(), samples * 2**-16, **close)
    torch.testing.assert_close(results["weight"].double().sum(), samples.sum() * 2**-16, **close)

    mask[..., 1], mask[..., 2] = math.inf, math.nan
    output = deform_conv2d(**arguments, mask=mask).flatten()
    assert not output[1:3].isfinite().any()
    assert torch.equal(output[3:], results["output"].flatten()[3:])


@pytest.mark.parametrize("op", [OP, MODULATED], ids=lambda op: op.full_name)
def test_several_tiles_stay_within_the_bound(op, half):
    assert_matches_reference(op, op.arguments(half, height=21, width=13))


@pytest.mark.cuda
def test_the_bound_is_nearly_reached(half):
    """The samples lie halfway between two numbers, and round in directions that add up."""
    step = torch.finfo(half).eps
    arguments = {
        "input": torch.tensor([[1, 1 + step], [1 + step, 1 + 2 * step]], dtype=half).view(1, 2, 1, 2),
        "offset": torch.tensor([0, 0.5]).view(1, 2, 1, 1),
        "weight": torch.tensor([-1, 1], dtype=half).view(1, 2, 1, 1),
        "stride": 2,
    }
    error = deform_conv2d(**arguments) - reference.deform_conv2d(**cast(arguments, torch.float64))
    bounds = OP.inner_rounding(arguments, torch.ones(1, 1, 1, 1), torch.device("cuda"))
    assert 0.98 < error / bounds["output"] <= 1


@pytest.mark.cpu
def test_the_cpu_is_allowed_no_such_error():
    arguments = OP.arguments(torch.float16)
    assert OP.inner_rounding(arguments, OP(**arguments), torch.device("cpu")) == {}
