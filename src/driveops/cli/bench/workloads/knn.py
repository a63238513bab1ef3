import torch
from torch import Tensor

import driveops
from driveops.cli.bench.libraries import CUDA, from_mmcv
from driveops.cli.bench.workload import Function, Results, Workload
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

    def as_ours(search: Function) -> Function:
        return lambda points: search(k, points[None])[0].T

    def from_indices(ours: Results, theirs: Results) -> tuple[Results, Results]:
        """mmcv gives no distances."""
        return [ours[0].cpu()], [(sweep[theirs[0].cpu()] - sweep[:, None]).square().sum(dim=2)]

    return Workload(
        f"{len(sweep):,} points against themselves, k {k}",
        (sweep,),
        lambda points: driveops.knn(points, points, k),
        composition,
        operations=len(sweep) * k * OPERATIONS_PER_DISTANCE,
        libraries={"SciPy": scipy_nearest(sweep, k), "mmcv": from_mmcv("knn", as_ours, CUDA)},
        compiles=False,
        common_ground=dict.fromkeys(("torch", "SciPy"), _squared_distances) | {"mmcv": from_indices},
    )


def _squared_distances(ours: Results, theirs: Results) -> tuple[Results, Results]:
    """The peers break ties in other ways."""
    return [ours[0]], [theirs[0].square()]
