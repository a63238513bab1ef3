from torch import Tensor

import driveops
from driveops.cli.bench.workload import Workload
from driveops.cli.bench.workloads._points import draw_clouds, thinned

VARIANTS = (
    "model",
    "small",
)


def build_on_sweep(variant: str, sweep: Tensor) -> Workload:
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
