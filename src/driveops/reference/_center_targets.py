from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional as F

from driveops._arguments import limit, repeated
from driveops.boxes._center_targets import CenterTargets
from driveops.reference._draw_heatmaps import _draw

_MAX_CELLS = 2**30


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
    tasks, (height, width) = repeated(num_classes, 1), repeated(map_size, 2)
    num_slots = labels.shape[1] if limit(max_boxes) < 0 else limit(max_boxes)
    box_indices = _slots(labels, tasks, num_slots)
    # An empty slot's -1 picks a last row of zeros.
    samples = torch.arange(len(boxes), device=boxes.device)[:, None, None]
    boxes = F.pad(boxes.detach(), (0, 0, 0, 1))[samples, box_indices]
    labels = F.pad(labels, (0, 1))[samples, box_indices]

    voxel, origin = (boxes.new_tensor([float(each[0]), float(each[1])]) for each in (voxel_size, point_range))
    positions, footprints = (boxes[..., :2] - origin) / voxel / stride, boxes[..., 3:5] / voxel / stride
    whole = positions.trunc() if truncate else positions.floor()
    cells = (
        whole.nan_to_num(-_MAX_CELLS).clamp(-_MAX_CELLS, _MAX_CELLS).long() * (box_indices >= 0)[..., None]
    )
    has_radius = (positions.isfinite() & footprints.isfinite() & (footprints > 0)).all(dim=-1)
    radii = _radii(footprints, min_overlap).clamp(min_radius, _MAX_CELLS).where(has_radius, -1).int()
    columns, rows = cells.unbind(-1)
    mask = has_radius & (columns >= 0) & (columns < width) & (rows >= 0) & (rows < height)

    sizes, yaw = boxes[..., 3:6].log() if log_sizes else boxes[..., 3:6], boxes[..., 6:7]
    regression = torch.cat(
        [positions - whole, boxes[..., 2:3], sizes, yaw.sin(), yaw.cos(), boxes[..., 7:]], -1
    )
    peaks = cells.flatten(1, 2), radii.flatten(1), labels.where(mask, -1).flatten(1)
    return CenterTargets(
        _draw(*peaks, sum(tasks), map_size, boxes.dtype),
        regression.where(mask[..., None], 0),
        (rows * width + columns).where(mask, 0),
        mask,
        box_indices,
        cells.int(),
        radii,
    )


def _slots(labels: Tensor, tasks: Sequence[int], num_slots: int) -> Tensor:
    box_indices = labels.new_full((len(labels), len(tasks), num_slots), -1, dtype=torch.int64)
    for sample, own in enumerate(labels):
        for task, count in enumerate(tasks):
            first = sum(tasks[:task])
            members = ((own >= first) & (own < first + count)).nonzero()[:num_slots, 0]
            box_indices[sample, task, : len(members)] = members
    return box_indices


def _radii(footprints: Tensor, overlap: float) -> Tensor:
    """CenterNet's three expressions, for a box that is shifted, shrunk or grown."""
    total, area = footprints.sum(dim=-1), footprints.prod(dim=-1)
    shifted = (total + (total.square() - 4 * area * (1 - overlap) / (1 + overlap)).clamp(min=0).sqrt()) / 2
    shrunk = total + (total.square() - 4 * area * (1 - overlap)).clamp(min=0).sqrt()
    grown = ((overlap * total).square() + 4 * overlap * (1 - overlap) * area).sqrt() - overlap * total
    return shifted.minimum(shrunk).minimum(grown)
