import torch
from torch import Tensor

import driveops
from driveops.cli.bench.workload import Results, Workload
from driveops.cli.bench.workloads._points import OPERATIONS_PER_DISTANCE, in_parts, scipy_nearest

VARIANTS = (
    "model",
    "small",
)


def build_on_sweep(variant: str, sweep: Tensor) -> Workload:
    k = 16

    def composition(points: Tensor) -> tuple[Tensor, ...]:
        """`cdist` is a matrix product, so not exact."""
        nearest = [torch.cdist(queries, points).topk(k, largest=False) for queries in in_parts(points)]
        return tuple(map(torch.cat, zip(*nearest, strict=True)))

    return Workload(
        f"{len(sweep):,} points against themselves, k {k}",
        (sweep,),
        lambda points: driveops.knn(points, points, k),
        composition,
        operations=len(sweep) * k * OPERATIONS_PER_DISTANCE,
        libraries={"SciPy": scipy_nearest(sweep, k)},
        compiles=False,
        common_ground=dict.fromkeys(("torch", "SciPy"), _squared_distances),
    )


def _squared_distances(ours: Results, theirs: Results) -> tuple[Results, Results]:
    """The peers break ties in other ways."""
    return [ours[0]], [theirs[0].square()]
