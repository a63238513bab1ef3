"""The CPU paths of RoI align that only large or unusual inputs take."""

import pytest
import torch
from harness import LAYOUTS, assert_identical, assert_matches_reference, evaluate

import driveops
from driveops_testing.arguments import map_tensors
from driveops_testing.bench.memory import scratch_bytes
from driveops_testing.operators.roi_align import MAXIMUM, OP

pytestmark = [pytest.mark.cpu, pytest.mark.usefixtures("variant")]


@pytest.mark.parametrize(
    ("mode", "layout", "dtype", "channels", "width"),
    [
        ("mean", "contiguous", torch.float32, 77, 256),
        ("mean", "contiguous", torch.bfloat16, 160, 256),
        ("mean", "channels_last", torch.float32, 80, 256),
        ("max", "contiguous", torch.float32, 77, 251),
    ],
)
def test_streamed_results_equal_those_of_fewer_channels(mode, layout, dtype, channels, width):
    """The crops and the gradient each have over 16 MiB. Their parts have less, and run on one thread."""
    arguments = OP.arguments(dtype, batch=1, channels=channels, height=220, width=width, rois=240)
    input = LAYOUTS[layout](arguments["input"])
    upstream = torch.randn(240, channels, 1, 15).to(dtype).expand(-1, -1, 15, -1)

    def results(input, upstream):
        input = input.detach().requires_grad_()
        crops = driveops.roi_align(input, arguments["rois"], 15, mode=mode)
        return crops, *torch.autograd.grad(crops, input, upstream)

    whole = results(input, upstream)
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        parts = list(map(results, input.split(56, dim=1), upstream.split(56, dim=1)))
    finally:
        torch.set_num_threads(threads)
    for result, pieces in zip(whole, zip(*parts, strict=True), strict=True):
        assert torch.equal(result, torch.cat(pieces, dim=1))


@pytest.mark.parametrize("layout", ["contiguous", "channels_last"])
@pytest.mark.parametrize("sampling_ratio", [7, 17])
def test_maxima_of_more_samples_than_a_batch(layout, sampling_ratio):
    arguments = MAXIMUM.arguments(torch.float64, channels=37, rois=4) | {"sampling_ratio": sampling_ratio}
    assert_matches_reference(MAXIMUM, map_tensors(arguments, LAYOUTS[layout]))


@pytest.mark.parametrize("value", [torch.inf, -torch.inf, 3e38])
def test_maxima_beside_an_extreme_pixel(value):
    """In one channel of many, where the difference of two pixels is not finite."""
    input = torch.ones(1, 70, 1, 2)
    input[0, 41, 0] = torch.tensor([value, -3e38])
    crops = driveops.roi_align(input, torch.tensor([[0, 0.5, 0, 1.5, 1]]), 1, sampling_ratio=1, mode="max")
    assert_identical(crops.flatten(), (input / 2).sum(dim=3).flatten())


@pytest.mark.parametrize("sampling_ratio", [1, 40])
def test_an_infinite_gradient_of_a_maximum_stays_on_its_pixel(sampling_ratio):
    arguments = {"input": torch.ones(1, 3, 2, 2), "rois": torch.zeros(1, 5), "output_size": 1, "mode": "max"}
    arguments |= {"sampling_ratio": sampling_ratio}
    results = evaluate(driveops.roi_align, arguments, ["input"], lambda crops: crops.detach() * torch.inf)
    assert results["input"].flatten().tolist() == [torch.inf, 0, 0, 0] * 3


def test_gradient_of_maxima_in_one_channel_takes_scratch_like_its_map():
    input = torch.randn(1, 1, 200, 200, requires_grad=True)
    crops = driveops.roi_align(input, torch.tensor([[0.0, 0, 0, 200, 200]]), 2, mode="max")
    assert scratch_bytes(lambda: torch.autograd.grad(crops, input, crops.detach())) < 2 * input.nbytes
