import torch
from torch import Tensor

import driveops
from driveops_testing.arguments import Arguments
from driveops_testing.extremes import equal_and_outlier
from driveops_testing.families.clouds import positions, uneven_counts
from driveops_testing.opinfo import CheckCase, CudaWork, ErrorInput, Example, Extremes, OpInfo, SweepBenchmark
from driveops_testing.workloads.points import OPERATIONS_PER_DISTANCE, in_parts
from driveops_testing.workloads.workload import Workload

VARIABLES = "points", "targets"


def sample_inputs(points: int, targets: int, batch: int, columns: int) -> Arguments:
    """In 64ths, whose distances float32 holds, so that no rounding decides between two neighbours."""
    return {
        "points": (64 * positions(batch * points, columns=columns)).round() / 64,
        "targets": (64 * positions(batch * targets, columns=columns)).round() / 64,
        "point_counts": uneven_counts(batch, points),
        "target_counts": uneven_counts(batch, targets),
    }


def padded(arguments: Arguments) -> Arguments:
    clouds = {name: arguments[name].unflatten(0, (2, -1)) for name in VARIABLES}
    clouds["points"][0, -3:] = clouds["targets"][1, -2:] = torch.nan
    return clouds


def extremes(n: int) -> Extremes:
    usual = {name: torch.rand(n * n, 3) for name in VARIABLES}
    ones = torch.ones(n * n, dtype=torch.int64)
    changes = equal_and_outlier(usual, *VARIABLES) | {
        "a cloud for each point": {"point_counts": ones, "target_counts": ones},
        "far targets": {"targets": usual["targets"] + 1e3},
    }
    return Extremes(usual, changes, VARIABLES)


def composition(points: Tensor, targets: Tensor) -> Tensor:
    """One `cdist` serves both directions. Autograd sees only the pairs found, or it would keep all."""
    with torch.no_grad():
        nearest_targets, nearest_points = [], targets.new_zeros(len(targets), dtype=torch.int64)
        least, first = torch.full_like(targets[:, 0], torch.inf), 0
        for part in in_parts(points):
            table = torch.cdist(part, targets)
            nearest_targets.append(table.min(dim=1).indices)
            values, rows = table.min(dim=0)
            nearest_points = nearest_points.where(least <= values, rows + first)
            least, first = least.minimum(values), first + len(part)
    offsets = points - targets[torch.cat(nearest_targets)], targets - points[nearest_points]
    return torch.stack([each.square().sum(dim=1).mean() for each in offsets])


def workload(variant: str, sweep: Tensor) -> Workload:
    """A forecast of the sweep that errs by decimetres. `cdist` rounds, so it picks some other neighbours."""
    forecast = sweep + torch.randn_like(sweep) / 5
    return Workload(
        f"{len(sweep):,} points against as many",
        (forecast.requires_grad_(), sweep),
        driveops.chamfer_distance,
        composition,
        operations=2 * len(sweep) * OPERATIONS_PER_DISTANCE,
        backward_reads_inputs=True,
        compiles=False,
        tolerance=0.05,
    )


OP = OpInfo(
    "chamfer_distance",
    sample_inputs,
    sizes={"points": 23, "targets": 9, "batch": 2, "columns": 3},
    large_sizes={"points": 700, "targets": 400},
    variables=VARIABLES,
    nonzero_sizes=("columns",),
    optional=("point_counts", "target_counts"),
    atomics=True,
    cuda_work={
        "forward": CudaWork(launches=12, scratch_bytes=4120),
        "backward": CudaWork(launches=10, scratch_bytes=776),
        "deterministic backward": CudaWork(launches=12, cub_calls=2, scratch_bytes=2545),
    },
    examples=[
        Example(
            "padding and a tie",
            {
                "points": torch.tensor([[[0.0], [torch.nan], [5]]]),
                "targets": torch.tensor([[[1.0], [-1], [torch.inf]]]),
            },
            torch.tensor([[8.5, 1]]),
            {"points": torch.tensor([[[-1.0], [0], [4]]]), "targets": torch.tensor([[[-2.0], [-1], [0]]])},
        ),
        Example(
            "no targets",
            {"points": torch.ones(2, 2), "targets": torch.ones(0, 2)},
            torch.tensor([torch.inf, 0]),
            {"points": torch.zeros(2, 2)},
        ),
    ],
    error_inputs=[
        ErrorInput({"targets": torch.ones(18, 2)}, r"targets must be \[M, D=3\]"),
        ErrorInput({"points": torch.ones(46, 0), "targets": torch.ones(18, 0)}, "points must be of 1 column"),
        ErrorInput({"target_counts": None}, "point_counts and target_counts must be given together"),
    ],
    check_cases=[CheckCase({"columns": columns}, edit=padded) for columns in (3, 9)],
    extremes_func=extremes,
    benchmark=SweepBenchmark(("model", "small"), workload),
)
