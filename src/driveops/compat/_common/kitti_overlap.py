"""The overlaps of the KITTI metric. The module that this replaces compiles kernels with numba's CUDA."""

import numpy
import torch
from numpy.typing import NDArray

import driveops
from driveops.compat._common.overlap import as_native

__all__ = ["rotate_iou_gpu_eval"]


def rotate_iou_gpu_eval(
    boxes: NDArray[numpy.floating],
    query_boxes: NDArray[numpy.floating],
    criterion: int = -1,
    device_id: int = 0,
) -> NDArray[numpy.float32]:
    """float32 `[N, K]`, for NumPy rows of x, y, two sizes and an angle away from +y. It runs on the CPU.

    Criterion -1 is IoU, 0 divides by the query's area, 1 by the box's, and any other gives the area. Natively
    `box_iou_rotated`. Unlike numba's kernel, it is right where edges coincide.
    """
    if len(boxes) == 0 or len(query_boxes) == 0:
        return numpy.zeros((len(boxes), len(query_boxes)), numpy.float32)
    first, second = (
        as_native("rotate_iou_gpu_eval", torch.from_numpy(rows.astype("float32")), "xywhr", clockwise=False)
        for rows in (boxes, query_boxes)
    )
    if criterion == 0:
        overlaps = driveops.box_iou_rotated(second, first, mode="iof").T
    else:
        mode = {-1: "iou", 1: "iof"}.get(criterion, "intersection")
        overlaps = driveops.box_iou_rotated(first, second, mode=mode)
    return overlaps.float().contiguous().numpy()
