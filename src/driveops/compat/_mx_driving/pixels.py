"""mx_driving's grouping of pixels by their embeddings. It is not mmcv's, which grows connected regions."""

import torch
from torch import Tensor

import driveops
from driveops.compat._common.arguments import Number, integer, require_axes, widened
from driveops.interop import needs_float64


def _means(values: Tensor, labels: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """For each label, the float64 mean of its rows, which is NaN if there are none, and their number."""
    counts = labels.bincount(minlength=count)
    sums = values.new_zeros((count, values.shape[1]), dtype=torch.float64)
    return sums.index_add_(0, labels, values.double()) / counts[:, None], counts


@torch.no_grad()
@needs_float64
def pixel_group(
    score: Tensor,
    mask: Tensor,
    embedding: Tensor,
    kernel_label: Tensor,
    kernel_contour: Tensor,
    kernel_region_num: Number,
    distance_threshold: Number,
) -> list[list[float]]:
    """For each label, `[mean score, count, x, y, x, y, ...]`. Label 0 and empty ones give `[0, 0]`.

    An unlabelled pixel of `mask` takes the lowest label whose mean embedding is nearer than the threshold,
    whether or not the pixel is connected to that region. `kernel_contour` is not read.

    It follows the original's reference code, which reads `mask` where the Ascend kernel tests `score > 0.5`.
    `kernel_label` is not modified. It waits for a GPU.
    """
    name, count = "pixel_group", integer(kernel_region_num)
    require_axes(
        name,
        score=(score, "H, W"),
        mask=(mask, "H, W"),
        embedding=(embedding, "H, W, E"),
        kernel_label=(kernel_label, "H, W"),
    )
    labels, features = kernel_label.flatten().long(), widened(name, "embedding", embedding).flatten(0, 1)
    if count < 1 or ((labels < 0) | (labels >= count)).any():
        raise ValueError(
            f"{name}: kernel_label must be from 0 to kernel_region_num - 1, which is {count - 1}"
        )
    is_seed = labels > 0
    centres, _ = _means(features[is_seed], labels[is_seed], count)
    free = (mask.flatten().bool() & ~is_seed).nonzero()[:, 0]
    # Nothing is near the NaN of label 0 and of the empty labels.
    joining, joined = driveops.radius_pairs(
        centres.to(features), features[free], abs(float(distance_threshold)), max_neighbors=1
    )
    labels = labels.index_put((free[joining],), joined)

    pixels = labels.nonzero()[:, 0]
    labels, order = labels[pixels].sort(stable=True)
    pixels, width = pixels[order], score.shape[1]
    scores, counts = _means(score.flatten()[pixels, None], labels, count)
    headers = torch.cat([scores.where(counts[:, None] > 0, 0), counts[:, None]], dim=1).tolist()
    positions = torch.stack([pixels % width, pixels // width], dim=1).cpu().double().split(counts.tolist())
    return [header + group.flatten().tolist() for header, group in zip(headers, positions, strict=True)]


class PixelGroupFunction:
    apply = staticmethod(pixel_group)
