from collections.abc import Sequence

import torch
from torch import Tensor

import driveops
from driveops.cli.bench.workload import Workload
from driveops.cli.frames import Camera

VARIANTS = ("model",)  # it has no channels, and is small already

_NUM_BOXES, _SIDE, _STRIDE, _NUM_ANCHORS = 100, 60, 2, 9


def build(variant: str, rig: Sequence[Camera]) -> Workload:
    return Workload(
        f"{_NUM_BOXES} boxes, {_SIDE}x{_SIDE} cells, {_NUM_ANCHORS} anchors",
        (torch.rand(_NUM_BOXES, 4) * 100,),
        lambda boxes: driveops.anchor_response_flags(boxes, (_SIDE, _SIDE), (_STRIDE, _STRIDE), _NUM_ANCHORS),
        _composition,
        operations=_NUM_BOXES * 6,
    )


def _composition(boxes: Tensor) -> Tensor:
    """For centres that lie on the map."""
    column = ((boxes[:, 0] + boxes[:, 2]) * 0.5 / _STRIDE).floor().long()
    row = ((boxes[:, 1] + boxes[:, 3]) * 0.5 / _STRIDE).floor().long()
    cells = boxes.new_zeros(_SIDE * _SIDE, dtype=torch.uint8)
    cells.index_fill_(0, row * _SIDE + column, 1)
    return cells[:, None].expand(-1, _NUM_ANCHORS).reshape(-1)
