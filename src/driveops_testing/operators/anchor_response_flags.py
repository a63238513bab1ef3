from collections.abc import Sequence

import torch
from torch import Tensor

import driveops
from driveops.cli.frames import Camera
from driveops_testing.arguments import Arguments
from driveops_testing.extremes import equal_and_outlier
from driveops_testing.opinfo import Copies, CudaWork, Extremes, OpInfo, RigBenchmark
from driveops_testing.workloads.workload import Workload


def sample_inputs(boxes: int, height: int, width: int, anchors: int) -> Arguments:
    extent = torch.tensor([width * 8, height * 4]).repeat(2)
    return {
        "boxes": (torch.rand(boxes, 4, dtype=torch.float64) * 1.6 - 0.3) * extent,
        "featmap_size": (height, width),
        "stride": (8, 4),
        "num_base_anchors": anchors,
    }


def extremes(n: int) -> Extremes:
    usual = {
        "boxes": torch.rand(n * n, 4) * n,
        "featmap_size": (n, n),
        "stride": (1, 1),
        "num_base_anchors": 9,
    }
    return Extremes(usual, equal_and_outlier(usual, "boxes"))


_NUM_BOXES, _SIDE, _STRIDE, _NUM_ANCHORS = 100, 60, 2, 9


def workload(variant: str, rig: Sequence[Camera]) -> Workload:
    """The torch peer is mmdetection's formula."""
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


OP = OpInfo(
    "anchor_response_flags",
    sample_inputs,
    sizes={"boxes": 19, "height": 5, "width": 7, "anchors": 3},
    large_sizes={"boxes": 5000, "height": 700, "width": 900, "anchors": 9},
    options=({}, {"stride": 6}),
    coordinates=("boxes",),
    cuda_work={"forward": CudaWork(launches=1, fills=1)},
    extremes_func=extremes,
    tenfold=Copies(axes={0: 0}, result="unchanged"),
    benchmark=RigBenchmark(("model",), workload),  # it has no channels, and is small already
)
