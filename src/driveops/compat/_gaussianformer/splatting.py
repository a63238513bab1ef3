"""What the three `local_aggregate` extensions share: their arguments, as those of `splat_gaussians`."""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from driveops import grad, rank_in_group, splat_gaussians
from driveops.compat._common.arguments import require_axes

# A symmetric matrix comes as xx, yy, zz, xy, yz, xz.
_ENTRIES = [0, 3, 5, 3, 1, 4, 5, 4, 2]


def matrices(inverses: Tensor) -> Tensor:
    return inverses[:, _ENTRIES].reshape(-1, 3, 3)


def gradient_of_entries(gradient: Tensor) -> Tensor:
    """`[G, 6]`, from that of the matrices, which hold each entry off the diagonal twice."""
    return torch.cat([gradient.diagonal(0, 1, 2), (gradient + gradient.mT)[:, [0, 1, 0], [1, 2, 2]]], dim=1)


def check_inputs(
    operator: str,
    pts: Tensor,
    points_int: Tensor,
    means: Tensor,
    opacities: Tensor,
    semantics: Tensor,
    inverses: Tensor,
) -> None:
    require_axes(
        operator,
        pts=(pts, "N, 3"),
        points_int=(points_int, "N, 3"),
        means=(means, "G, 3"),
        opacities=(opacities, "G"),
        semantics=(semantics, "G, C"),
        inverses=(inverses, "G, 6"),
    )


def windows_of(
    operator: str, means: Tensor, means_int: Tensor, radii: Tensor, grid_size: Sequence[int]
) -> tuple[Tensor, int]:
    """`[G, 6]`, and the number of voxels in them all. A Gaussian has one radius, or one for each axis."""
    layout = "G" if radii.ndim == 1 else "G, 3"
    require_axes(operator, means=(means, "G, 3"), means_int=(means_int, "G, 3"), radii=(radii, layout))
    reach = radii.long()[:, None] if radii.ndim == 1 else radii.long()
    low = (means_int - reach).clamp(min=0)
    high = torch.minimum(means_int + reach + 1, reach.new_tensor(grid_size))
    return torch.cat([low, high], dim=1), int((high - low).clamp(min=0).prod(dim=1).sum())


class Samples:
    """Points with their voxels, in any order. A native call samples each voxel once, so the second points
    of all voxels take a second call, and so on. GaussianFormer has one point in each."""

    def __init__(self, operator: str, pts: Tensor, points_int: Tensor, grid_size: Sequence[int]) -> None:
        outside = ((points_int < 0) | (points_int >= points_int.new_tensor(grid_size))).any(dim=1)
        if outside.any():
            raise ValueError(
                f"{operator}: points_int must be in a grid of {list(grid_size)}, "
                f"got {points_int[outside][0].tolist()}"
            )
        x, y, z = points_int.long().unbind(dim=1)
        self._voxels = (x * grid_size[1] + y) * grid_size[2] + z
        self._pts, self._grid_size = pts, grid_size

    def splat(self, *gaussians: Tensor, occupancy: bool = False) -> Tensor:
        """`[N, C]`, from the first five arguments of `splat_gaussians` without their batch axis."""
        features, means, precisions, opacities, windows = (tensor[None] for tensor in gaussians)
        result = features.new_empty(len(self._pts), features.shape[2] + occupancy)
        for rows in self._layers():
            points = self._on_grid(self._pts, rows)
            grid = splat_gaussians(
                features, means, precisions, opacities, windows, points, occupancy=occupancy
            )
            result.index_copy_(0, rows, grid.flatten(0, 3).index_select(0, self._voxels[rows]))
        return result

    def gradients(self, upstream: Tensor, *gaussians: Tensor, occupancy: bool = False) -> list[Tensor]:
        """Those of the features, means, precisions and opacities."""
        totals = [torch.zeros_like(tensor) for tensor in gaussians[:4]]
        for rows in self._layers():
            gradients = grad.splat_gaussians_backward(
                self._on_grid(upstream.to(gaussians[0].dtype), rows)[None],
                *(tensor[None] for tensor in gaussians),
                self._on_grid(self._pts, rows),
                occupancy=occupancy,
            )
            for total, gradient in zip(totals, gradients, strict=True):
                total.add_(gradient[0])
        return totals

    def _layers(self) -> Iterator[Tensor]:
        ranks = rank_in_group(self._voxels)
        for rank in range(int(ranks.max()) + 1 if len(ranks) else 0):
            yield (ranks == rank).nonzero()[:, 0]

    def _on_grid(self, values: Tensor, rows: Tensor) -> Tensor:
        grid = values.new_zeros(*self._grid_size, values.shape[1])
        grid.flatten(0, 2).index_copy_(0, self._voxels[rows], values.index_select(0, rows))
        return grid
