"""The targets of OpenPCDet's `CenterHead`."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

import driveops
from driveops.compat._speedup import Declined, Original
from driveops.compat._speedups.batches import uploaded
from driveops.compat._speedups.tasks import by_task, heatmaps_by_task, require_center_settings

_TINY = 1e-30  # cells: a side that gives the least radius, which the library gives to one that is not finite


def assign_targets(
    original: Original, head: Any, gt_boxes: Tensor, feature_map_size: Any = None, **kwargs: Any
) -> dict[str, list[Tensor]]:
    config, tasks = head.model_cfg.TARGET_ASSIGNER_CONFIG, [len(each) for each in head.class_names_each_head]
    original.require_kernels(gt_boxes)
    original.require_compared(head.assign_target_of_single_head)
    require_center_settings(tasks, config.GAUSSIAN_OVERLAP, config.MIN_RADIUS)
    if gt_boxes.dtype != torch.float32 or gt_boxes.requires_grad or gt_boxes.shape[-1] < 8:
        raise Declined("its boxes are not float32 constants of 8 or more columns")
    table = uploaded(_label_table(head.class_names, head.class_names_each_head), torch.int64, gt_boxes.device)
    labels, within_task = table[gt_boxes[..., -1].long()].unbind(-1)
    # The library leaves its labels within the tasks in the batch, where a second stage reads them.
    gt_boxes[..., -1] = within_task.where(labels >= 0, gt_boxes[..., -1])

    height, width = map(int, feature_map_size)
    stride = config.FEATURE_MAP_STRIDE
    grid = head.point_cloud_range[:2], head.voxel_size[:2], (stride, stride), (width - 0.5, height - 0.5)
    # The divisors are tensors, because CUDA multiplies by the reciprocal of a number.
    origin, voxel, factor, last = uploaded(
        [[*map(float, each)] for each in grid], torch.float32, labels.device
    )
    positions = ((gt_boxes[..., :2] - origin) / voxel / factor).clamp(min=0).minimum(last)
    # Its radius multiplies the sides in the other order, which can change the truncated value.
    sides = (gt_boxes[..., 3:5] / voxel / factor).flip(-1).nan_to_num(_TINY, _TINY)
    # The logarithms of the true sizes travel as extras.
    extras = gt_boxes[..., 3:6].log(), gt_boxes[..., 7:-1]
    in_cells = torch.cat([positions, gt_boxes[..., 2:3], sides, gt_boxes[..., 5:7], *extras], dim=-1)
    targets = driveops.center_targets(
        in_cells,
        labels,
        tasks,
        (height, width),
        (1.0, 1.0),
        (0.0, 0.0),
        max_boxes=config.NUM_MAX_OBJS,
        min_overlap=config.GAUSSIAN_OVERLAP,
        min_radius=config.MIN_RADIUS,
        log_sizes=False,
    )
    found = targets.regression.transpose(0, 1)
    center, _, sine, cosine, log_sizes, others = found.tensor_split([3, 6, 7, 8, 11], dim=-1)
    regression = torch.cat([center, log_sizes, cosine, sine, others], dim=-1)
    samples = torch.arange(len(gt_boxes), device=gt_boxes.device)[:, None, None]
    return {
        "heatmaps": heatmaps_by_task(targets.heatmaps, tasks),
        "target_boxes": by_task(regression.transpose(0, 1)),
        "inds": by_task(targets.indices),
        "masks": by_task(targets.mask.long()),
        "heatmap_masks": [],
        # An empty slot's -1 picks the row of zeros.
        "target_boxes_src": by_task(pad(gt_boxes, (0, 0, 0, 1))[samples, targets.box_indices]),
    }


def _label_table(class_names: Sequence[str], tasks: Sequence[Sequence[str]]) -> list[tuple[int, int]]:
    """For the background and each class: its label through all tasks or -1, and that in its task, from 1."""
    names, table = ["bg", *class_names], []
    for name in names:
        entry, first, current = (-1, 0), 0, name
        for members in tasks:
            if current in members:
                if entry[0] >= 0:
                    raise Declined(
                        "its heads' classes are out of order, and it gives some boxes to two heads"
                    )
                entry = first + members.index(current), members.index(current) + 1
                current = names[entry[1]]  # later tasks take the new label for one of the data set
            first += len(members)
        table.append(entry)
    return table
