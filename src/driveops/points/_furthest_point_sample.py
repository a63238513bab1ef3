import torch
from torch import Tensor

from driveops._operator import define_operator


def furthest_point_sample(
    points: Tensor,
    num_samples: int,
    *,
    point_counts: Tensor | None = None,
    sample_counts: Tensor | None = None,
) -> Tensor:
    """Exact furthest (farthest) point sampling, as in PointRCNN and PV-RCNN.

    Each sample is the point furthest from all those before it. The first sample is the first finite point,
    and ties go to the lowest index. So once every position is taken, that point repeats. A point that is not
    finite is never chosen. Distances, limits and bad counts are as in `knn`.

    One thread or one CUDA block samples a cloud, since each sample depends on the last.

    Args:
        points: `[B, N, 3]`, or `[N, 3]` for stacked clouds or a single one. Floating point.
        num_samples: for each cloud. With `sample_counts` it is their sum, so that the result's size is known
            without synchronizing with a GPU.
        point_counts: `[B]`, int32 or int64: the sizes of stacked clouds.
        sample_counts: `[B]`, int32 or int64: a number of samples for each cloud, as for the sectors of
            PV-RCNN++. A cloud takes only as many steps as it has samples.

    Returns:
        `[B, num_samples]` int64, or `[num_samples]` for a single cloud: indices along the axis `N`. A cloud
        without finite points gives -1. With `sample_counts` the shape is `[num_samples]`, cloud after cloud.

    Raises:
        ValueError: if counts are negative or have another sum. On CUDA the result is all -1 instead.

    Example:
        >>> points = torch.tensor([[0.0, 0, 0], [1, 0, 0], [5, 0, 0], [3, 0, 0]])
        >>> furthest_point_sample(points, 3).tolist()
        [0, 2, 3]
        >>> point_counts, sample_counts = torch.tensor([1, 3]), torch.tensor([1, 2])
        >>> furthest_point_sample(points, 3, point_counts=point_counts, sample_counts=sample_counts).tolist()
        [0, 1, 2]
    """
    samples: Tensor = _from_points_op(points, point_counts, num_samples, sample_counts)
    return samples


def furthest_point_sample_from_distances(distances: Tensor, num_samples: int) -> Tensor:
    """Furthest point sampling from a distance matrix, such as 3DSSD's distances between features.

    Args:
        distances: `[B, N, N]`, floating point. Row `i` is read once point `i` is chosen. A point with NaN on
            the diagonal is never chosen, and any other NaN is ignored.
        num_samples: for each cloud.

    Returns:
        `[B, num_samples]` int64.

    Example:
        >>> distances = torch.tensor([[[0.0, 1, 4], [1, 0, 2], [4, 2, 0]]])
        >>> furthest_point_sample_from_distances(distances, 3).tolist()
        [[0, 2, 1]]
    """
    samples: Tensor = _from_distances_op(distances, num_samples)
    return samples


def _fake_from_points(
    points: Tensor, point_counts: Tensor | None, num_samples: int, sample_counts: Tensor | None = None
) -> Tensor:
    if sample_counts is not None:
        return points.new_empty(num_samples, dtype=torch.int64)
    batch = points.shape[:-2] if point_counts is None else point_counts.shape
    return points.new_empty((*batch, num_samples), dtype=torch.int64)


def _fake_from_distances(distances: Tensor, num_samples: int) -> Tensor:
    return _fake_from_points(distances, None, num_samples)


_from_points_op = define_operator(
    "furthest_point_sample(Tensor points, Tensor? point_counts, SymInt num_samples, "
    "Tensor? sample_counts=None) -> Tensor",
    _fake_from_points,
)
_from_distances_op = define_operator(
    "furthest_point_sample_from_distances(Tensor distances, SymInt num_samples) -> Tensor",
    _fake_from_distances,
)
