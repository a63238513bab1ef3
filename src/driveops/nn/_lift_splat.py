from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from driveops._arguments import choice
from driveops.camera._lift_splat import ROUNDINGS, frustum_cells, frustum_pool, lift_splat
from driveops.nn._checks import check_counts, check_shape, checked_grid, finite_numbers
from driveops.nn._constants import Device, ModuleWithConstants

_NAME = "LiftSplat"
_ANY_MAP = ("H", None), ("W", None)


class LiftSplat(ModuleWithConstants):
    """The view transform of Lift, Splat, Shoot, from the features of N cameras to a BEV grid.

    Its `head`, a 1x1 convolution, gives each pixel D depth logits and then `out_channels` of context.
    `driveops.lift_splat` spreads the context along the pixel's ray by the softmax of the logits. You may
    replace `head` with any module that gives as many channels.

    The geometry is not in the state dict, and keeps its precision whatever the module is cast to.

    Args:
        in_channels: of the image features.
        out_channels: C, of the grid.
        depth_bins: the depth of each of D bins in metres, with any spacing, such as `range(1, 60)`.
        point_range: `(x_min, y_min, z_min, x_max, y_max, z_max)` of the grid.
        grid_size: `(Z, Y, X)`.
        rounding: as for `driveops.lift_splat`.

    Example:
        >>> layer = LiftSplat(8, 4, depth_bins=[1, 2], point_range=(-3, -3, 0, 3, 3, 3), grid_size=(1, 6, 6))
        >>> camera = torch.eye(3)[None, None], torch.eye(4)[None, None]
        >>> bev, depth_logits = layer(torch.ones(1, 1, 8, 3, 5), *camera, image_size=(3, 5))
        >>> bev.shape, depth_logits.shape
        (torch.Size([1, 4, 1, 6, 6]), torch.Size([1, 1, 2, 3, 5]))
    """

    depth_bins: Tensor

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        *,
        depth_bins: Sequence[float] | Tensor,
        point_range: Sequence[float],
        grid_size: Sequence[int],
        rounding: str = "floor",
        device: Device = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        check_counts(_NAME, 1, in_channels=in_channels, out_channels=out_channels)
        choice(_NAME, "rounding", rounding, ROUNDINGS)
        bins = finite_numbers(_NAME, "depth_bins", depth_bins)
        if not bins or min(bins) < 0:
            raise ValueError(f"{_NAME}: depth_bins must be one or more depths of at least 0, got {bins}")
        self.in_channels, self.out_channels, self.rounding = in_channels, out_channels, rounding
        self.point_range, self.grid_size = checked_grid(_NAME, point_range, grid_size)
        self.register_constant("depth_bins", bins, device)
        self.head: nn.Module = nn.Conv2d(in_channels, len(bins) + out_channels, 1, device=device, dtype=dtype)

    def reset_parameters(self) -> None:
        """Resets each layer of `head` in its own way."""
        for layer in self.head.modules():
            if callable(reset := getattr(layer, "reset_parameters", None)):
                reset()

    def forward(
        self,
        feats: Tensor,
        intrinsics: Tensor | None = None,
        camera_to_ego: Tensor | None = None,
        *,
        image_size: Sequence[int] | None = None,
        image_augmentation: Tensor | None = None,
        bev_augmentation: Tensor | None = None,
        cells: Tensor | None = None,
    ) -> tuple[Tensor, Tensor]:
        """Returns the grid, `[B, C, Z, Y, X]`, and the depth logits, `[B, N, D, H, W]`, for a depth loss.

        Args:
            feats: `[B, N, in_channels, H, W]`.
            intrinsics: this and the next four are as for `driveops.lift_splat`.
            cells: the result of `plan`, in place of those five.
        """
        check_shape(_NAME, "feats", feats, ("B", None), ("N", None), ("C", self.in_channels), *_ANY_MAP)
        if cells is not None:
            calibration = intrinsics, camera_to_ego, image_size, image_augmentation, bev_augmentation
            if any(each is not None for each in calibration):
                raise ValueError(f"{_NAME}: cells must be given in place of a calibration, got both")
            context, depth, logits = self._predict(feats)
            return frustum_pool(context, depth, cells, self.grid_size), logits
        if intrinsics is None or camera_to_ego is None or image_size is None:
            raise ValueError(
                f"{_NAME}: intrinsics, camera_to_ego and image_size must all be given without cells, got None"
            )
        context, depth, logits = self._predict(feats)
        geometry = self._geometry(image_size, image_augmentation, bev_augmentation)
        return lift_splat(context, depth, self.depth_bins, intrinsics, camera_to_ego, **geometry), logits

    def plan(
        self,
        intrinsics: Tensor,
        camera_to_ego: Tensor,
        *,
        featmap_size: Sequence[int],
        image_size: Sequence[int],
        image_augmentation: Tensor | None = None,
        bev_augmentation: Tensor | None = None,
    ) -> Tensor:
        """The `cells` of a fixed rig, from `driveops.frustum_cells`. Those of one sample serve any batch."""
        geometry = self._geometry(image_size, image_augmentation, bev_augmentation)
        return frustum_cells(
            self.depth_bins, intrinsics, camera_to_ego, featmap_size=featmap_size, **geometry
        )

    def extra_repr(self) -> str:
        return (
            f"{self.in_channels}, {self.out_channels}, {len(self.depth_bins)} depth bins, "
            f"point_range={self.point_range}, grid_size={self.grid_size}, rounding={self.rounding!r}"
        )

    def _predict(self, feats: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The context, the depth distribution and its logits."""
        maps, sizes = self.head(feats.flatten(0, 1)), [self.depth_bins.shape[0], self.out_channels]
        check_shape(_NAME, "head's result", maps, ("B * N", None), ("D + C", sum(sizes)), *_ANY_MAP)
        logits, context = maps.unflatten(0, feats.shape[:2]).split(sizes, dim=2)
        return context, logits.softmax(dim=2, dtype=torch.promote_types(logits.dtype, torch.float32)), logits

    def _geometry(
        self, image_size: Sequence[int], image_augmentation: Tensor | None, bev_augmentation: Tensor | None
    ) -> dict[str, Any]:
        return {
            "image_size": image_size,
            "point_range": self.point_range,
            "grid_size": self.grid_size,
            "image_augmentation": image_augmentation,
            "bev_augmentation": bev_augmentation,
            "rounding": self.rounding,
        }
