import math

import pytest
import torch
from harness import LAYOUTS, assert_identical, assert_matches_reference, evaluate

import driveops
from driveops import roi_align_rotated
from driveops_testing.arguments import map_tensors
from driveops_testing.bench.memory import scratch_bytes
from driveops_testing.operators.roi_align_rotated import OP

both_layouts = pytest.mark.parametrize("layout", ["contiguous", "channels_last"])


@pytest.mark.parametrize(
    ("roi", "settings", "expected"),
    [
        ((1.5, 1.5, 3, 1, 0), {"output_size": (1, 3)}, [4, 5, 6]),
        ((1.5, 1.5, 3, 1, math.pi / 2), {"output_size": (1, 3)}, [8, 5, 2]),
        ((1.5, 1.5, 3, 1, math.pi / 2), {"output_size": (1, 3), "clockwise": True}, [2, 5, 8]),
        ((1.5, 1.5, -3, 1, 0), {"output_size": (1, 3)}, [6, 5, 4]),
        ((-0.51, 1.5, 1, 1, 0), {}, [0]),
        ((-0.5, 1.5, 1, 1, 0), {}, [4]),
        ((3.5, 1.5, 1, 1, 0), {}, [6]),
        ((3.51, 1.5, 1, 1, 0), {}, [0]),
        ((1.5, 1.5, 0, 0, 0), {"sampling_ratio": 0}, [0]),
        ((1.5, 1.5, 0, 0, 0), {"sampling_ratio": 2}, [5]),
        ((1.5, 1.5, -2, -2, 0), {"sampling_ratio": 0}, [0]),
        ((1, 1, 0, 0, 0), {"output_size": (1, 2), "aligned": False}, [4.75, 5.25]),
    ],
)
def test_hand_worked_values(roi, settings, expected):
    image = torch.arange(1.0, 10.0).view(1, 1, 3, 3)
    settings = {"output_size": 1, "sampling_ratio": 1} | settings
    crop = roi_align_rotated(image, torch.tensor([[0.0, *roi]]), **settings)
    assert crop.flatten().tolist() == pytest.approx(expected, abs=1e-5)


@both_layouts
@pytest.mark.parametrize("sampling_ratio", [0, 3, 40])
@pytest.mark.usefixtures("variant")
def test_rois_larger_than_the_map(layout, sampling_ratio):
    arguments = OP.arguments(torch.float64, height=45, width=23) | {"sampling_ratio": sampling_ratio}
    arguments["rois"][:, 3:5] *= 12
    arguments["rois"][:2, 5] = torch.tensor([0, math.pi / 2])
    assert_matches_reference(OP, map_tensors(arguments, LAYOUTS[layout]))


@both_layouts
@pytest.mark.usefixtures("variant")
def test_few_rois_on_a_wide_map(layout):
    """One is too tall for the backward pass to hold its rows at once."""
    arguments = OP.arguments(torch.float64, batch=1, height=40, width=4000, rois=3) | {"sampling_ratio": 2}
    arguments["rois"][0, 2:] = torch.tensor([20, 30, 36, 0.1])
    assert_matches_reference(OP, map_tensors(arguments, LAYOUTS[layout]))


@pytest.mark.parametrize("side", [1e5, 1e9, 1e12])
@pytest.mark.parametrize("angle", [0, 0.7])
def test_a_huge_roi_still_counts_the_samples_on_the_map(side, angle):
    """Samples lie one pixel apart, and count up to a pixel past the outermost centres: 61 by 41 of them."""
    input = torch.ones(1, 4, 40, 60, dtype=torch.float64, requires_grad=True)
    crop = roi_align_rotated(
        input, torch.tensor([[0, 20.25, 10.25, side, side, angle]], dtype=torch.float64), 1
    )
    crop.sum().backward()
    assert crop[0, 0].item() * side**2 == pytest.approx(61 * 41, rel=0.01)
    assert input.grad.sum().item() * side**2 == pytest.approx(4 * 61 * 41, rel=0.01)


@pytest.mark.parametrize("sampling_ratio", [0, 2])
@pytest.mark.parametrize(("dtype", "huge"), [(torch.float32, 3e38), (torch.float64, 1e308)])
def test_extreme_finite_rois_cost_little(sampling_ratio, dtype, huge):
    values = torch.tensor([-huge, -1e20, 0, 1e-30, 5, 1e9, 1e20, huge], dtype=dtype)
    rois = values[torch.randint(len(values), (400, 6))]
    rois[:, 0] = 0
    arguments = {
        "input": torch.rand(1, 4, 9, 200, dtype=dtype),
        "rois": rois,
        "output_size": 2,
        "sampling_ratio": sampling_ratio,
    }
    results = evaluate(roi_align_rotated, arguments, ["input"])
    assert ((results["output"] >= 0) & (results["output"] <= 1)).all()
    assert results["input"].isfinite().all()
    assert scratch_bytes(lambda: list(evaluate(roi_align_rotated, arguments, ["input"]).values())) < 2**21


def test_rois_equal_themselves_one_by_one():
    arguments = OP.arguments()
    one_by_one = [roi_align_rotated(**arguments | {"rois": roi[None]}) for roi in arguments["rois"]]
    assert_identical(torch.cat(one_by_one), roi_align_rotated(**arguments))


def test_rois_are_constants():
    arguments = OP.arguments()
    roi_align_rotated(**arguments | {"rois": arguments["rois"].requires_grad_()}).sum().backward()
    assert arguments["rois"].grad is None


@pytest.mark.parametrize("column", range(6))
@pytest.mark.parametrize("value", [math.nan, math.inf, -math.inf])
@pytest.mark.cpu
def test_a_roi_that_is_not_finite_is_an_error(column, value):
    arguments = OP.arguments()
    arguments["rois"][4, column] = value
    with pytest.raises(
        ValueError, match=rf"^roi_align_rotated: rois must be finite, got {value} at \[4, {column}\]"
    ):
        roi_align_rotated(**arguments)


@pytest.mark.parametrize("image", ["-1", "-0.5", "2", "1e+30"])
@pytest.mark.cpu
def test_an_image_outside_the_batch_is_an_error(image):
    arguments = OP.arguments()
    arguments["rois"][4, 0] = float(image)
    message = f"rois must be in one of the 2 images of input, got image {image} in row 4".replace("+", r"\+")
    with pytest.raises(ValueError, match=f"^roi_align_rotated: {message}"):
        roi_align_rotated(**arguments)
    with pytest.raises(Exception, match=message):
        torch.ops.driveops._roi_align_rotated_backward(
            torch.zeros(9, 5, 3, 4), arguments["rois"], (2, 5, 19, 11), 1.0, 0, True, False, False, False
        )


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"rois": torch.zeros(3, 5)}, r"rois must be \[R, 6\], got \[3, 5\]"),
        (
            {"input": torch.zeros(()).expand(2, 1, 1, 2**24 + 1)},
            "input must be at most 16777216 pixels a side",
        ),
        ({"output_size": (0, 3)}, r"output_size must be 2 integers, each from 1 to 4096, got \[0, 3\]"),
        ({"output_size": (3,)}, r"output_size must be 2 integers, each from 1 to 4096, got \[3\]"),
        ({"spatial_scale": 0}, "spatial_scale must be positive and finite, got 0"),
        ({"spatial_scale": math.nan}, "spatial_scale must be positive and finite, got nan"),
        ({"sampling_ratio": 1025}, "sampling_ratio must be at most 1024, got 1025"),
        (
            {"sampling_ratio": 1024, "output_size": (2, 9)},
            "sampling_ratio must be such that a side of a crop has at most 8192 samples, "
            r"got 1024 for \[2, 9\] bins",
        ),
    ],
)
def test_bad_arguments(change, message):
    with pytest.raises(ValueError, match=f"^roi_align_rotated: {message}"):
        roi_align_rotated(**OP.arguments() | change)


@pytest.mark.parametrize("options", OP.options)
def test_module_passes_each_setting_on(options):
    arguments = OP.arguments() | options
    expected = roi_align_rotated(**arguments)
    tensors = arguments.pop("input"), arguments.pop("rois")
    module = driveops.nn.RoIAlignRotated(**arguments)
    assert_identical(module(*tensors), expected)
    assert f"spatial_scale={options.get('spatial_scale', 1.0)}" in repr(module)


@pytest.mark.mmcv
@pytest.mark.parametrize("options", OP.options)
def test_equals_mmcv(options):
    from mmcv.ops import RoIAlignRotated

    settings = {"spatial_scale": 1.0} | OP.arguments(torch.float64, **OP.large_sizes) | options
    settings["spatial_scale"] = torch.tensor(settings["spatial_scale"]).item()  # mmcv holds it in float32
    tensors = {name: settings.pop(name) for name in ("input", "rois")}
    ours, theirs = driveops.nn.RoIAlignRotated(**settings), RoIAlignRotated(**settings)
    torch.testing.assert_close(evaluate(ours, tensors, ["input"]), evaluate(theirs, tensors, ["input"]))
