from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional as F

import driveops
from driveops.cli.frames import Camera
from driveops_testing.arguments import Arguments
from driveops_testing.extremes import equal_and_outlier
from driveops_testing.families.rois import corner_boxes
from driveops_testing.opinfo import CheckCase, Copies, CudaWork, Extremes, OpInfo, RigBenchmark
from driveops_testing.workloads.libraries import CUDA, from_mmcv, on_contiguous
from driveops_testing.workloads.queries import cell_centres
from driveops_testing.workloads.variants import OF_FEATURES, batch, channels
from driveops_testing.workloads.workload import Function, Workload, random_features


def sample_inputs(
    batch: int, channels: int, height: int, width: int, boxes: int, pool_size: int
) -> Arguments:
    """`channels` is per edge. Some boxes cross the border, and some are mirrored."""
    extent = torch.tensor([width + 4, height + 4] * 2)
    return {
        "input": torch.randn(batch, 4 * channels, height, width, dtype=torch.float64),
        "boxes": torch.rand(batch, boxes, 4, dtype=torch.float64) * extent - 2.5,
        "pool_size": pool_size,
    }


def extremes(n: int) -> Extremes:
    input = torch.randn(1, 32, n, n)
    usual = {"input": input, "boxes": corner_boxes(n).repeat(1, n // 4, 1), "pool_size": 10}
    changes = equal_and_outlier(usual, "boxes", columns=slice(2, 4)) | {"1 channel": {"input": input[:, :4]}}
    return Extremes(usual, changes, ("input",))


_POOL_SIZE = 10


def workload(variant: str, rig: Sequence[Camera]) -> Workload:
    """BorderDet: a box around each pixel, within the map."""
    batch_size, num_channels, height, width = (
        (1, 4, 4, 5) if variant == "small" else (batch(variant, 2), channels(variant, 128), 50, 84)
    )
    last = torch.tensor([width - 1, height - 1])
    centres, reach = cell_centres(height, width) * last, 8 * torch.rand(2, batch_size, height * width, 2)
    boxes = torch.cat([(centres - reach[0]).clamp(min=0), (centres + reach[1]).minimum(last)], dim=-1)
    input = random_features(batch_size, 4 * num_channels, height, width)
    return Workload(
        f"{list(input.shape)}, {height * width:,} boxes each, {_POOL_SIZE + 1} samples an edge",
        (input, boxes),
        lambda input, boxes: driveops.border_align(input, boxes, _POOL_SIZE),
        _composition,
        operations=input.numel() * (_POOL_SIZE + 1) * 9,
        libraries={"mmcv": from_mmcv("border_align", _as_ours, CUDA)},
        tolerance=0.02,  # a near tie sends a gradient elsewhere
    )


def _as_ours(align: Function) -> Function:
    return on_contiguous(lambda input, boxes: align(input, boxes, _POOL_SIZE))


def _composition(input: Tensor, boxes: Tensor) -> Tensor:
    batch_size, _, height, width = input.shape
    x1, y1, x2, y2 = boxes[..., None].unbind(dim=2)
    shares = torch.linspace(0, 1, _POOL_SIZE + 1, device=input.device)
    across, down = (x2 - x1) * shares, (y2 - y1) * shares
    x = torch.stack(torch.broadcast_tensors(x1 + across, x1, x2 - across, x2), dim=1) / (width - 1)
    y = torch.stack(torch.broadcast_tensors(y1, y1 + down, y2, y2 - down), dim=1) / (height - 1)
    grid = torch.stack([x, y], dim=-1).flatten(0, 1) * 2 - 1
    maps = input.reshape(4 * batch_size, -1, height, width)
    maxima = F.grid_sample(maps, grid, padding_mode="border", align_corners=True).max(dim=3).values
    return maxima.view(batch_size, 4, *maxima.shape[1:]).movedim(1, -1).contiguous()


OP = OpInfo(
    "border_align",
    sample_inputs,
    sizes={"batch": 2, "channels": 3, "height": 9, "width": 7, "boxes": 11, "pool_size": 5},
    large_sizes={"batch": 2, "channels": 20, "height": 30, "width": 44, "boxes": 70},
    variables=("input",),
    coordinates=("boxes",),
    nonzero_sizes=("pool_size",),
    atomics=True,
    cuda_work={
        "forward": CudaWork(launches=1, scratch_bytes=2816),
        "backward": CudaWork(launches=2, fills=1, scratch_bytes=25344),
        "deterministic backward": CudaWork(launches=4, fills=1, cub_calls=1, scratch_bytes=60137),
    },
    check_cases=[
        CheckCase({"channels": count, "boxes": 7, "pool_size": 3}, channels_last=last)
        for count, last in ((3, False), (20, True))
    ],
    extremes_func=extremes,
    tenfold=Copies(axes={1: 1}, result=2),
    benchmark=RigBenchmark(("model", "batch-1", "batch-8", "channels-last", *OF_FEATURES, "small"), workload),
)
