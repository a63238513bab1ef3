"""OpenPCDet's test of a point in a box: top and bottom are inside, and each side has a margin."""

from torch import Tensor

from driveops.compat._common.box_points import finite_boxes

MARGIN = 1e-5  # metres


def standing_boxes(operator: str, boxes: Tensor, margin: float) -> Tensor:
    """Wider by `margin` on each side, with z at the bottom face, where a height of 0 still holds points.

    In float64, which neither change rounds.
    """
    standing = finite_boxes(operator, boxes)
    standing[..., 2].sub_(standing[..., 5], alpha=0.5)
    standing[..., 3:5].add_(2 * margin)
    return standing
