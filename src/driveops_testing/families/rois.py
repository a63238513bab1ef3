"""What RoI align, its rotated form and border align share."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from driveops_testing.arguments import Arguments
from driveops_testing.extremes import all_equal, with_outlier
from driveops_testing.opinfo import CheckCase, Extremes, OpInfo


def rotated_rois(
    batch: int, channels: int, height: int, width: int, rois: int, bins_y: int, bins_x: int
) -> Arguments:
    """RoIs of up to 12 by 8 units, some across the border or outside."""
    low = torch.tensor([0, -2, -2, 0, 0, -4])
    high = torch.tensor([batch, width + 2, height + 2, 12, 8, 4])
    table = low + torch.rand(rois if batch else 0, 6, dtype=torch.float64) * (high - low)
    table[:, 0].floor_()
    return {
        "input": torch.randn(batch, channels, height, width, dtype=torch.float64),
        "rois": table,
        "output_size": (bins_y, bins_x),
    }


def roi_op(name: str, sample_inputs: Callable[..., Arguments], **fields: Any) -> OpInfo:
    return OpInfo(
        name,
        sample_inputs,
        sizes={"batch": 2, "channels": 5, "height": 19, "width": 11, "rois": 9, "bins_y": 3, "bins_x": 4},
        variables=("input",),
        nonzero_sizes=("bins_y", "bins_x"),
        must_be_finite=("rois",),
        supports_gradgrad=True,
        atomics=True,
        **fields,
    )


def roi_case(channels: int, sampling_ratio: int, channels_last: bool = False, **options: Any) -> CheckCase:
    options |= {"spatial_scale": 1.25, "sampling_ratio": sampling_ratio, "aligned": channels_last}
    return CheckCase({"channels": channels, "rois": 5}, options, channels_last=channels_last)


def centres_and_sides(n: int) -> tuple[Tensor, Tensor]:
    """Of 4 n boxes on an n by n map."""
    return torch.rand(4 * n, 2) * n, 2 + torch.rand(4 * n, 2) * 12


def corner_boxes(n: int) -> Tensor:
    centres, sides = centres_and_sides(n)
    return torch.cat([centres - sides / 2, centres + sides / 2], dim=1)


def roi_extremes(n: int, boxes: Tensor) -> Extremes:
    """`boxes` are the RoIs without their image."""
    input, rois = torch.randn(1, 32, n, n), F.pad(boxes, (1, 0))
    changes: dict[str, Arguments] = {
        "all equal": {"rois": all_equal(rois)},
        "one huge RoI": {"rois": with_outlier(rois, slice(3, 5), 20 * n)},
        "one bin": {"output_size": 1},
        "1 channel": {"input": input[:, :1]},
    }
    return Extremes({"input": input, "rois": rois, "output_size": 7}, changes, ("input",))
