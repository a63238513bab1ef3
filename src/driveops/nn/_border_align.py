from torch import Tensor, nn

from driveops.camera._border_align import border_align


class BorderAlign(nn.Module):
    """`driveops.border_align` as a layer, called with `input` and `boxes`. It has no parameters.

    Example:
        >>> BorderAlign(10)
        BorderAlign(pool_size=10)
    """

    def __init__(self, pool_size: int) -> None:
        super().__init__()
        self.pool_size = pool_size

    def forward(self, input: Tensor, boxes: Tensor) -> Tensor:
        return border_align(input, boxes, self.pool_size)

    def extra_repr(self) -> str:
        return f"pool_size={self.pool_size}"
