import math
from collections.abc import Sequence

from torch import Tensor


def bev_pool_weighted(
    feats: Tensor,
    depth: Tensor,
    feat_index: Tensor,
    depth_index: Tensor,
    cell_index: Tensor,
    grid_size: Sequence[int],
) -> Tensor:
    kept = cell_index >= 0
    terms = depth[depth_index[kept], None] * feats[feat_index[kept]]
    grid = feats.new_zeros(math.prod(grid_size), feats.shape[1]).index_add(0, cell_index[kept], terms)
    return grid.view(*grid_size, feats.shape[1]).movedim(-1, 1).contiguous()
