"""Indices of points as mmcv and OpenPCDet have them: int32, counted within each cloud, and never -1."""

import torch
from torch import Tensor

from driveops.compat._common.arguments import indices, require_axes
from driveops.compat._common.buffers import fill
from driveops.compat._tracing import is_exporting


def fill_indices(operator: str, idx: Tensor, found: Tensor) -> None:
    """Where there is no point to name, the index is 0."""
    fill(operator, idx=(idx, found))
    idx.clamp_(min=0)


def clouds_of_queries(point_counts: Tensor, query_counts: Tensor, num_queries: int) -> tuple[Tensor, Tensor]:
    """`[M, 1]` each: the first row and the size of the stacked cloud that each query belongs to."""
    queries, ends = torch.arange(num_queries, device=query_counts.device), query_counts.cumsum(0)[:-1]
    if is_exporting():  # ONNX has no search
        clouds = (queries[:, None] >= ends).sum(dim=1)
    else:
        clouds = torch.bucketize(queries, ends, right=True)
    return (point_counts.cumsum(0) - point_counts)[clouds, None], point_counts[clouds, None]


def fill_stacked_balls(
    operator: str, idx: Tensor, found: Tensor, point_counts: Tensor, query_counts: Tensor
) -> None:
    """`found` is from a native `ball_query` on stacked clouds. An empty ball becomes -1 and then zeros."""
    starts, _ = clouds_of_queries(point_counts, query_counts, found.shape[0])
    fill_indices(operator, idx, found - starts)
    idx[:, :1].masked_fill_(found[:, :1] < 0, -1)


def stacked_rows(operator: str, idx: Tensor, idx_batch_cnt: Tensor, features_batch_cnt: Tensor) -> Tensor:
    """-1 for an index outside its cloud: PV-RCNN gives an empty ball the index 0, even in an empty cloud."""
    require_axes(
        operator,
        idx=(idx, "M, S"),
        idx_batch_cnt=(idx_batch_cnt, "B"),
        features_batch_cnt=(features_batch_cnt, "B"),
    )
    starts, sizes = clouds_of_queries(features_batch_cnt, idx_batch_cnt, idx.shape[0])
    return (indices(idx) + starts).where((idx >= 0) & (idx < sizes), -1)
