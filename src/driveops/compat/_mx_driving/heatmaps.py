"""mx_driving's training targets for CenterPoint heads. `boxes` may be empty."""

from collections.abc import Sequence

import torch
from torch import Tensor

import driveops
from driveops.compat._common.arguments import Number, indices, integer, real, require_axes, widened


def _counts(name: str, **values: Number) -> list[int]:
    for argument, value in values.items():
        if integer(value) < 0:
            raise ValueError(f"{name}: {argument} must be at least 0, got {value}")
    return [integer(value) for value in values.values()]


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
    boxes = widened(name, "boxes", boxes[None, :num_rows])
    least_radius = max(integer(min_radius), 0)
    placed = driveops.center_targets(
        boxes,
        boxes.new_zeros(boxes.shape[:2], dtype=torch.int32),  # in one class, each box keeps its row
        1,
        (height, width),
        (real(voxel_size_x), real(voxel_size_y)),
        (real(pc_range_x), real(pc_range_y)),
        stride=real(out_size_factor),
        max_boxes=num_rows,
        min_overlap=real(gaussian_overlap),
        min_radius=least_radius,
        log_sizes=bool(norm_bbox),
        truncate=True,
    )
    targets, given = placed.regression[0, 0], slice(boxes.shape[1])
    if flip_angle:
        targets[:, 6:8] = targets[:, 6:8].flip(1)
    radii = placed.radii[0, 0, given].clamp(min=least_radius)
    return placed.cells[0, 0, given], radii, placed.mask[0, 0].byte(), placed.indices[0, 0], targets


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
    centres are. A box costs its window, and at most the map.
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
    labels = (indices(cur_class_id) - 1).where(mask[: len(radius)] != 0, -1)
    peaks = indices(center_int).T[None], indices(radius)[None], labels[None]
    return driveops.draw_heatmaps(*peaks, depth, (height, width))[0]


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
