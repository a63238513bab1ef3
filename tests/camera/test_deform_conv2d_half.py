"""On CUDA, half inputs and weights are multiplied in half: samples are rounded once, and sums are float32.

So is bfloat16 on some CPUs.
"""

import math
from pathlib import Path

import pytest
import torch
from harness import assert_identical, assert_matches_reference, assert_rounded_once, evaluate
from systems import linux_only

from driveops import deform_conv2d, reference
from driveops._native import select_isa, supported_isas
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
    def convolve(input, weight, bias=None, **others):
        depth, groups = weight[0].numel(), input.shape[1] // weight.shape[1]
        identity = torch.eye(depth).repeat(groups, 1).view(-1, *weight.shape[1:]).to(weight)
        samples = reference.deform_conv2d(input, weight=identity, **others)
        samples = samples + (samples.to(dtype) - samples).detach()
        return torch.conv2d(samples, weight.reshape(-1, depth, 1, 1), bias, groups=groups)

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


def wide_bfloat16(channels, outputs, groups, offset_groups):
    """Exactly sampled too. An image has two tiles, the last with an odd number of pixels."""
    arguments = {
        "input": (torch.randn(2, channels, 9, 12) * 32).round() / 32,
        "offset": (torch.randn(2, 4 * offset_groups, 9, 13) * 12).round() / 8,
        "weight": torch.randn(outputs, channels // groups, 1, 2),
        "bias": torch.randn(outputs),
        "mask": torch.randint(-16, 17, (2, 2 * offset_groups, 9, 13)) / 8,
    }
    return cast(arguments, torch.bfloat16) | {"padding": (0, 1)}


def rounds_samples():
    """The one sample that is not a bfloat16, 1.5 + 1.5 / 128, would become 1.5 + 2 / 128."""
    input, weight = torch.ones(1, 32, 1, 32), torch.zeros(32, 32, 1, 1)
    input[:, 0], weight[:, 0], weight[:, 1] = 1 + 1 / 128, 128, -128
    offset, mask = torch.zeros(1, 2, 1, 32), torch.full((1, 1, 1, 32), 1.5)
    output = deform_conv2d(input.bfloat16(), offset, weight.bfloat16(), mask=mask)
    return {1.5: False, 2: True}[output.unique().item()]


@pytest.mark.cpu
@pytest.mark.skipif("avx512" not in supported_isas(), reason="no set of its own has the products")
@linux_only("/proc names the processor")
def test_bfloat16_products_are_for_amd_with_avx512():
    processor = Path("/proc/cpuinfo").read_text()
    is_faster = "AuthenticAMD" in processor and "avx512_bf16" in processor
    assert rounds_samples() == (is_faster and select_isa() == "avx512")


@pytest.mark.cpu
@pytest.mark.parametrize(
    "sizes", [(32, 32, 1, 1), (68, 100, 2, 17), (96, 114, 3, 2), (34, 530, 1, 1)], ids=str
)
def test_a_cpu_with_bfloat16_products_rounds_each_sample_once(sizes):
    oracle = with_rounded_samples(torch.bfloat16) if rounds_samples() else reference.deform_conv2d
    assert_equals(oracle, wide_bfloat16(*sizes), MODULATED.variables)


@pytest.mark.cpu
def test_a_cpu_rounds_no_sample_for_odd_groups_or_a_float32_weight():
    assert_equals(reference.deform_conv2d, wide_bfloat16(66, 64, 2, 1))
    assert_equals(reference.deform_conv2d, wide_bfloat16(64, 66, 2, 1))
    arguments = wide_bfloat16(32, 32, 1, 1)
    assert_equals(reference.deform_conv2d, arguments | {"weight": arguments["weight"].float()})


@pytest.mark.cpu
@pytest.mark.usefixtures("two_threads")
def test_bfloat16_products_with_any_thread_count_and_any_one_gradient():
    arguments = wide_bfloat16(128, 68, 2, 1)
    expected = evaluate(deform_conv2d, arguments, MODULATED.variables)
    for threads, name in zip((1, 3, 1, 5, 16), MODULATED.variables, strict=True):
        torch.set_num_threads(threads)
        assert_identical(evaluate(deform_conv2d, arguments, MODULATED.variables), expected)
        assert_identical(evaluate(deform_conv2d, arguments, [name])[name], expected[name])
