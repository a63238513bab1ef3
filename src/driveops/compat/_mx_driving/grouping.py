"""mx_driving's gathers of point features. Their results have the channels on axis 1.

An index of -1 gathers zeros. Any other outside the cloud raises, or gives NaN on CUDA.
"""

from torch import Tensor

import driveops
from driveops.compat._common.arguments import indices as as_indices
from driveops.compat._common.arguments import require_axes
from driveops.compat._common.paconv import assign_score_withk


def group_points(features: Tensor, indices: Tensor) -> Tensor:
    """`[B, C, M, S]`, with the channels innermost in memory, as the original has them."""
    require_axes("group_points", features=(features, "B, C, N"), indices=(indices, "B, M, S"))
    return driveops.group_points(features.mT, as_indices(indices)).permute(0, 3, 1, 2)


npu_group_points = group_points


def three_interpolate(features: Tensor, indices: Tensor, weight: Tensor) -> Tensor:
    """`[B, C, N]`. Only `features` has a gradient."""
    require_axes(
        "three_interpolate",
        features=(features, "B, C, M"),
        indices=(indices, "B, N, 3"),
        weight=(weight, "B, N, 3"),
    )
    return driveops.interpolate_points(features.mT, as_indices(indices), weight.detach()).mT.contiguous()


class AdsGroupPoints:
    apply = staticmethod(group_points)


class ThreeInterpolateFunction:
    apply = staticmethod(three_interpolate)


class AssignScoreWithkFunction:
    apply = staticmethod(assign_score_withk)
