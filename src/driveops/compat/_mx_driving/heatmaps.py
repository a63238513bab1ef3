"""mx_driving's training targets for CenterPoint heads. `boxes` may be empty."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional as F

from driveops.compat._common.arguments import Number, integer, require_axes, widened

_BATCH_CELLS = 2**16  # of windows drawn at once, unless one alone has more


def _counts(name: str, **values: Number) -> list[int]:
    for argument, value in values.items():
        if integer(value) < 0:
            raise ValueError(f"{name}: {argument} must be at least 0, got {value}")
    return [integer(value) for value in values.values()]


def _truncated(values: Tensor) -> Tensor:
    """Casting NaN or too large a number gives what the device pleases."""
    return values.nan_to_num().clamp(-(2**30), 2**30).int()


def _radii(extents: Tensor, overlap: float) -> Tensor:
    """CenterNet's three expressions. They do not solve its quadratics, but training recipes rely on them."""
    total, area = extents.sum(dim=1), extents.prod(dim=1)
    shifted = (total + (total.square() - 4 * area * (1 - overlap) / (1 + overlap)).sqrt()) / 2
    shrunk = total + (total.square() - 4 * area * (1 - overlap)).sqrt()
    grown = ((overlap * total).square() + 4 * overlap * (1 - overlap) * area).sqrt() - overlap * total
    return shifted.minimum(shrunk).minimum(grown)


@torch.no_grad()
def npu_gaussian(
    boxes: Tensor,
    out_size_factor: Number,
    gaussian_overlap: Number,
    min_radius: Number,
    voxel_size_x: Number,
    voxel_size_y: Number,
    pc_range_x: Number,
    pc_range_y: Number,
    feature_map_size_x: Number,
    feature_map_size_y: Number,
    norm_bbox: bool = True,
    with_velocity: bool = True,
    flip_angle: bool = False,
    max_objs: Number = 500,
) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor]:
    """Cells `[n, 2]` and radii `[n]` of the first `max_objs` boxes, then mask, flat cells and targets.

    The last three have `max_objs` rows, of zeros where a box is missing, off the map or without area.
    Columns after the seventh are copied, whatever `with_velocity` says.

    The radius is CenterNet's, and cells are truncated towards 0. The targets have one more column than
    `boxes`.
    """
    name = "npu_gaussian"
    if boxes.ndim != 2 or boxes.shape[1] < 7:
        raise ValueError(f"{name}: boxes must be [N, 7 or more], got {list(boxes.shape)}")
    width, height, num_rows = _counts(
        name, feature_map_size_x=feature_map_size_x, feature_map_size_y=feature_map_size_y, max_objs=max_objs
    )
    boxes = widened(name, "boxes", boxes[:num_rows])
    # The divisors are tensors: CUDA multiplies by the reciprocal of a number, which moves cell borders.
    grid = pc_range_x, pc_range_y, voxel_size_x, voxel_size_y, out_size_factor, out_size_factor, width, height
    origin, voxel, factor, map_size = boxes.new_tensor([float(value) for value in grid]).view(4, 2)
    centres, extents = (boxes[:, :2] - origin) / voxel / factor, boxes[:, 3:5] / voxel / factor
    valid = ((extents > 0) & (centres > -1) & (centres < map_size)).all(dim=1)
    cells = _truncated(centres)
    radii = _truncated(_radii(extents, float(gaussian_overlap))).clamp(min=integer(min_radius))

    box_sizes, yaw = boxes[:, 3:6].log() if norm_bbox else boxes[:, 3:6], boxes[:, 6:7]
    heading = (yaw.cos(), yaw.sin()) if flip_angle else (yaw.sin(), yaw.cos())
    targets = torch.cat([centres - cells, boxes[:, 2:3], box_sizes, *heading, boxes[:, 7:]], dim=1)
    flat_cells, unused = cells[:, 1].long() * width + cells[:, 0], num_rows - len(boxes)
    return (
        cells,
        radii,
        F.pad(valid.byte(), (0, unused)),
        F.pad(flat_cells.where(valid, 0), (0, unused)),
        F.pad(targets.where(valid[:, None], 0), (0, 0, 0, unused)),
    )


def _window(centres: Tensor, radii: Tensor, size: int, span: int) -> tuple[Tensor, Tensor]:
    """Along one axis, `[n, span]` cells on the map and their squared distances, infinite past the radius."""
    steps = torch.arange(min(span, size), device=centres.device)
    cells = ((centres - radii).clamp(min=0)[:, None] + steps).clamp(max=size - 1)
    distances = (cells - centres[:, None]).abs()
    return cells, distances.float().square().where(distances <= radii[:, None], torch.inf)


def _draw(heatmap: Tensor, planes: Tensor, centres: Tensor, radii: Tensor, span: int) -> None:
    """Raises `heatmap` to Gaussians whose windows are at most `span` cells wide. `centres` is `[2, n]`."""
    _, height, width = heatmap.shape
    columns, along_x = _window(centres[0], radii, width, span)
    rows, along_y = _window(centres[1], radii, height, span)
    sigma = (2 * radii[:, None, None] + 1).float() / 6
    values = ((along_y[:, :, None] + along_x[:, None]) / (-2 * sigma.square())).exp()
    cells = (planes[:, None] * height + rows)[:, :, None] * width + columns[:, None]
    heatmap.view(-1).scatter_reduce_(0, cells.flatten(), values.flatten(), "amax")


def npu_draw_gaussian_to_heatmap(
    mask: Tensor,
    cur_class_id: Tensor,
    center_int: Tensor,
    radius: Tensor,
    feature_map_size_x: Number,
    feature_map_size_y: Number,
    num_classes: Number,
) -> Tensor:
    """`[num_classes, y, x]`: the maximum of Gaussians that are 1 at their centres. Classes count from 1.

    Other classes are skipped. `center_int` is `[2, N]`. Windows are clipped to the map, wherever their
    centres are. A box costs its window, and at most the map. It waits for a GPU.
    """
    name = "npu_draw_gaussian_to_heatmap"
    require_axes(
        name, radius=(radius, "N"), cur_class_id=(cur_class_id, "N"), center_int=(center_int, "2, N")
    )
    if mask.ndim != 1 or len(mask) < len(radius):
        raise ValueError(f"{name}: mask must be [{len(radius)} or more], got {list(mask.shape)}")
    width, height, depth = _counts(
        name,
        feature_map_size_x=feature_map_size_x,
        feature_map_size_y=feature_map_size_y,
        num_classes=num_classes,
    )
    heatmap = radius.new_zeros((depth, height, width), dtype=torch.float32)
    planes = cur_class_id.long() - 1
    drawn = ((mask[: len(radius)] != 0) & (planes >= 0) & (planes < depth) & (radius >= 0)).nonzero()[:, 0]
    # Largest first, each batch has windows of its first box's size. So padding adds one batch's work at most.
    radii, order = radius[drawn].long().sort(descending=True)
    planes, centres = planes[drawn[order]], center_int[:, drawn[order]].long()
    host_radii, first = radii.tolist(), 0
    while first < len(host_radii):
        span = 2 * host_radii[first] + 1
        window_cells = max(min(span, width) * min(span, height), 1)
        batch = slice(first, first + max(_BATCH_CELLS // window_cells, 1))
        _draw(heatmap, planes[batch], centres[:, batch], radii[batch], span)
        first = batch.stop
    return heatmap


def npu_assign_target_of_single_head(
    boxes: Tensor,
    cur_class_id: Tensor,
    num_classes: Number,
    out_size_factor: Number,
    gaussian_overlap: Number,
    min_radius: Number,
    voxel_size: Sequence[Number],
    pc_range: Sequence[Number],
    feature_map_size: Sequence[Number],
    norm_bbox: bool = True,
    with_velocity: bool = True,
    flip_angle: bool = False,
    max_objs: Number = 500,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """`npu_gaussian`, drawn: the heat map, regression targets, flat cells and mask. Lists start with x, y.

    A centre off the map is dropped, where OpenPCDet clamps it.
    """
    require_axes("npu_assign_target_of_single_head", boxes=(boxes, "N, W"), cur_class_id=(cur_class_id, "N"))
    width, height = feature_map_size[0], feature_map_size[1]
    grid = voxel_size[0], voxel_size[1], pc_range[0], pc_range[1], width, height
    cells, radii, mask, flat_cells, targets = npu_gaussian(
        boxes,
        out_size_factor,
        gaussian_overlap,
        min_radius,
        *grid,
        norm_bbox,
        with_velocity,
        flip_angle,
        max_objs,
    )
    classes = cur_class_id[: len(radii)]
    heatmap = npu_draw_gaussian_to_heatmap(mask, classes, cells.T, radii, width, height, num_classes)
    return heatmap, targets, flat_cells, mask


class GaussianFunction:
    apply = staticmethod(npu_gaussian)


class DrawGaussianToHeatmapFunction:
    apply = staticmethod(npu_draw_gaussian_to_heatmap)


class AssignTargetOfSingleHead:
    apply = staticmethod(npu_assign_target_of_single_head)
