from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from driveops._arguments import as_floats, limit, repeated
from driveops._operator import define_operator


class CenterTargets(NamedTuple):
    """The results of `center_targets`, which describes them."""

    heatmaps: Tensor
    regression: Tensor
    indices: Tensor
    mask: Tensor
    box_indices: Tensor
    cells: Tensor
    radii: Tensor


def center_targets(
    boxes: Tensor,
    labels: Tensor,
    num_classes: int | Sequence[int],
    map_size: int | Sequence[int],
    voxel_size: Sequence[float],
    point_range: Sequence[float],
    *,
    stride: float = 1.0,
    max_boxes: int | None = None,
    min_overlap: float = 0.1,
    min_radius: int = 2,
    log_sizes: bool = True,
    truncate: bool = False,
) -> CenterTargets:
    """The training targets of CenterPoint's head, for a whole batch and all tasks.

    A task is a group of classes that share a regression branch. Its boxes take its K slots in their order.
    A box's position on the map is `(x - x_min) / voxel_size[0] / stride`, and likewise for y, in float32
    (float64 for float64 boxes). A box is masked, but keeps its slot, if that is off the map, or if its
    footprint has no area or is not finite. The others are drawn as by `draw_heatmaps`, with CenterNet's
    radius. The call never synchronizes with a GPU.

    Args:
        boxes: `[B, M, 7 + E]`, floating point: the centre x, y, z, the sizes dx, dy, dz, the yaw, and extras
            such as the velocity.
        labels: `[B, M]`, int32 or int64. One outside 0 to C - 1, such as -1, marks padding and takes no slot.
        num_classes: of each of T tasks, at most 64, or one number for one task. Labels run through the tasks,
            and C is the sum.
        map_size: `(H, W)` in cells, or one number for both, at most 2^24. Rows are y and columns are x.
        voxel_size: along x and y. A third number is ignored.
        point_range: `(x_min, y_min, z_min, x_max, y_max, z_max)`, or just the first two, which alone count.
        stride: the voxels along a side of a cell.
        max_boxes: K. A task's later boxes are left out, also from the heat maps. None or -1 for K = M.
        min_overlap: from 0 to 1. The more, the smaller the radii.
        min_radius: in cells.
        log_sizes: whether the sizes' targets are their logarithms.
        truncate: whether positions round to cells toward 0, as in mmdetection3d, and not down. A centre less
            than a cell before the map is then kept, with a negative offset.

    Returns:
        A named tuple without gradients.

        heatmaps: `[B, C, H, W]`, exactly 1 at the centres. `split(num_classes, dim=1)` gives the tasks' own.
        regression: `[B, T, K, 8 + E]`: the position minus the cell in x and y, then z, the three sizes, the
            yaw's sine and cosine, and the extras. 0 where masked.
        indices: `[B, T, K]` int64: `row * W + column`, to gather predictions with. 0 where masked.
        mask: `[B, T, K]` bool: true where the slot has targets.
        box_indices: `[B, T, K]` int64: which of the M boxes is in the slot, or -1.
        cells: `[B, T, K, 2]` int32: column and row, also off the map, within ±2^30. 0 in an empty slot.
        radii: `[B, T, K]` int32, also off the map, at most 2^30. -1 in an empty slot, and for a footprint
            that has no area or is not finite.

    Example:
        >>> boxes = torch.tensor([[[2.5, 1.25, -1, 1, 1, 1, 0], [9, 9, 0, 1, 1, 1, 0]]])
        >>> targets = center_targets(boxes, torch.tensor([[1, 0]]), 2, (2, 4), (1, 1), (0, 0))
        >>> targets.mask.tolist(), targets.indices.tolist(), targets.heatmaps[0, 1, 1, 2].item()
        ([[[True, False]]], [[[6, 0]]], 1.0)
        >>> targets.regression[0, 0, 0].tolist()
        [0.5, 0.25, -1.0, 0.0, 0.0, 0.0, 0.0, 1.0]
    """
    grid = repeated(map_size, 2), as_floats(voxel_size), as_floats(point_range), stride
    options = limit(max_boxes), min_overlap, min_radius, log_sizes, truncate
    return CenterTargets(*_op(boxes, labels, repeated(num_classes, 1), *grid, *options))


def _fake(
    boxes: Tensor,
    labels: Tensor,
    num_classes: list[int],
    map_size: list[int],
    voxel_size: list[float],
    point_range: list[float],
    stride: float,
    max_boxes: int,
    *options: Any,
) -> tuple[Tensor, ...]:
    batch_size, num_boxes, columns = boxes.shape
    slots = batch_size, len(num_classes), num_boxes if max_boxes < 0 else max_boxes
    return (
        boxes.new_empty(batch_size, sum(num_classes), *map_size),
        boxes.new_empty(*slots, columns + 1),
        boxes.new_empty(slots, dtype=torch.int64),
        boxes.new_empty(slots, dtype=torch.bool),
        boxes.new_empty(slots, dtype=torch.int64),
        boxes.new_empty(*slots, 2, dtype=torch.int32),
        boxes.new_empty(slots, dtype=torch.int32),
    )


_op = define_operator(
    "center_targets(Tensor boxes, Tensor labels, SymInt[] num_classes, SymInt[] map_size, float[] voxel_size,"
    " float[] point_range, float stride, SymInt max_boxes, float min_overlap, SymInt min_radius,"
    " bool log_sizes, bool truncate) -> (Tensor, Tensor, Tensor, Tensor, Tensor, Tensor, Tensor)",
    _fake,
)
