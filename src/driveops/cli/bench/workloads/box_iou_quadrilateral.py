from collections.abc import Sequence

import torch
from torch import Tensor

from driveops.cli.bench.libraries import from_mmcv
from driveops.cli.bench.workload import Workload
from driveops.cli.bench.workloads._boxes import (
    against_reference,
    cars,
)
from driveops.cli.frames import Camera

VARIANTS = (
    "model",
    "small",
)


def build(variant: str, rig: Sequence[Camera]) -> Workload:
    def quadrilaterals(count: int) -> Tensor:
        x, y, _, length, width, _, angle = cars(count, 100)[:, None].unbind(dim=-1)
        along, across = (
            length * torch.tensor([-0.5, 0.5, 0.5, -0.5]),
            width * torch.tensor([-0.5, -0.5, 0.5, 0.5]),
        )
        corners = (
            x + along * angle.cos() - across * angle.sin(),
            y + along * angle.sin() + across * angle.cos(),
        )
        return torch.stack(corners, dim=-1).flatten(1)

    count = 6 if variant == "small" else 1000
    return against_reference(
        "box_iou_quadrilateral",
        f"{count} by {count} cars over 100 m square",
        (quadrilaterals(count), quadrilaterals(count)),
        {},
        operations=count * count * 4,
        libraries={"mmcv": from_mmcv("box_iou_quadri")},
        compiles=False,
    )
