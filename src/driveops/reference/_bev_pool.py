from collections.abc import Sequence

from torch import Tensor

from driveops.reference._common.zeros import linked


def bev_pool(feats: Tensor, coords: Tensor, grid_size: Sequence[int]) -> Tensor:
    cells = coords[:, [3, 2, 0, 1]].long()  # b, d, h, w
    inside = ((cells >= 0) & (cells < cells.new_tensor(grid_size))).all(dim=1)
    grid = linked(feats.new_zeros(*grid_size, feats.shape[1]), feats)
    if inside.any():
        grid = grid.index_put(cells[inside].unbind(dim=1), feats[inside], accumulate=True)
    return grid.permute(0, 4, 1, 2, 3).contiguous()
