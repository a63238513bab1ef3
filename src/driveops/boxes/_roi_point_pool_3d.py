from torch import Tensor

from driveops.boxes._points_in_boxes import sample_points_in_boxes
from driveops.points._group_points import group_points


def roi_point_pool_3d(
    features: Tensor, points: Tensor, boxes: Tensor, num_samples: int, *, from_bottom: bool = False
) -> tuple[Tensor, Tensor]:
    """Gathers the features of a fixed number of points from each box, as in PointRCNN.

    It is `group_points` at the indices of `sample_points_in_boxes`. To get the points' positions too, make
    them the first three channels of `features`.

    Args:
        features: `[B, N, C]`, floating point.
        points: `[B, N, 3]`, floating point.
        boxes: `[B, M, 7]`, floating point: x, y and z of the centre, length, width, height, angle.
        num_samples: S, the points for each box; at least 1.
        from_bottom: as in `points_in_boxes`.

    Returns:
        `[B, M, S, C]`, differentiable in `features` to any order, and `[B, M]` bool, true for a box without
        points, which gets zeros.

    Example:
        >>> import torch
        >>> points = torch.tensor([[[0.0, 0, 0], [5, 5, 5], [1, 0, 0]]])
        >>> boxes = torch.tensor([[[0.0, 0, 0, 4, 1, 1, 0], [9, 0, 0, 4, 4, 1, 0]]])
        >>> pooled, is_empty = roi_point_pool_3d(torch.tensor([[[7.0], [8], [9]]]), points, boxes, 3)
        >>> pooled[..., 0].tolist(), is_empty.tolist()
        ([[[7.0, 9.0, 7.0], [0.0, 0.0, 0.0]]], [[False, True]])
    """
    try:
        samples = sample_points_in_boxes(points, boxes, num_samples, from_bottom=from_bottom)
    except ValueError as error:
        raise ValueError(str(error).replace("sample_points_in_boxes", "roi_point_pool_3d")) from None
    batch_size, num_points = points.shape[:2]
    if features.ndim != 3 or features.shape[:2] != points.shape[:2]:
        raise ValueError(
            f"roi_point_pool_3d: features must be [B={batch_size}, N={num_points}, C], "
            f"got {list(features.shape)}"
        )
    return group_points(features, samples), samples[..., 0] < 0
