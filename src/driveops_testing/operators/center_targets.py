from collections.abc import Sequence

import torch

import driveops
from driveops.cli.frames import Camera
from driveops_testing.arguments import Arguments
from driveops_testing.extremes import equal_and_outlier, with_outlier
from driveops_testing.opinfo import Copies, CudaWork, ErrorInput, Example, Extremes, OpInfo, RigBenchmark
from driveops_testing.workloads.variants import batch
from driveops_testing.workloads.workload import Workload


def sample_inputs(batch: int, boxes: int, extras: int, classes: int, height: int, width: int) -> Arguments:
    """Cells of 0.5 x 1 m. Some boxes are off the map, some have no area, and some are padding."""
    values = torch.rand(batch, boxes, 7 + extras, dtype=torch.float64)
    scale = values.new_tensor([width / 2 + 2, height + 4, 2, 9, 14, 3, 12])
    values[..., :7] = values[..., :7] * scale + values.new_tensor([-4, -1, -1, -0.5, -0.5, 0.1, -6])
    return {
        "boxes": values,
        "labels": torch.randint(-1, classes + 4, (batch, boxes)),
        "num_classes": (2, classes, 1),
        "map_size": (height, width),
        "voxel_size": (0.5, 1.0),
        "point_range": (-3.0, 1.0),
    }


def extremes(n: int) -> Extremes:
    usual = sample_inputs(1, n * n, 2, 3, 2 * n, 2 * n)
    usual["boxes"][0, 0, :2], usual["labels"][0, 0] = 1.5, 0
    usual["boxes"] = usual["boxes"].float()
    changes: dict[str, Arguments] = {
        "one huge box": {"boxes": with_outlier(usual["boxes"], slice(3, 6), 1e15)},
        "one class": {"labels": torch.zeros_like(usual["labels"])},
        "no slots": {"max_boxes": 0},
        "no overlap": {"min_overlap": 0.0, "min_radius": 0},
        "full overlap": {"min_overlap": 1.0, "min_radius": 0},
    }
    return Extremes(usual, equal_and_outlier(usual, "boxes") | changes)


_NUM_BOXES, _TASKS, _SIDE = 100, (1, 2, 2, 1, 2, 2), 128


def workload(variant: str, rig: Sequence[Camera]) -> Workload:
    """CenterPoint on nuScenes. The torch peer loops only to draw, unlike the detectors' code."""
    shape = (1, 2) if variant == "small" else (batch(variant, 4), _NUM_BOXES)
    scale, low = torch.tensor([[100, 100, 2, 10, 2.5, 3, 6, 4, 4], [-50, -50, -2, 0.5, 0.5, 0.5, -3, -2, -2]])
    options: Arguments = {"num_classes": _TASKS, "map_size": _SIDE, "stride": 4, "max_boxes": 500}
    options |= {"voxel_size": (0.2, 0.2), "point_range": (-51.2, -51.2)}
    return Workload(
        f"{shape[0]} x {shape[1]} boxes, {len(_TASKS)} tasks, {sum(_TASKS)} classes, {_SIDE}x{_SIDE} cells",
        (torch.rand(*shape, 9) * scale + low, torch.randint(sum(_TASKS), shape)),
        lambda boxes, labels: driveops.center_targets(boxes, labels, **options).heatmaps,
        lambda boxes, labels: driveops.reference.center_targets(boxes, labels, **options).heatmaps,
        operations=shape[0] * shape[1] * 200,
        compiles=False,
    )


_WORKED = Example(
    "a box off the map keeps its slot, padding takes none, and a task's third box is left out",
    {
        "boxes": torch.tensor(
            [[[x, y, -1, 1, 2, 3, 0] for x, y in [(-0.5, 1), (1, 1), (4.5, 3), (3, 1), (2, 1.5)]]]
        ),
        "labels": torch.tensor([[1, -1, 1, 1, 0]]),
        "num_classes": (1, 1),
        "map_size": (2, 3),
        "voxel_size": (1.0, 1.0, 8.0),
        "point_range": (0.0, 0.0, -5.0, 6.0, 4.0, 3.0),
        "stride": 2.0,
        "max_boxes": 2,
        "min_radius": 0,
        "log_sizes": False,
    },
    result=(
        torch.tensor([[[[0.0, 1, 0], [0, 0, 0]], [[0, 0, 0], [0, 0, 1]]]]),
        torch.tensor([[[[0, 0.75, -1, 1, 2, 3, 0, 1], [0] * 8], [[0] * 8, [0.25, 0.5, -1, 1, 2, 3, 0, 1]]]]),
        torch.tensor([[[1, 0], [0, 5]]]),
        torch.tensor([[[True, False], [False, True]]]),
        torch.tensor([[[4, -1], [0, 2]]]),
        torch.tensor([[[[1, 0], [0, 0]], [[-1, 0], [2, 1]]]]).int(),
        torch.tensor([[[0, -1], [0, 0]]]).int(),
    ),
)

OP = OpInfo(
    "center_targets",
    sample_inputs,
    sizes={"batch": 2, "boxes": 23, "extras": 3, "classes": 4, "height": 11, "width": 37},
    large_sizes={"boxes": 600, "height": 90, "width": 70},
    options=(
        {},
        {"num_classes": 5, "map_size": 9, "stride": 2.0, "max_boxes": 30},
        {"max_boxes": 6, "min_overlap": 0.3, "min_radius": 0, "log_sizes": False, "truncate": True},
    ),
    cuda_work={"forward": CudaWork(launches=2, scratch_bytes=736)},
    examples=[_WORKED],
    error_inputs=[
        ErrorInput({"boxes": torch.zeros(2, 23, 6)}, r"boxes must be \[B, M, 7 \+ E\], got \[2, 23, 6\]"),
        ErrorInput({"labels": torch.zeros(2, 5).long()}, r"labels must be \[B=2, M=23\], got \[2, 5\]"),
        ErrorInput({"num_classes": ()}, "num_classes must be for 1 to 64 tasks, got 0"),
        ErrorInput({"num_classes": (1,) * 65}, "num_classes must be for 1 to 64 tasks, got 65"),
        ErrorInput({"num_classes": (2, -1)}, "num_classes must be from 0 to 16777216, got -1"),
        ErrorInput({"map_size": (4, 4, 4)}, r"map_size must be 2 integers, .*, got \[4, 4, 4\]"),
        ErrorInput({"map_size": 2**24}, r"map_size must be small enough for a result of under 2\^48 .*"),
        ErrorInput({"voxel_size": (1.0, 0.0)}, r"voxel_size must be 2 or 3 numbers, .*, got \[1, 0\]"),
        ErrorInput({"voxel_size": (1.0,)}, r"voxel_size must be 2 or 3 numbers, .*, got \[1\]"),
        ErrorInput({"point_range": (0.0, torch.nan)}, r"point_range must be 2 or 6 .*, got \[0, nan\]"),
        ErrorInput({"point_range": (0.0,)}, r"point_range must be 2 or 6 numbers, .*, got \[0\]"),
        ErrorInput({"stride": 0.0}, "stride must be finite and positive, got 0"),
        ErrorInput({"max_boxes": -2}, "max_boxes must be at least -1, got -2"),
        ErrorInput({"max_boxes": 2**60}, r"max_boxes must be small enough for a result of under 2\^48 .*"),
        ErrorInput({"min_overlap": 1.5}, r"min_overlap must be from 0 to 1, got 1\.5"),
        ErrorInput({"min_radius": -1}, "min_radius must be from 0 to 1073741824, got -1"),
    ],
    extremes_func=extremes,
    tenfold=Copies(axes={0: 0, 1: 0}, result=0),
    benchmark=RigBenchmark(("model", "batch-1", "batch-8", "small"), workload),
)
