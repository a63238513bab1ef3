"""One small job of driving perception for each operator. All maps are RGBA, with colour times alpha."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d, interpolate, pad

import driveops
from driveops.cli.demo.bev import CELL, LAYER_HEIGHT, LAYERS, SIDE, BevGrid, from_above
from driveops.cli.demo.check import Checker, near_border
from driveops.cli.demo.lift import lift
from driveops.cli.demo.targets import choose_boxes, image_boxes, key_points
from driveops.cli.frames import Camera, Frame, project
from driveops.cli.frames.boxes import stack_xyz

DRIVE_METRES, TURN_DEGREES = 4.0, 25.0
_CROP_SIZE = 64  # pixels
_SMALLEST_CROP = 5.0  # metres; a small object's heading shows only in its surroundings
_FINEST_LEVEL = (288, 512)
_LEVEL_WEIGHTS = (0.7, 0.2, 0.1)
_FLAG_COLUMNS = 32


@dataclass(frozen=True)
class Flags:
    rectangles: Tensor  # [m, 4]: x1, y1, x2, y2 in the first camera's image
    stride: int
    cells: Tensor  # [rows, columns] uint8


@dataclass(frozen=True)
class Results:
    grid: BevGrid
    view: Tensor  # [4, SIDE, SIDE]
    moved_grid: BevGrid
    moved_view: Tensor  # [4, SIDE, SIDE]
    chosen: list[int]  # the n boxes that get a close-up
    crop_sides: Tensor  # [n], metres
    crops: Tensor  # [n, 4, size, size]
    key_points: Tensor  # [n, rows, columns, P, 3]
    gathered: Tensor  # [n, 4, rows, columns]
    flags: Flags


def perceive(frame: Frame, checker: Checker) -> Results:
    grid = BevGrid.around(frame.cameras)
    moved_grid = grid.moved(DRIVE_METRES, TURN_DEGREES)
    chosen = choose_boxes(frame, grid)
    boxes = frame.boxes[chosen]
    crop_sides = (1.4 * boxes[:, 3:5].amax(dim=1)).clamp(min=_SMALLEST_CROP)
    points = key_points(boxes)

    volume = _pool(checker, frame, grid)
    view = from_above(volume)
    return Results(
        grid=grid,
        view=view,
        moved_grid=moved_grid,
        moved_view=from_above(_resample(checker, volume, grid, moved_grid)),
        chosen=chosen,
        crop_sides=crop_sides,
        crops=_crop(checker, view, grid, boxes, crop_sides),
        key_points=points,
        gathered=_gather(checker, frame, points),
        flags=_flag(checker, frame.cameras[0], frame.boxes),
    )


def _pool(checker: Checker, frame: Frame, grid: BevGrid) -> Tensor:
    """The mean colour of every voxel, [4, LAYERS, SIDE, SIDE]. The operator drops what is off the grid."""
    samples, colours = lift(frame, grid)
    columns, rows = grid.to_pixels(samples).unbind(dim=1)
    layers = samples[:, 2] / LAYER_HEIGHT + 0.5
    arguments = {
        "feats": pad(colours, (0, 1), value=1.0).requires_grad_(),
        "coords": torch.stack([rows, columns, layers, torch.zeros_like(rows)], dim=1).floor().long(),
        "grid_size": (1, LAYERS, SIDE, SIDE),
    }
    return _mean_colour(checker.call("bev_pool", arguments)[0], alpha_dim=0)


def _resample(checker: Checker, volume: Tensor, grid: BevGrid, moved_grid: BevGrid) -> Tensor:
    """`volume`, which lies on `grid`, on `moved_grid`."""
    x, y = (grid.to_pixels(moved_grid.cell_centres()) / SIDE).unbind(dim=-1)
    z = (torch.arange(LAYERS) + 0.5) / LAYERS
    positions = 2 * stack_xyz(x, y, z[:, None, None])[None] - 1
    pixels = (positions.double() + 1) / 2 * torch.tensor([SIDE, SIDE, LAYERS]) - 0.5
    arguments = {"input": volume[None].requires_grad_(), "grid": positions.requires_grad_()}
    return checker.call("grid_sample_3d", arguments, ambiguous={"grid": near_border(pixels)})[0]


def _crop(checker: Checker, view: Tensor, grid: BevGrid, boxes: Tensor, sides: Tensor) -> Tensor:
    """A square of `view` around each box, turned so that the box faces up."""
    # The operator's output jumps from the edge pixel to 0 outside the map; an empty rim makes it continuous.
    rimmed = pad(view, (1, 1, 1, 1))
    x, y = (grid.to_pixels(boxes[:, :3]) + 1).unbind(dim=1)
    rois = torch.stack(
        [torch.zeros_like(x), x, y, sides / CELL, sides / CELL, boxes[:, 6] - grid.heading], dim=1
    )
    arguments = {
        "input": rimmed[None].requires_grad_(),
        "rois": rois,
        "output_size": _CROP_SIZE,
        "sampling_ratio": 2,
    }
    return checker.call("roi_align_rotated", arguments)


def _gather(checker: Checker, frame: Frame, points: Tensor) -> Tensor:
    """The mean colour at each tile's key points, over all cameras and levels. A tile is one anchor."""
    features, shapes, starts = driveops.pack_feature_maps(_pyramid(frame.images))
    locations, _ = project(frame.cameras, points.flatten(0, 2)[None])  # [1, A, P, K, 2]
    weights = torch.tensor(_LEVEL_WEIGHTS)[:, None].repeat(*locations.shape[:-1], 1, 1)
    pixels = locations.double()[..., None, :] * shapes.flip(-1) - 0.5  # [1, A, P, K, L, 2]
    arguments = {
        "features": features.requires_grad_(),
        "spatial_shapes": shapes,
        "level_start_index": starts,
        "sampling_locations": locations.requires_grad_(),
        "weights": weights.requires_grad_(),
    }
    ambiguous = {"sampling_locations": near_border(pixels).any(dim=-2)}
    sums = checker.call("deformable_aggregation", arguments, ambiguous)
    return _mean_colour(sums.reshape(*points.shape[:3], 4).permute(0, 3, 1, 2), alpha_dim=1)


def _pyramid(images: list[Tensor]) -> list[Tensor]:
    """One [1, K, 4, H, W] a level, each half the size of the last."""
    resized = [
        interpolate(image[None] / 255, _FINEST_LEVEL, mode="bilinear", antialias=True) for image in images
    ]
    finest = pad(torch.cat(resized), (0, 0, 0, 0, 0, 1), value=1.0)
    return [avg_pool2d(finest, 2**level)[None] for level in range(len(_LEVEL_WEIGHTS))]


def _flag(checker: Checker, camera: Camera, boxes: Tensor) -> Flags:
    """The cells of a detector's feature map that are responsible for the boxes in `camera`."""
    rectangles = image_boxes(camera, boxes)
    stride = -(-camera.width // _FLAG_COLUMNS)
    size = (-(-camera.height // stride), -(-camera.width // stride))
    arguments = {"boxes": rectangles, "featmap_size": size, "stride": (stride, stride), "num_base_anchors": 1}
    return Flags(rectangles, stride, checker.call("anchor_response_flags", arguments).view(size))


def _mean_colour(sums: Tensor, alpha_dim: int) -> Tensor:
    """Divide RGBA `sums` by their alpha, the sum of the weights. Where that is 0, so is the result."""
    return sums / sums.narrow(alpha_dim, 3, 1).clamp(min=1e-6)
