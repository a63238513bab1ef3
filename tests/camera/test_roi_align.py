import pytest
import torch
from harness import evaluate

from driveops import nn, roi_align
from driveops_testing.operators.roi_align import MAXIMUM, OP

pytestmark = pytest.mark.usefixtures("variant")

RAMP = torch.arange(12.0).view(1, 1, 3, 4)  # 4 y + x


def crop(image, corners, *settings, **options):
    """The values, and the image's gradient."""
    rois = torch.tensor([[0, *corners]], dtype=torch.float64)
    results = evaluate(
        lambda input: roi_align(input, rois, *settings, **options),
        {"input": image},
        ["input"],
        torch.ones_like,
    )
    return results["output"].flatten().tolist(), results["input"].flatten().tolist()


def test_corners_are_x_first_and_scaled():
    assert crop(RAMP, [2, 2, 6, 4], (1, 2), 0.5)[0] == [5, 6]
    assert crop(RAMP, [2, 2, 6, 4], (1, 2), 0.5, aligned=False)[0] == [7.5, 8.5]
    assert crop(RAMP, [2, 2, 6, 4], (1, 2), 0.5, 2, mode="max")[0] == [6.25, 7.25]


def test_a_short_side_grows_from_its_first_corner():
    assert crop(RAMP, [1, 1, 1, 1], 1, aligned=False)[0] == [7.5]
    assert crop(RAMP, [2, 2, 2, 2], 1, 0.5, aligned=False)[0] == [7.5]


def test_the_first_of_equal_samples_gets_the_gradient():
    assert crop(torch.full((1, 1, 2, 2), 0.1), [0, 0, 2, 2], 1, mode="max")[1] == [1, 0, 0, 0]
    assert crop(torch.tensor([[[[0.0, 7], [7, 7]]]]), [0, 0, 2, 2], 1, mode="max") == ([7], [0, 1, 0, 0])


def test_a_sample_outside_competes_as_zero():
    assert crop(torch.full((1, 1, 1, 2), -20000.0), [0, 0, 2, 1], 1, mode="max") == ([-20000], [1, 0])
    assert crop(torch.full((1, 1, 1, 2), -1.0), [0, 0, 4, 1], 1, mode="max") == ([0], [0, 0])
    assert crop(torch.full((1, 1, 1, 2), -torch.inf), [0, 0, 2, 1], 1, 1, 3, mode="max")[0] == [-torch.inf]


def test_a_bin_without_samples_is_zero():
    assert crop(RAMP, [2, 1, 2, 3], 1, mode="max") == ([0], [0] * 12)


def test_nan_beats_any_number():
    assert torch.tensor(crop(torch.tensor([[[[1.0, torch.nan, 9]]]]), [0, 0, 3, 1], 1, mode="max")[0]).isnan()


@pytest.mark.parametrize("reach", [100, 2**40])
def test_a_huge_roi_costs_no_more_than_the_map(reach):
    """The last pixel's value also reaches one pixel further, but that sample comes later."""
    assert crop(RAMP, [-reach, -reach, reach, reach], 1, mode="max") == ([11], [0] * 11 + [1])
    assert crop(0 * RAMP, [-reach, -reach, reach, reach], 1, mode="max") == ([0], [0] * 12)


@pytest.mark.cpu
@pytest.mark.parametrize("mode", ["mean", "max"])
@pytest.mark.parametrize(
    ("roi", "message"),
    [
        ([0, 0, torch.nan, 1, 1], r"finite, got nan at \[0, 2\]"),
        ([0, -1e308, 0, 1e308, 1], "finite, got an infinite side in row 0"),
        ([1, 0, 0, 1, 1], "in one of the 1 images of input, got image 1 in row 0"),
        ([0, 0, 0, 1, 1, 0], r"\[R, 5\], got \[1, 6\]"),
    ],
)
def test_a_bad_roi_is_refused(mode, roi, message):
    with pytest.raises(ValueError, match=f"^roi_align: rois must be {message}$"):
        roi_align(RAMP, torch.tensor([roi], dtype=torch.float64), 2, mode=mode)


def test_the_limits_of_a_maximum():
    with pytest.raises(ValueError, match=r"^roi_align: mode must be one of \('max', 'mean'\), got 'avg'$"):
        roi_align(RAMP, torch.zeros(1, 5), 2, mode="avg")
    with pytest.raises(ValueError, match=r"^roi_align: input must be of at most 2\^28 pixels for a maximum"):
        roi_align(torch.zeros(1).expand(1, 1, 2**14, 2**14 + 1), torch.zeros(1, 5), 2, mode="max")


@pytest.mark.mmcv
@pytest.mark.parametrize("options", OP.options)
@pytest.mark.parametrize("op", [OP, MAXIMUM], ids=lambda op: op.full_name)
def test_equals_mmcv_and_torchvision(op, options):
    from mmcv.ops import RoIAlign
    from torchvision.ops import RoIAlign as ByTorchvision

    settings = {"spatial_scale": 1.0, "sampling_ratio": 0, "aligned": True}
    settings |= op.arguments(torch.float64, **op.large_sizes) | options
    settings["spatial_scale"] = torch.tensor(settings["spatial_scale"]).item()  # mmcv holds it in float32
    tensors = {name: settings.pop(name) for name in ("input", "rois")}
    tensors["rois"][:, 3:] += 1.5  # mmcv refuses a mirrored RoI
    ours = evaluate(nn.RoIAlign(**settings), tensors, ["input"])
    mode = settings.pop("mode", "avg")
    torch.testing.assert_close(ours, evaluate(RoIAlign(**settings, pool_mode=mode), tensors, ["input"]))
    if mode == "avg":
        torch.testing.assert_close(ours, evaluate(ByTorchvision(**settings), tensors, ["input"]))
