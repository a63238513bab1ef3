import math
from collections.abc import Sequence

import torch
from torch import Tensor

from driveops.nn._voxel_base import CloudEncoder
from driveops.points._scatter_pillars import scatter_pillars
from driveops.points._voxelize import voxelize_dynamic


class PillarEncoder(CloudEncoder):
    """From point clouds to a map in bird's-eye view, as in PointPillars.

    Each point gets six more columns: its x, y and z from the mean of its pillar, and from the pillar's
    centre. The children `linear` and `norm` and a ReLU follow, and a pillar's features are the maximum over
    its points. The pillars are those of `driveops.voxelize_dynamic`, so all of their points count.

    Points outside the range, or without a finite position, are left out, also from the norm's statistics.
    Another column that is not finite gives NaN. A batch with fewer than two points leaves the running
    statistics as they are, and every parameter gets a gradient even without points.

    The result has the module's dtype, or autocast's. Everything before it is in float32 or more. A call never
    synchronizes with a GPU. For a CUDA graph, pass a tensor and not a list, whose sizes must be uploaded.

    The norm is folded into the linear layer, so neither child is called, nor are its hooks. `norm` may be
    replaced by another `BatchNorm1d`, or by a `SyncBatchNorm`.

    Args:
        in_channels: columns F of a point, with x, y and z first.
        out_channels: C.
        voxel_size: along x, y and z. The last is the height of the range.
        point_range: `(x_min, y_min, z_min, x_max, y_max, z_max)`.
        channels_last: whether the map has that memory format.

    Attributes:
        grid_size: `(H, W)`, the cells along y and x.

    Example:
        >>> encoder = PillarEncoder(4, 64, voxel_size=(0.5, 0.5, 4), point_range=(0, -5, -3, 20, 5, 1))
        >>> encoder([torch.rand(300, 4), torch.rand(200, 4)]).shape
        torch.Size([2, 64, 20, 40])
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        *,
        voxel_size: Sequence[float],
        point_range: Sequence[float],
        channels_last: bool = False,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__(in_channels, out_channels, voxel_size, point_range, device, dtype)
        if out_channels is None:
            raise self._error("out_channels", "at least 1", None)
        num_layers = (self.point_range[5] - self.point_range[2]) / self.voxel_size[2]
        if not math.isclose(num_layers, 1, rel_tol=1e-3):  # rounded to 1, it would move the range's top
            raise self._error("voxel_size", "as high as point_range", f"{num_layers:.4g} cells along z")
        self.grid_size, self.channels_last = (self._num_cells(1), self._num_cells(0)), channels_last

    def forward(self, points: Tensor | Sequence[Tensor], point_counts: Tensor | None = None) -> Tensor:
        """Returns `[B, C, H, W]`, with zeros where there is no pillar. Differentiable in the points.

        Args:
            points: a list of B clouds `[N, F]`, each with its own N. Or `[B, N, F]`, filled up with NaN. Or
                `[N, F]`, for stacked clouds or a single one. Keep them in float32 for a half model too.
            point_counts: `[B]`, int32 or int64: the sizes of stacked clouds.
        """
        points, point_counts, batch_size = self._stacked(points, point_counts)
        # Padding does not change the map. It is left out where counting the pillars costs nothing.
        padded = not points.is_cpu or torch.compiler.is_compiling()
        indices, coords, _ = voxelize_dynamic(
            points, self.voxel_size, self.point_range, point_counts=point_counts, padded=padded
        )
        features = self._learned_features(points, indices, coords)
        return scatter_pillars(
            features, coords, (batch_size, *self.grid_size), channels_last=self.channels_last
        )
