from collections.abc import Sequence

from torch import Tensor, nn

from driveops._arguments import REDUCTIONS, choice, repeated
from driveops.camera._roi_align import roi_align


class RoIAlign(nn.Module):
    """`driveops.roi_align` as a layer, called with `input` and `rois`. It has no parameters.

    Example:
        >>> RoIAlign(7, spatial_scale=0.25)
        RoIAlign(output_size=(7, 7), spatial_scale=0.25, sampling_ratio=0, aligned=True, mode='mean')
    """

    def __init__(
        self,
        output_size: int | Sequence[int],
        spatial_scale: float = 1.0,
        sampling_ratio: int = 0,
        *,
        aligned: bool = True,
        mode: str = "mean",
    ) -> None:
        super().__init__()
        choice("RoIAlign", "mode", mode, REDUCTIONS)
        self.output_size = tuple(repeated(output_size, 2))
        self.spatial_scale = spatial_scale
        self.sampling_ratio = sampling_ratio
        self.aligned = aligned
        self.mode = mode

    def forward(self, input: Tensor, rois: Tensor) -> Tensor:
        return roi_align(
            input,
            rois,
            self.output_size,
            self.spatial_scale,
            self.sampling_ratio,
            aligned=self.aligned,
            mode=self.mode,
        )

    def extra_repr(self) -> str:
        return (
            f"output_size={self.output_size}, spatial_scale={self.spatial_scale}, "
            f"sampling_ratio={self.sampling_ratio}, aligned={self.aligned}, mode={self.mode!r}"
        )
