import itertools
import json
import math
from pathlib import Path

import pytest
import torch
from harness import assert_identical, assert_matches_reference, evaluate

from driveops import points_in_boxes, points_in_boxes_mask, reference, roi_aware_pool_3d, roi_point_pool_3d
from driveops.cli.frames import read_frame
from driveops_testing.families.boxes import scene
from driveops_testing.operators import points_in_boxes_mask as mask_record
from driveops_testing.operators import sample_points_in_boxes as sample_record

pytestmark = pytest.mark.usefixtures("variant")


def test_the_length_turns_from_x_towards_y():
    box = torch.tensor([[[10, 20, 5, 6, 1, 2, math.pi / 4]]])
    points = torch.tensor([[[12, 22, 5], [12, 18, 5], [10, 20, 5.9], [10, 20, 6.1], [10, 20, 4.1]]])
    assert points_in_boxes(points, box).tolist() == [[0, -1, 0, -1, 0]]


@pytest.mark.parametrize("dtype", [torch.float16, torch.float32, torch.float64], ids=str)
def test_every_face_is_inside_and_the_next_number_is_not(dtype):
    box = torch.tensor([[[64, -64, 32, 4, 2, 1, 0]]], dtype=dtype)
    for axis, sign in itertools.product(range(3), (-1, 1)):
        points = box[..., :3].repeat(1, 2, 1)
        points[0, :, axis] += sign * box[0, 0, 3 + axis] / 2
        points[0, 1, axis] = torch.nextafter(points[0, 1, axis], points.new_tensor(sign * math.inf))
        assert points_in_boxes(points, box).tolist() == [[0, -1]]


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
@pytest.mark.parametrize("sign", [1, -1])
def test_a_tall_box_ends_at_its_face(dtype, sign):
    """The distance from the centre is the same number for all three points."""
    box = torch.tensor([[[0, 0, sign * 2.0**60, 2, 2, 2.0**61, 0]]], dtype=dtype)
    points = torch.tensor([[[0, 0, -0.125], [0, 0, 0], [0, 0, 0.125]]], dtype=dtype) * sign
    for locate in points_in_boxes, reference.points_in_boxes:
        assert locate(points, box).tolist() == [[-1, 0, 0]]
    assert roi_point_pool_3d(points, points, box, 1)[0].flatten().tolist() == [0, 0, 0]
    assert roi_aware_pool_3d(points * sign, points, box, 1, mode="mean")[..., 2].item() == 0.0625


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
def test_boxes_from_the_bottom_hold_what_lies_between_their_faces(dtype):
    """For `compat`. Each box is tried with the faces of all, and the numbers beside those."""
    bottoms, heights = [0, 0.1, -1.7, 100.3, -(2.0**60)], [0, 1e-10, 0.3, 1.7, 1e9, 2.0**60, -1]
    bottom, height = torch.cartesian_prod(torch.tensor(bottoms), torch.tensor(heights)).to(dtype).unbind(1)
    faces = torch.cat([bottom, bottom + height]).float()
    z = torch.cat([faces, faces.nextafter(faces - 1e30), faces.nextafter(faces + 1e30)]).to(dtype)
    boxes, points = torch.ones(1, len(bottom), 7, dtype=dtype), torch.ones(1, len(z), 3, dtype=dtype)
    boxes[0, :, 2], boxes[0, :, 5], points[0, :, 2] = bottom, height, z
    expected = (z[:, None] >= bottom) & (z[:, None] <= bottom.double() + height) & (height >= 0)

    ops = torch.ops.driveops
    assert_identical(ops.points_in_boxes_mask(points, boxes, True)[0], expected)
    assert_identical(ops.points_in_boxes(points, boxes, True)[0] >= 0, expected.any(dim=1))
    assert_identical(ops.sample_points_in_boxes(points, boxes, 1, True)[0, :, 0] >= 0, expected.any(dim=0))
    pooled = ops.roi_aware_pool_3d(torch.eye(len(z))[None], points, boxes, [1, 1, 1], 0, -1, True, True)
    assert_identical(pooled.view(len(bottom), len(z)).T > 0, expected)


def test_calls_without_the_origin_mean_the_centre():
    """As those in stored programs do."""
    arguments = scene(1, 50, 4)
    points, boxes, ops = arguments["points"], arguments["boxes"], torch.ops.driveops
    assert_identical(ops.points_in_boxes(points, boxes), reference.points_in_boxes(points, boxes))
    features = points.clone().requires_grad_()
    pooled = ops.roi_aware_pool_3d(features, points, boxes, [2, 2, 2], 1, -1, False)
    expected = reference.roi_aware_pool_3d(features, points, boxes, 2, mode="mean")
    torch.testing.assert_close(*(torch.autograd.grad(each.sum(), features) for each in (pooled, expected)))


def test_padding_holds_not_even_the_origin():
    boxes = torch.tensor([[[0.0] * 7, [0, 0, 0, -1, -1, 1, 0], [0, 0, 0, 1, 1, 1, 0]]])
    assert points_in_boxes_mask(torch.zeros(1, 1, 3), boxes).tolist() == [[[False, False, True]]]


def test_float64_points_at_map_coordinates():
    """float32 has steps of half a metre here."""
    arguments = scene(1, 500, 9)
    for tensor in arguments.values():
        tensor[..., :2] += 5e6
    assert_matches_reference(mask_record.OP, arguments)


@pytest.mark.parametrize("count", [127, 128, 129, 255, 256, 257, 1023, 1024, 1025])
def test_point_counts_around_each_width(count):
    arguments = scene(2, count, 5)
    arguments["points"] = arguments["points"].sort(dim=1).values  # so that boxes miss whole blocks
    arguments["boxes"][:, 0] = torch.tensor([0, 0, 0, 9, 9, 9, 0.1])
    assert_matches_reference(mask_record.OP, arguments)
    for num_samples in 1, count - 1, 600:
        assert_matches_reference(sample_record.OP, arguments | {"num_samples": num_samples})


@pytest.mark.frames
def test_the_counts_of_nuscenes():
    folder = Path(__file__).parents[3] / "shared/frames/nuscenes"
    expected = torch.tensor(
        [box["num_lidar_pts"] for box in json.loads((folder / "frame.json").read_bytes())["boxes"]]
    )
    frame = read_frame(folder)
    counts = points_in_boxes_mask(frame.points[None, :, :3], frame.boxes[None])[0].sum(dim=0)
    assert len(counts) == 69
    assert (counts == expected).sum() >= 61


@pytest.mark.parametrize("num_points", [0, 40])
def test_pooling_gathers_the_sampled_rows(num_points):
    arguments = {
        "features": torch.randn(2, num_points, 3).double(),
        **scene(2, num_points, 9),
        "num_samples": 4,
    }

    def by_loops(features, **others):
        samples = reference.sample_points_in_boxes(**others)
        rows = [
            features[batch, point] if point >= 0 else features.new_zeros(3)
            for batch in range(2)
            for point in samples[batch].flatten()
        ]
        return torch.stack(rows).view(2, 9, 4, 3)

    pooled = evaluate(lambda **inputs: roi_point_pool_3d(**inputs)[0], arguments, ["features"])
    assert_identical(pooled, evaluate(by_loops, arguments, ["features"]))
    is_empty = roi_point_pool_3d(**arguments)[1]
    assert_identical(is_empty, (pooled["output"] == 0).flatten(2).all(dim=2))
    assert is_empty.any()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"points": torch.zeros(2, 50, 2)}, r"points must be \[B, N, 3\], got \[2, 50, 2\]"),
        ({"boxes": torch.zeros(1, 9, 7)}, r"boxes must be \[B=2, M, 7\], got \[1, 9, 7\]"),
        ({"features": torch.zeros(2, 49, 1)}, r"features must be \[B=2, N=50, C\], got \[2, 49, 1\]"),
        ({"num_samples": 0}, "num_samples must be at least 1, got 0"),
    ],
)
def test_bad_arguments(change, message):
    with pytest.raises(ValueError, match=f"^roi_point_pool_3d: {message}"):
        roi_point_pool_3d(**{"features": torch.zeros(2, 50, 1)} | sample_record.OP.arguments() | change)
