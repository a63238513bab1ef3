from collections.abc import Sequence

import torch
from torch import Tensor

from driveops.cli.frames import Camera
from driveops_testing.arguments import Arguments
from driveops_testing.extremes import equal_and_outlier
from driveops_testing.opinfo import (
    CheckCase,
    CudaWork,
    ErrorInput,
    Example,
    Extremes,
    Growth,
    OpInfo,
    RigBenchmark,
)
from driveops_testing.workloads.boxes import cars, proposals, suppression
from driveops_testing.workloads.workload import Workload


def _detections(*sizes: int) -> Arguments:
    return {
        "centers": torch.randn(*sizes, 2, dtype=torch.float64),
        "scores": torch.randn(sizes, dtype=torch.float64),
        "radius": 0.9,
        "labels": torch.randint(2, sizes),
        "padded": True,
    }


def sample_inputs(centers: int) -> Arguments:
    return _detections(centers)


def batch_inputs(batch: int, centers: int) -> Arguments:
    return _detections(batch, centers)


def _with_radii(arguments: Arguments) -> Arguments:
    return arguments | {"radius": arguments["scores"].new_tensor([0.125, 0.5])}


def extremes(n: int) -> Extremes:
    usual: Arguments = {"centers": torch.rand(n * n, 2) * 2 * n, "scores": torch.rand(n * n), "radius": 1.5}
    changes: dict[str, Arguments] = dict(equal_and_outlier(usual, "centers"))
    changes["a label each"] = {"centers": torch.ones(n * n, 2), "labels": torch.randperm(n * n)}
    changes["equal scores"] = {"scores": torch.ones(n * n)}
    changes |= {f"a radius of {radius}": {"radius": radius} for radius in (0.0, 1e-30, 1e30)}
    return Extremes(usual, changes)


def workload(variant: str, rig: Sequence[Camera]) -> Workload:
    """CenterPoint's, for the cars of one sample."""
    num_cars, count = (3, 8) if variant == "small" else (80, 500)
    centers: Tensor = proposals(cars(num_cars, 100), count)[:, :2]
    return suppression("nms_circle", centers, 2.0, f"proposals of {num_cars} cars")


_IN_A_ROW = torch.tensor([[0.0, 0], [3, 4], [6, 8], [6, 8]])  # 5 apart

EXAMPLES = [
    Example(
        "a centre on the circle is suppressed, and then suppresses nothing",
        {"centers": _IN_A_ROW, "scores": torch.tensor([4.0, 3, 2, 2]), "radius": 5.0, "padded": True},
        result=torch.tensor([0, 2, -1, -1]),
    ),
    Example(
        "each label has its radius",
        {
            "centers": _IN_A_ROW.repeat(2, 1),
            "scores": torch.arange(8.0),
            "radius": torch.tensor([1.0, 10]),
            "labels": torch.arange(8) // 4,
            "max_count": 5,
            "padded": True,
        },
        result=torch.tensor([7, 3, 1, 0, -1]),
    ),
]

ERROR_INPUTS = [
    ErrorInput({"centers": torch.zeros(13, 3)}, r"centers must be \[N, 2\], got \[13, 3\]"),
    ErrorInput({"scores": torch.zeros(12)}, r"scores must be \[N=13\], got \[12\]"),
    ErrorInput({"radius": -1.0}, "radius must be finite and at least 0, got -1"),
    ErrorInput({"radius": torch.nan}, "radius must be finite and at least 0, got nan"),
    ErrorInput({"radius": torch.ones(2, 1)}, r"radius must be \[L\], got \[2, 1\]"),
    ErrorInput(
        {"radius": torch.ones(2), "labels": None}, "labels must be given with a radius for each label"
    ),
    ErrorInput({"max_count": -2}, "max_count must be at least 0, got -2"),
    ErrorInput(
        {
            "centers": torch.zeros(()).expand(2**29, 2),
            "scores": torch.zeros(()).expand(2**29),
            "labels": None,
        },
        r"centers must be under 2\^29",
    ),
]

OP = OpInfo(
    "nms_circle",
    sample_inputs,
    sizes={"centers": 13},
    large_sizes={"centers": 1500},
    options=({}, {"radius": 0.3, "max_count": 20}, {"max_count": 3}, {"max_count": -1}),
    optional=("labels",),
    coordinates=("centers",),
    cuda_work={"forward": CudaWork(launches=3, cub_calls=1, scratch_bytes=1645)},
    examples=EXAMPLES,
    error_inputs=ERROR_INPUTS,
    check_cases=[CheckCase({"centers": 300}, edit=_with_radii)],
    extremes_func=extremes,
    tenfold=Growth.MORE_SCENES,
    benchmark=RigBenchmark(("model", "small"), workload),
)

BATCHED = OP.variant(
    "batched",
    sample_inputs_func=batch_inputs,
    sizes={"batch": 3, "centers": 13},
    cuda_work={"forward": CudaWork(launches=5, cub_calls=2, scratch_bytes=3473)},
    error_inputs=[ErrorInput({"padded": False}, "padded must be true for a batch")],
    check_cases=[CheckCase({"centers": 100}, {"radius": 0.5, "max_count": 9, "labels": None})],
)
