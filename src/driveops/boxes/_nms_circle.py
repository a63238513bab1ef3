from typing import Any

import torch
from torch import Tensor

from driveops._arguments import limit
from driveops._operator import define_operator


def nms_circle(
    centers: Tensor,
    scores: Tensor,
    radius: float | Tensor,
    *,
    labels: Tensor | None = None,
    max_count: int | None = None,
    padded: bool = False,
) -> Tensor:
    """Non-maximum suppression by the distance between centres, as in CenterPoint.

    Centres are visited by descending score, ties by ascending index, and NaN scores last. Each is kept unless
    one already kept is within the radius; equal is within. Squared distances are in float32, unless the
    centres are float64. A centre that is not finite is near nothing, and so is kept.

    Time and memory are linear in N on every device, however the centres crowd. On CUDA a sample gets one
    block of threads, so a batch is faster than labels that keep its samples apart.

    Args:
        centers: `[N, 2]` or `[B, N, 2]`, floating point: x and y, such as `boxes[..., :2]`. There are under
            2^29 in all. A batch needs `padded=True`.
        scores: `[N]` or `[B, N]`, floating point.
        radius: finite and at least 0. It is a distance, where mmdetection3d's `min_radius` is a squared one.
            A floating-point tensor `[L]` gives the radius of each label from 0 to L - 1.
        labels: like `scores`, int32 or int64. Centres with different labels do not suppress each other.
        max_count: stops when a sample has so many. None or -1 for no limit.
        padded: if true, the result is padded with -1 to `max_count`, or else to N. Its size is then static,
            so the call does not synchronize with a GPU, and works in a CUDA graph and under `vmap`.

    Returns:
        `[K]` or `[B, K]` int64: the indices of each sample's kept centres, by descending score.

    Raises:
        ValueError: if a tensor `radius` has no valid entry for a label. On CUDA, all centres of that label
            are kept instead.

    Example:
        >>> centers = torch.tensor([[0.0, 0], [3, 0], [0, 0], [3, 0]])
        >>> scores, labels = torch.tensor([0.5, 0.9, 0.4, 0.1]), torch.tensor([0, 0, 1, 1])
        >>> nms_circle(centers, scores, torch.tensor([4.0, 1.0]), labels=labels).tolist()
        [1, 2, 3]
    """
    radii = (0.0, radius) if isinstance(radius, Tensor) else (radius, None)
    kept: Tensor = _op(centers, scores, *radii, labels, limit(max_count), padded)
    return kept if padded else kept.masked_select(kept >= 0)


def _fake(
    centers: Tensor, scores: Tensor, radius: float, radii: Any, labels: Any, max_count: int, padded: bool
) -> Tensor:
    count = centers.shape[-2]
    length = count if max_count < 0 else max_count if padded else torch.sym_min(count, max_count)
    return centers.new_empty(*centers.shape[:-2], length, dtype=torch.int64)


# Each row of the result ends in -1s. `radii`, if given, takes the place of `radius`.
_op = define_operator(
    "nms_circle(Tensor centers, Tensor scores, float radius, Tensor? radii, Tensor? labels,"
    " SymInt max_count, bool padded) -> Tensor",
    _fake,
)
