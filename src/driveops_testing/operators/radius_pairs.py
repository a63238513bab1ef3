import torch
from torch import Tensor
from torch.nn import functional as F

import driveops
from driveops_testing.extremes import with_outlier
from driveops_testing.families.searches import (
    EXTREME_RADII,
    batch_search_case,
    search_extremes,
    search_op,
    stacked_search,
    stacked_search_case,
    usual_radius,
)
from driveops_testing.opinfo import CudaWork, Extremes, Growth, SweepBenchmark
from driveops_testing.workloads.points import draw_clouds, thinned
from driveops_testing.workloads.workload import Workload


def extremes(n: int) -> Extremes:
    points = torch.rand(n * n, 3)
    x, y, z = points.T
    columns = {
        "constant columns first": F.pad(points, (3, 0)),
        "an outlier in those": with_outlier(F.pad(points, (3, 0)), slice(3)),
        "a repeated column": torch.stack([x, x, x, y, z], dim=1) / torch.tensor([3, 3, 3, 1, 1]).sqrt(),
        "16 columns": torch.rand(n * n, 16),
    }
    wide = {name: {"points": rows, "queries": rows} for name, rows in columns.items()}
    return search_extremes(points, {"radius": usual_radius(n), "max_neighbors": 16}, EXTREME_RADII | wide)


def workload(variant: str, sweep: Tensor) -> Workload:
    """QCNet's, between positions that are spread over the scene and seen from above."""
    points = thinned(draw_clouds(sweep, 32, 2048), 4)[..., :2].contiguous()
    return Workload(
        f"32 scenes of {points.shape[1]} points in a plane, radius 50 m, at most 300 neighbours",
        (points,),
        lambda points: driveops.radius_pairs(points, points, 50, max_neighbors=300),
        lambda points: driveops.reference.radius_pairs(points, points, 50, max_neighbors=300),
        operations=driveops.radius_pairs(points, points, 50, max_neighbors=300).shape[1]
        * 5,  # a distance for each pair
        compiles=False,
        tolerance=0,
    )


OP = search_op(
    "radius_pairs",
    lambda **sizes: stacked_search(**sizes) | {"radius": 1.5, "max_neighbors": 3, "padded": True},
    sizes={"columns": 4},
    options=({}, {"radius": 2.5, "max_neighbors": 40, "inclusive": True}),
    nonzero_sizes=("columns",),
    optional=("point_counts", "query_counts"),
    cuda_work={"forward": CudaWork(launches=7, cub_calls=1, scratch_bytes=5032)},
    check_cases=[
        batch_search_case({"radius": 4, "max_neighbors": None, "padded": False}),
        stacked_search_case({"radius": 2, "max_neighbors": 9}, columns=3),
    ],
    extremes_func=extremes,
    tenfold=Growth.MORE_CLOUDS,
    benchmark=SweepBenchmark(("model", "small"), workload),
)
