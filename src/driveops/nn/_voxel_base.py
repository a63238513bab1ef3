"""What the voxel and pillar encoders share: the grid, the forms of a batch, and the decorated points."""

import math
from collections.abc import Sequence
from ctypes import c_float

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from driveops._arguments import as_floats
from driveops.nn._voxel_norm import linear_and_norm
from driveops.points._voxel_reduce import voxel_reduce
from driveops.points._voxelize import voxel_coords


class CloudEncoder(nn.Module):
    """A batch of clouds on a grid. With `out_channels`, it has the weights of a PointNet for each voxel."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int | None,
        voxel_size: Sequence[float],
        point_range: Sequence[float],
        device: torch.device | str | None,
        dtype: torch.dtype | None,
    ) -> None:
        super().__init__()
        if in_channels < 3:
            raise self._error("in_channels", "at least 3, for x, y and z", in_channels)
        if out_channels is not None and out_channels < 1:
            raise self._error("out_channels", "at least 1", out_channels)
        self.in_channels = in_channels
        self.out_channels = in_channels if out_channels is None else out_channels
        # Python numbers, since `half()` would round a buffer.
        self.voxel_size = tuple(float(size) for size in as_floats(voxel_size))
        self.point_range = tuple(float(bound) for bound in as_floats(point_range))
        try:  # the voxelizers' own checks
            voxel_coords(torch.empty(0, 3, device="cpu"), self.voxel_size, self.point_range)
        except ValueError as error:
            raise ValueError(str(error).replace("voxel_coords", type(self).__name__, 1)) from None
        if out_channels is not None:
            self.linear = nn.Linear(in_channels + 6, out_channels, bias=False, device=device, dtype=dtype)
            self.norm = nn.BatchNorm1d(out_channels, device=device, dtype=dtype)

    def reset_parameters(self) -> None:
        for child in self.children():
            child.reset_parameters()  # type: ignore[operator]

    def extra_repr(self) -> str:
        channels = f"{self.in_channels}, {self.out_channels}"
        return f"{channels}, voxel_size={self.voxel_size}, point_range={self.point_range}"

    def _num_cells(self, axis: int) -> int:
        """Along x, y or z, in the voxelizers' float32 arithmetic."""
        low, high = (c_float(bound).value for bound in self.point_range[axis::3])
        size = c_float(self.voxel_size[axis]).value
        return math.floor(c_float(c_float(high - low).value / size).value + 0.5)

    def _stacked(
        self, points: Tensor | Sequence[Tensor], point_counts: Tensor | None
    ) -> tuple[Tensor, Tensor | None, int]:
        """The voxelizers' `points` and `point_counts` for any form of a batch, and the number of clouds."""
        if point_counts is not None:
            self._check_points("points", points, (2,), "[N, {}] if point_counts is given")
            if not isinstance(point_counts, Tensor) or point_counts.ndim != 1:
                raise self._error("point_counts", "a tensor [B]", _described(point_counts))
        if isinstance(points, Tensor):
            self._check_points("points", points, (2, 3), "[N, {0}] or [B, N, {0}]")
            if point_counts is not None:
                return points, point_counts, point_counts.shape[0]
            return points, None, points.shape[0] if points.ndim == 3 else 1
        if not isinstance(points, list | tuple) or not points:
            raise self._error("points", "a tensor, or a list of one cloud or more", _described(points))
        for index, cloud in enumerate(points):
            self._check_points(f"points[{index}]", cloud, (2,), "[N, {}]")
        if len(points) == 1:
            return points[0], None, 1
        counts = torch.tensor([cloud.shape[0] for cloud in points])
        return torch.cat(points), counts.to(points[0].device, non_blocking=True), len(points)

    def _learned_features(self, points: Tensor, indices: Tensor, coords: Tensor) -> Tensor:
        """`[V, out_channels]`, from the points and the results of `voxelize_dynamic`."""
        device, dtype = points.device.type, self.linear.weight.dtype
        wide = torch.promote_types(dtype, torch.float32)
        points, indices = points.flatten(0, -2), indices.flatten()
        is_kept = (indices >= 0)[:, None]
        points = points.to(torch.promote_types(points.dtype, wide)).where(is_kept, 0)
        rows = self._decorated(points, indices, coords).to(wide)
        if device != "meta" and torch.is_autocast_enabled(device) and dtype != torch.float64:
            dtype = torch.get_autocast_dtype(device)
            with torch.autocast(device, enabled=False):  # bfloat16 has steps of 25 cm at 50 m
                rows = linear_and_norm(type(self).__name__, self.linear, self.norm, rows, is_kept)
        else:
            rows = linear_and_norm(type(self).__name__, self.linear, self.norm, rows, is_kept)
        # A ReLU commutes with the maximum, after which there are fewer rows.
        return voxel_reduce(rows, indices, coords.shape[0], mode="max").to(dtype).relu()

    def _decorated(self, points: Tensor, indices: Tensor, coords: Tensor) -> Tensor:
        """`[N, F + 6]`: each point, and its offsets from the mean and from the centre of its voxel."""
        xyz, cells = points[:, :3], coords.to(points.dtype)
        means = voxel_reduce(xyz, indices, coords.shape[0], mode="mean")
        centres = [
            cells[:, 3 - axis, None] * size + (self.point_range[axis] + size / 2)
            for axis, size in enumerate(self.voxel_size)
        ]
        origins = F.pad(torch.cat([means, *centres], dim=1), (0, 0, 0, 1))[indices]  # -1 reads the zeros
        return torch.cat([points, xyz - origins[:, :3], xyz - origins[:, 3:]], dim=1)

    def _check_points(self, name: str, points: object, ranks: tuple[int, ...], shape: str) -> None:
        if not (
            isinstance(points, Tensor)
            and points.ndim in ranks
            and points.shape[-1] == self.in_channels
            and points.is_floating_point()
        ):
            raise self._error(name, f"floating point, {shape.format(self.in_channels)}", _described(points))

    def _error(self, argument: str, expected: str, got: object) -> ValueError:
        return ValueError(f"{type(self).__name__}: {argument} must be {expected}, got {got}")


def _described(value: object) -> str:
    if isinstance(value, Tensor):
        return f"{list(value.shape)} of {value.dtype}"
    return f"a list of {len(value)}" if isinstance(value, list | tuple) else type(value).__name__
