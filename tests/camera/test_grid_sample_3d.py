import pytest
import torch
from harness import LAYOUTS, assert_identical, assert_matches_reference, evaluate
from torch.nn import functional as F

from driveops import grid_sample_3d
from driveops_testing.arguments import map_tensors
from driveops_testing.operators.grid_sample_3d import OP

both_layouts = pytest.mark.parametrize("layout", ["contiguous", "channels_last"])
each_option = pytest.mark.parametrize("options", OP.options, ids=lambda o: "-".join(map(str, o.values())))


@pytest.mark.parametrize(
    ("point", "align_corners", "value", "gradient"),
    [
        ((0, 0, 0), True, 4.5, (0.5, 1, 2)),
        ((1, -1, -1), True, 2, (-1, 1, 2)),
        ((-1, -1, 1), True, 5, (0.5, 1, -2.5)),
        ((2, -1, -1), True, 1, (-1, 0.5, 1)),
        ((1, 1, 1), False, 1, (-2, -2, -2)),
    ],
)
def test_hand_worked_values(point, align_corners, value, gradient):
    grid = torch.tensor(point, dtype=torch.float32).view(1, 1, 1, 1, 3).requires_grad_()
    output = grid_sample_3d(torch.arange(1.0, 9.0).view(1, 1, 2, 2, 2), grid, align_corners=align_corners)
    output.backward()
    assert (output.item(), *grid.grad.flatten().tolist()) == (value, *gradient)


@each_option
@both_layouts
@pytest.mark.parametrize("depth", [1, 2, 5])
def test_equals_torch_also_on_centres_borders_and_ties(options, layout, depth):
    arguments = OP.arguments(torch.float64, depth=depth, height=4, width=9, out_width=200) | options
    arguments["grid"][:, 0] = (arguments["grid"][:, 0] * 8).round() / 8
    actual = evaluate(grid_sample_3d, map_tensors(arguments, LAYOUTS[layout]), OP.variables)
    torch.testing.assert_close(actual, evaluate(F.grid_sample, arguments, OP.variables))


@each_option
@both_layouts
@pytest.mark.parametrize("size", [1, 3])
def test_a_nan_point_gives_zero_and_zero_gradients(options, layout, size):
    input = LAYOUTS[layout](torch.full((1, 2, size, size, size), torch.inf))
    grid = torch.zeros(3, 3).fill_diagonal_(torch.nan).view(1, 1, 1, 3, 3)
    results = evaluate(grid_sample_3d, {"input": input, "grid": grid} | options, OP.variables)
    assert not any(result.any() for result in results.values())


@both_layouts
@pytest.mark.usefixtures("variant")
def test_nearest_reads_one_voxel(layout):
    input = torch.full((1, 2, 3, 3, 3), torch.nan)
    input[0, :, 1, 2, 0] = torch.tensor([5, torch.inf])
    grid = torch.tensor([-0.9, 0.7, 0.1]).view(1, 1, 1, 1, 3)
    assert grid_sample_3d(LAYOUTS[layout](input), grid, "nearest").flatten().tolist() == [5, torch.inf]


@both_layouts
@pytest.mark.usefixtures("variant")
@pytest.mark.parametrize("channels", [2, 17])
def test_point_counts_around_each_width(layout, channels):
    for points in 15, 16, 17, 63, 64, 65, 6143, 6144, 6145, 8191, 8192, 8193:
        sizes = {"batch": 1, "channels": channels, "out_depth": 1, "out_height": 1, "out_width": points}
        arguments = OP.arguments(torch.float64, **sizes)
        assert_matches_reference(OP, map_tensors(arguments, LAYOUTS[layout]))


@pytest.mark.usefixtures("variant")
@pytest.mark.parametrize("width", [15, 16, 17, 31, 32, 63, 64, 127, 191, 16384, 16385])
@pytest.mark.parametrize("dtype", [torch.float64, torch.bfloat16])
def test_rows_around_each_size_of_the_ring(width, dtype):
    sizes = {"batch": 1, "channels": 17, "depth": 2, "height": 7 if width < 1000 else 2, "width": width}
    arguments = OP.arguments(torch.float64, **sizes, out_width=900)
    arguments["grid"] = (arguments["grid"] * 64).round() / 64  # positions that float32 holds exactly
    arguments["input"] = arguments["input"].to(dtype)
    assert_matches_reference(OP, arguments)


@pytest.mark.cpu
@pytest.mark.usefixtures("variant", "two_threads")
@pytest.mark.parametrize(
    ("dtype", "layout"),
    [
        (torch.float64, "contiguous"),
        (torch.float32, "contiguous"),
        (torch.bfloat16, "contiguous"),
        (torch.float32, "channels_last"),
    ],
)
def test_streamed_results_equal_those_of_single_samples(dtype, layout):
    """The output and the input's gradient pass 16 MiB, with long gaps between the lines that points touch."""
    batch = 2**24 // (35 * 2048 * dtype.itemsize) + 1
    sizes = {"channels": 35, "depth": 2, "height": 16, "width": 64, "out_height": 16, "out_width": 64}
    pair = OP.arguments(dtype, batch=2, **sizes)
    pair["grid"][0] = pair["grid"][0].clamp(-0.3, 0.3)
    pair["grid"][1, ..., 1] += 1
    assert_matches_reference(OP, pair)
    samples = torch.arange(batch) % 3  # the third touches nothing
    three = {name: torch.cat([tensor, tensor[:1] + 9]) for name, tensor in pair.items()}
    many = map_tensors(three, lambda tensor: tensor[samples])
    whole = evaluate(OP, map_tensors(many, LAYOUTS[layout]), OP.variables, torch.detach)
    torch.set_num_threads(1)
    parts = evaluate(OP, map_tensors(three, LAYOUTS[layout]), OP.variables, torch.detach)
    assert_identical(whole, {name: value[samples] for name, value in parts.items()})


@both_layouts
@pytest.mark.parametrize("channels", [2, 17])
@pytest.mark.usefixtures("variant")
def test_a_point_on_a_plane_takes_nothing_from_the_next(layout, channels):
    input = torch.tensor([torch.nan, 4, torch.inf]).view(3, 1, 1).expand(1, channels, 3, 2, 2)
    grid = torch.tensor([0.5, -0.5, 0]).view(1, 1, 1, 1, 3)
    assert (
        grid_sample_3d(LAYOUTS[layout](input), grid, align_corners=True).flatten().tolist() == [4] * channels
    )


@pytest.mark.usefixtures("variant")
def test_the_grid_gradient_rounds_as_torch_does():
    """mx_driving's own test asks for this tolerance, which is below float32's error in these sums."""
    arguments = {
        "input": torch.rand(1, 64, 6, 16, 176),
        "grid": torch.rand(1, 20000, 1, 1, 3) * 2 - 1,
        "align_corners": True,
    }
    ours, theirs = (
        evaluate(function, arguments, ["grid"], torch.ones_like)
        for function in (grid_sample_3d, F.grid_sample)
    )
    torch.testing.assert_close(ours, theirs, rtol=1e-4, atol=1e-4)


@each_option
def test_an_infinite_coordinate_on_an_axis_of_one_voxel(options):
    arguments = OP.arguments(depth=1) | options
    arguments["grid"][:, 0, ..., 2] = torch.inf
    assert_matches_reference(OP, arguments)


@pytest.mark.usefixtures("deterministic")
def test_a_batch_equals_its_samples():
    arguments = OP.arguments()
    whole = evaluate(OP, arguments, OP.variables, torch.detach)
    for sample in slice(0, 1), slice(1, 2):
        part = evaluate(OP, map_tensors(arguments, lambda t, s=sample: t[s]), OP.variables, torch.detach)
        assert_identical(part, {name: value[sample] for name, value in whole.items()})


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"grid": torch.zeros(1, 2, 2, 2, 3)}, r"grid must be \[N=2, Do, Ho, Wo, 3\], got \[1, 2, 2, 2, 3\]"),
        ({"grid": torch.zeros(2, 2, 2, 2, 2)}, r"grid must be \[N=2, Do, Ho, Wo, 3\], got \[2, 2, 2, 2, 2\]"),
        (
            {"input": torch.zeros(()).expand(2, 1, 1, 2**24 + 1, 1)},
            "input must be at most 16777216 voxels a side",
        ),
        ({"mode": "bicubic"}, r"mode must be one of \('bilinear', 'nearest'\), got 'bicubic'"),
        ({"padding_mode": "wrap"}, "padding_mode must be one of .*'reflection'.*, got 'wrap'"),
    ],
)
def test_bad_arguments(change, message):
    with pytest.raises(ValueError, match=f"^grid_sample_3d: {message}"):
        grid_sample_3d(**OP.arguments() | change)
