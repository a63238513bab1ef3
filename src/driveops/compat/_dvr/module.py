"""driveops' stand-in for SparseOcc's `dvr`.

Grids are `[N, T, Z, Y, X]`, origins `[N, T, 3]` and the rays' ends `[N, M, 3]`, in voxels. `tindex` `[N, M]`
chooses each ray's origin, and its grid unless there is only one. A negative time marks padding.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

import driveops
from driveops import grad
from driveops.compat._common.arguments import integers, require_axes, require_choice
from driveops.compat._common.content import refuse_content
from driveops.interop import needs_float64

__all__ = ["init", "render", "render_forward"]


@torch.no_grad()
@needs_float64
def render_forward(
    sigma: Tensor, origin: Tensor, points: Tensor, tindex: Tensor, grid: Sequence[int], phase_name: str
) -> list[Tensor]:
    """Where each ray leaves its first voxel above 0.5 or else the grid, its length, and that voxel's x, y, z.

    A ray goes on past its end. One that misses the grid gives -1, -1 and voxel 0. The phase `"train"` caps
    the length where the ray leaves the grid. `grid` is not read.
    """
    require_choice("render_forward", "phase_name", phase_name, ("test", "train"))
    rays = _Rays("render_forward", sigma, origin, points, tindex)
    distances, voxels = rays.cast(0.5)
    lengths = rays.lengths.minimum(rays.exits()) if phase_name == "train" else rays.lengths
    height, width = (max(size, 1) for size in sigma.shape[3:])
    voxels, is_in_grid = voxels.clamp(min=0), voxels >= 0
    coords = torch.stack([voxels % width, voxels // width % height, voxels // (width * height)], dim=2)
    return [rays.result(distances[..., 1], is_in_grid), rays.result(lengths, is_in_grid), coords.float()]


@torch.no_grad()
@needs_float64
def render(sigma: Tensor, origin: Tensor, points: Tensor, tindex: Tensor, loss_name: str) -> list[Tensor]:
    """Each ray's expected depth, its length up to the grid's end, and the summed loss's gradient for `sigma`.

    `"l2"` is half the squared error, and `"bce"` means `"l1"`.
    """
    require_choice("render", "loss_name", loss_name, ("l1", "l2", "absrel", "bce"))
    rays = _Rays("render", sigma, origin, points, tindex)
    distances, voxels = rays.cast(-torch.inf)
    is_in_grid = (voxels >= 0) & (distances[..., 0] <= rays.lengths)
    depths, lengths = rays.own(driveops.render_rays(*rays.inputs)), rays.lengths.minimum(rays.exits())
    slopes = depths - lengths if loss_name == "l2" else torch.where(depths >= lengths, 1.0, -1.0).double()
    if loss_name == "absrel":
        slopes = slopes / lengths
    upstream = slopes.where(is_in_grid, 0).repeat_interleave(sigma.shape[1], dim=0)
    gradient = grad.render_rays_backward(upstream, *rays.inputs, output_mask=(False, False, True))[2]
    return [rays.result(depths, is_in_grid), rays.result(lengths, is_in_grid), gradient.view(sigma.shape)]


@torch.no_grad()
@needs_float64
def init(points: Tensor, tindex: Tensor, grid: Sequence[int]) -> Tensor:
    """Grids of the sizes `(T, Z, Y, X)`, with 1 in each voxel that holds a point."""
    require_axes("init", points=(points[..., :3], "N, M, 3"), tindex=(tindex, "N, M"))
    sizes = integers(*grid)
    if len(sizes) != 4 or min(sizes) < 1:
        raise ValueError(f"init: grid must be four sizes of at least 1, got {sizes}")
    times = tindex.clamp(max=0) if sizes[0] == 1 else tindex
    coords = torch.cat([times[..., None].double(), points[..., :3].flip(2).double()], dim=2).trunc()
    sample, point = (
        (((coords >= 0) & (coords < coords.new_tensor(sizes))).all(dim=2) & (tindex >= 0)).nonzero().T
    )
    occupancy = points.new_zeros(len(points), *sizes)
    occupancy[(sample, *coords[sample, point].long().T)] = 1
    return refuse_content(occupancy, (times >= sizes[0]).any(), f"init: tindex must be under {sizes[0]}")


class _Rays:
    """Each grid is a sample of the native operators. It gets all rays, with NaN for those of other times."""

    def __init__(self, operator: str, sigma: Tensor, origin: Tensor, points: Tensor, tindex: Tensor) -> None:
        ends = points[..., :3]
        require_axes(
            operator,
            sigma=(sigma, "N, T, Z, Y, X"),
            origin=(origin, "N, O, 3"),
            points=(ends, "N, M, 3"),
            tindex=(tindex, "N, M"),
        )
        num_grids = sigma.shape[1]
        num_times = origin.shape[1] if num_grids == 1 else min(num_grids, origin.shape[1])
        if num_times == 0:
            raise ValueError(
                f"{operator}: sigma and origin must have a time, got {num_grids} and {origin.shape[1]}"
            )
        self._is_bad = ~(tindex < num_times)
        self._complaint = f"{operator}: tindex must be under {num_times}"
        is_ray = (tindex >= 0) & ~self._is_bad
        times = tindex.where(is_ray, 0).long()
        self._grids = times.clamp(max=num_grids - 1)[:, None]  # [N, 1, M]

        starts = origin.double().gather(1, times[..., None].expand(-1, -1, 3))
        offsets = ends.double() - starts
        self.lengths = offsets.square().sum(dim=2).sqrt()
        is_own = is_ray[:, None] & (self._grids == torch.arange(num_grids, device=times.device)[:, None])
        directions = (offsets / self.lengths[..., None])[:, None].where(is_own[..., None], torch.nan)
        self._axes = sigma.shape[:2]
        self.inputs = (
            starts.repeat_interleave(num_grids, dim=0),
            directions.flatten(0, 1),
            sigma.flatten(0, 1),
        )

    def own(self, values: Tensor) -> Tensor:
        """`[N, M]` from `[N * T, M]`."""
        return torch.unflatten(values, 0, self._axes).gather(1, self._grids)[:, 0]

    def cast(self, threshold: float) -> tuple[Tensor, Tensor]:
        distances, voxels, _ = driveops.cast_rays(*self.inputs, threshold=threshold)
        return torch.stack([self.own(each) for each in distances.unbind(dim=2)], dim=2), self.own(voxels)

    def exits(self) -> Tensor:
        return self.cast(torch.inf)[0][..., 1]

    def result(self, distances: Tensor, is_in_grid: Tensor) -> Tensor:
        return refuse_content(distances.where(is_in_grid, -1).float(), self._is_bad, self._complaint)
