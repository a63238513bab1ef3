"""Draws one panel each. Pixels come from the operators; outlines come from the boxes alone.

So the two line up when an operator is right. Dark blue is what no camera saw.

- bev_pool: camera colours, pooled on the ground plane and at LiDAR returns. Objects lie in their boxes.
- grid_sample_3d: that volume after the vehicle has driven on and turned. Objects are still in their boxes.
- anchor_response_flags: every box centre is in a pink cell, and every pink cell has a centre.
- roi_align_rotated: boxes cut out of the map. Each object faces up in its outline.
- deformable_aggregation: colours gathered from all cameras. The tiles repeat what lies under the dots.
"""

import torch
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.patches import Polygon, Rectangle
from matplotlib.patheffects import withStroke
from torch import Tensor

from driveops.cli.demo.bev import CELL, SIDE, BevGrid
from driveops.cli.demo.pipeline import Flags
from driveops.cli.frames import Frame, project
from driveops.cli.frames.boxes import from_box_axes
from driveops.cli.frames.camera import in_image

PAGE, INK, MUTED = "#10141f", "#f2f4f8", "#9aa5ba"
OUTLINE, FLAG = "#7dfcd8", "#ff3d8b"
_UNSEEN = (0.17, 0.21, 0.33)
_HALO = [withStroke(linewidth=2.5, foreground=PAGE)]
_SCALE_BAR = 10  # metres

# A footprint in fractions of length and width, drawn in one stroke that ends with a tick at its front.
_FOOTPRINT = (
    torch.tensor([[1, 0, 0], [1, 1, 0], [-1, 1, 0], [-1, -1, 0], [1, -1, 0], [1, 0, 0], [0.6, 0, 0]]) / 2
)
_VEHICLE = torch.tensor([[0.0, -1.4], [0.9, 1.2], [0.0, 0.6], [-0.9, 1.2]])  # metres right and down


def draw_map(axes: Axes, view: Tensor, grid: BevGrid, boxes: Tensor, chosen: list[int]) -> None:
    _show(axes, view, (0, SIDE, SIDE, 0))
    outlines = grid.to_pixels(from_box_axes(_FOOTPRINT * boxes[:, None, 3:6], boxes[:, None]))
    axes.add_collection(LineCollection(outlines.tolist(), colors=OUTLINE, linewidths=1.1))
    for number, outline in enumerate(outlines[chosen], start=1):
        x, y = outline[outline[:, 0].argmax()].tolist()
        axes.text(x + 3, y, str(number), va="center", weight="bold", path_effects=_HALO, clip_on=True)
    axes.add_patch(Polygon((grid.anchor + _VEHICLE / CELL).tolist(), facecolor=INK, edgecolor=PAGE))
    axes.plot([12, 12 + _SCALE_BAR / CELL], [SIDE - 12] * 2, color=INK, linewidth=2)
    axes.text(12, SIDE - 18, f"{_SCALE_BAR} m", path_effects=_HALO)


def draw_crop(axes: Axes, crop: Tensor, side: float, box: Tensor) -> None:
    _show(axes, crop, (-side / 2, side / 2, -side / 2, side / 2))
    ahead, left, _ = (_FOOTPRINT * box[3:6]).T.tolist()
    axes.plot(left, ahead, color=OUTLINE, linewidth=1.1)


def draw_key_points(axes: Axes, frame: Frame, points: Tensor) -> None:
    """The tile centres of `points` [rows, columns, P, 3] in the camera that sees most of them."""
    uv, _ = project(frame.cameras, points.mean(dim=2).flatten(0, 1))
    seen = in_image(uv)
    best = int(seen.sum(dim=0).argmax())
    camera, image = frame.cameras[best], frame.images[best]
    pixels = uv[seen[:, best], best] * torch.tensor([camera.width, camera.height])
    axes.imshow(image.permute(1, 2, 0).numpy(), extent=(0, camera.width, camera.height, 0), aspect="auto")
    axes.scatter(pixels[:, 0], pixels[:, 1], s=1.4, color=INK, alpha=0.75, linewidths=0)
    if len(pixels):
        _zoom(axes, pixels)


def draw_gathered(axes: Axes, tiles: Tensor, points: Tensor) -> None:
    """`tiles` [4, rows, columns], in the proportions of the section that `points` cover."""
    width = float((points[0, 0, 0] - points[0, -1, -1])[:2].norm()) or 1.0
    height = float(points[0, 0, 0, 2] - points[-1, 0, -1, 2]) or 1.0
    _show(axes, tiles, (0, width, height, 0))
    _zoom(axes, torch.tensor([[0, 0], [width, height]]))


def draw_flags(axes: Axes, image: Tensor, flags: Flags) -> None:
    _, height, width = image.shape
    axes.imshow(image.permute(1, 2, 0).numpy(), extent=(0, width, height, 0))
    axes.set_autoscale_on(False)
    axes.vlines(range(0, width, flags.stride), 0, height, colors=INK, linewidths=0.4, alpha=0.35)
    axes.hlines(range(0, height, flags.stride), 0, width, colors=INK, linewidths=0.4, alpha=0.35)
    for row, column in flags.cells.nonzero().tolist():
        corner = (column * flags.stride, row * flags.stride)
        axes.add_patch(Rectangle(corner, flags.stride, flags.stride, facecolor=(FLAG, 0.7), edgecolor=INK))
    for x1, y1, x2, y2 in flags.rectangles.tolist():
        axes.add_patch(Rectangle((x1, y1), x2 - x1, y2 - y1, fill=False, edgecolor=OUTLINE, linewidth=0.9))
    centres = (flags.rectangles[:, :2] + flags.rectangles[:, 2:]) / 2
    axes.scatter(centres[:, 0], centres[:, 1], s=14, color=OUTLINE, edgecolors=PAGE, linewidths=0.5, zorder=3)


def _show(axes: Axes, rgba: Tensor, extent: tuple[float, float, float, float]) -> None:
    """Draw `rgba` [4, H, W], whose colour is multiplied by its alpha, and fix the limits to it."""
    rgb = rgba[:3] + (1 - rgba[3]) * torch.tensor(_UNSEEN)[:, None, None]
    axes.imshow(rgb.clamp(0, 1).permute(1, 2, 0).numpy(), extent=extent)
    axes.set_autoscale_on(False)


def _zoom(axes: Axes, points: Tensor) -> None:
    """Frame `points` [n, 2] with a margin, undistorted and with y down."""
    panel = torch.tensor([axes.bbox.width, axes.bbox.height])
    low, high = points.amin(dim=0), points.amax(dim=0)
    reach = 0.6 * panel * ((high - low) / panel).max().clamp(min=1e-6)
    (left, top), (right, bottom) = ((low + high) / 2 - reach).tolist(), ((low + high) / 2 + reach).tolist()
    axes.set(xlim=(left, right), ylim=(bottom, top), aspect="auto", facecolor=_UNSEEN)
