from collections.abc import Sequence

from torch import Tensor, nn

from driveops._arguments import repeated
from driveops.camera._roi_align_rotated import roi_align_rotated


class RoIAlignRotated(nn.Module):
    """`driveops.roi_align_rotated` as a layer, called with `input` and `rois`. It has no parameters.

    Example:
        >>> RoIAlignRotated(7, spatial_scale=0.25, sampling_ratio=2).output_size
        (7, 7)
    """

    def __init__(
        self,
        output_size: int | Sequence[int],
        spatial_scale: float = 1.0,
        sampling_ratio: int = 0,
        aligned: bool = True,
        clockwise: bool = False,
    ) -> None:
        super().__init__()
        self.output_size = tuple(repeated(output_size, 2))
        self.spatial_scale = spatial_scale
        self.sampling_ratio = sampling_ratio
        self.aligned = aligned
        self.clockwise = clockwise

    def forward(self, input: Tensor, rois: Tensor) -> Tensor:
        return roi_align_rotated(
            input,
            rois,
            self.output_size,
            self.spatial_scale,
            self.sampling_ratio,
            self.aligned,
            self.clockwise,
        )

    def extra_repr(self) -> str:
        return (
            f"output_size={self.output_size}, spatial_scale={self.spatial_scale}, "
            f"sampling_ratio={self.sampling_ratio}, aligned={self.aligned}, clockwise={self.clockwise}"
        )
