import torch
from torch import Tensor

import driveops
from driveops_testing.families.clouds import cloud_case
from driveops_testing.families.searches import (
    batch_search_case,
    on_a_sphere,
    search_extremes,
    search_op,
    stacked_search,
    stacked_search_case,
)
from driveops_testing.opinfo import CudaWork, Extremes, Growth, SweepBenchmark
from driveops_testing.workloads.libraries import CUDA, from_mmcv
from driveops_testing.workloads.points import OPERATIONS_PER_DISTANCE, in_parts, scipy_nearest
from driveops_testing.workloads.workload import Function, Results, Workload


def extremes(n: int) -> Extremes:
    centre = {"points": on_a_sphere(n * n), "queries": torch.randn(n * n, 3) / 1000}
    return search_extremes(torch.rand(n * n, 3), {"k": 16}, {"k 1": {"k": 1}, "a sphere's centre": centre})


def workload(variant: str, sweep: Tensor) -> Workload:
    """The sweep against itself. Every contender's time includes building its tree."""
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


OP = search_op(
    "knn",
    lambda k, **sizes: stacked_search(**sizes) | {"k": k},
    sizes={"k": 6},
    main_result=1,  # test_searches.py has the distances' gradients
    optional=("point_counts", "query_counts"),
    cuda_work={"forward": CudaWork(launches=4, scratch_bytes=3864)},
    # A GPU keeps a top-k of up to 32 in registers, and sorts a buffer for more than 64.
    check_cases=[
        batch_search_case({"k": 35}),
        stacked_search_case({"k": 5}),
        cloud_case({"batch": 1, "points": 200, "queries": 2, "k": 70}),
    ],
    extremes_func=extremes,
    tenfold=Growth.ONE_LARGE_CLOUD,
    benchmark=SweepBenchmark(("model", "small"), workload),
)
