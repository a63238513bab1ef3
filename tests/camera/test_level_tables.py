"""The sampling operators take their tables as lists, and derive `level_start_index`."""

import pytest
import torch
from harness import assert_identical

import driveops
from driveops_testing.op_db import OPERATORS

pytestmark = pytest.mark.cpu

NAMES = (
    "deformable_attention",
    "geometric_kernel_attention",
    "depth_weighted_attention",
    "deformable_aggregation",
)
each_operator = pytest.mark.parametrize("name", NAMES)


def filled(name, spare_rows=0):
    """Sample arguments whose maps follow one another."""
    arguments = OPERATORS[name].arguments(torch.float64)
    shapes, starts, end = arguments["spatial_shapes"], [], 0
    for height, width in shapes.view(-1, 2).tolist():
        starts.append(end)
        end += height * width
    for maps in arguments.keys() & {"value", "depth", "features"}:
        sizes = arguments[maps].shape
        arguments[maps] = torch.randn(sizes[0], end + spare_rows, *sizes[2:], dtype=torch.float64)
    return arguments | {"level_start_index": torch.tensor(starts).view(shapes.shape[:-1])}


@each_operator
def test_each_spelling_gives_the_same(name):
    arguments = filled(name)
    forward, backward = getattr(driveops, name), getattr(driveops.grad, f"{name}_backward")
    shapes, starts = arguments["spatial_shapes"], arguments["level_start_index"]
    expected = forward(**arguments)
    upstream = torch.randn_like(expected)
    for tables in (shapes.int(), None), (shapes.tolist(), None), (shapes.tolist(), starts.tolist()):
        spelt = arguments | dict(zip(("spatial_shapes", "level_start_index"), tables, strict=True))
        assert_identical(forward(**spelt), expected)
        assert_identical(backward(upstream, **spelt), backward(upstream, **arguments))
        torch.testing.assert_close(getattr(driveops.reference, name)(**spelt), expected)


@each_operator
@pytest.mark.parametrize("spell", [torch.Tensor.tolist, torch.clone])
def test_derived_maps_must_fill_the_rows(name, spell):
    arguments = filled(name, spare_rows=1)
    arguments |= {"spatial_shapes": spell(arguments["spatial_shapes"]), "level_start_index": None}
    with pytest.raises(ValueError, match=f"^{name}: spatial_shapes must be maps of S pixels in all"):
        getattr(driveops, name)(**arguments)


@pytest.mark.parametrize(
    ("shapes", "message"),
    [
        ([(2, 3), (2,)], "lists of equal lengths"),
        ([2, 3], "pairs of height and width"),
        ([(2.0, 3.0)], "of integers"),
        (torch.ones(2, 3).long(), r"\[L, 2\]"),
        (None, "a Tensor"),
    ],
)
def test_malformed_shapes(shapes, message):
    arguments = filled(NAMES[0]) | {"spatial_shapes": shapes, "level_start_index": None}
    with pytest.raises(ValueError, match=f"^deformable_attention: spatial_shapes must be {message}"):
        driveops.deformable_attention(**arguments)


def test_listed_shapes_may_be_dynamic_sizes():
    def attend(image, *samples):
        value = image.flatten(1, 2)
        return driveops.deformable_attention(value, [image.shape[1:3]], None, *samples)

    samples = torch.rand(1, 9, 2, 1, 3, 2), torch.rand(1, 9, 2, 1, 3)
    torch.compiler.reset()
    compiled = torch.compile(attend, backend="aot_eager", fullgraph=True, dynamic=True)
    for stance, image in (
        ("default", torch.randn(1, 5, 7, 2, 4)),
        ("fail_on_recompile", torch.randn(1, 8, 6, 2, 4)),
    ):
        with torch.compiler.set_stance(stance):
            assert_identical(compiled(image, *samples), attend(image, *samples))
