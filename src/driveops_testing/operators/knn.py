import torch
from torch import Tensor

import driveops
from driveops_testing.arguments import Arguments
from driveops_testing.families.clouds import cloud_case
from driveops_testing.families.searches import (
    batch_search_case,
    on_a_sphere,
    search_extremes,
    search_op,
    stacked_search,
    stacked_search_case,
)
from driveops_testing.opinfo import CudaWork, ErrorInput, Extremes, Growth, SweepBenchmark
from driveops_testing.workloads.libraries import CUDA, from_mmcv
from driveops_testing.workloads.points import OPERATIONS_PER_DISTANCE, in_parts, scipy_nearest
from driveops_testing.workloads.workload import Function, Results, Workload


def extremes(n: int) -> Extremes:
    centre = {"points": on_a_sphere(n * n), "queries": torch.randn(n * n, 3) / 1000}
    columns = {
        "5 columns": torch.rand(n * n, 5),
        "16 columns": torch.rand(n * n, 16),
        "16 columns, all equal": torch.ones(n * n, 16),
        "16 columns, far from 0": torch.rand(n * n, 16) + 1e4,
    }
    own: dict[str, Arguments] = {name: {"points": rows, "queries": rows} for name, rows in columns.items()}
    own |= {"k 1": {"k": 1}, "a sphere's centre": centre}
    return search_extremes(torch.rand(n * n, 3), {"k": 16}, own)


def features_workload() -> Workload:
    """DGCNN's graph. The columns are independent, which is the hardest case."""
    k, features = 20, torch.randn(8, 1024, 64).relu()

    def composition(clouds: Tensor) -> tuple[Tensor, ...]:
        nearest = [torch.cdist(cloud, cloud).topk(k, largest=False) for cloud in clouds]
        return tuple(map(torch.stack, zip(*nearest, strict=True)))

    return Workload(
        f"8 clouds of 1,024 points in 64 columns against themselves, k {k}",
        (features,),
        lambda clouds: driveops.knn(clouds, clouds, k),
        composition,
        operations=2 * 1024 * features.numel(),
        compiles=False,
        common_ground={"torch": _squared_distances},
    )


def workload(variant: str, sweep: Tensor) -> Workload:
    """The sweep against itself. Every contender's time includes building its tree."""
    if variant == "64-columns":
        return features_workload()
    if variant == "2-columns":
        sweep = sweep[:, :2].contiguous()
    if variant == "4-columns":  # with an intensity
        sweep = torch.cat([sweep, torch.rand(len(sweep), 1)], dim=1)
    k = 16

    def as_ours(search: Function) -> Function:
        return lambda points: search(k, points[None])[0].T

    def composition(points: Tensor) -> tuple[Tensor, ...]:
        """`cdist` is a matrix product, so not exact."""
        nearest = [torch.cdist(queries, points).topk(k, largest=False) for queries in in_parts(points)]
        return tuple(map(torch.cat, zip(*nearest, strict=True)))

    def from_indices(ours: Results, theirs: Results) -> tuple[Results, Results]:
        """mmcv gives no distances."""
        return [ours[0].cpu()], [(sweep[theirs[0].cpu()] - sweep[:, None]).square().sum(dim=2)]

    is_3d = sweep.shape[1] == 3
    return Workload(
        f"{len(sweep):,} points {'' if is_3d else f'in {sweep.shape[1]} columns '}against themselves, k {k}",
        (sweep,),
        lambda points: driveops.knn(points, points, k),
        composition,
        operations=len(sweep) * k * OPERATIONS_PER_DISTANCE,
        libraries={"SciPy": scipy_nearest(sweep, k)}
        | ({"mmcv": from_mmcv("knn", as_ours, CUDA)} if is_3d else {}),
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
    error_inputs=[
        ErrorInput({"queries": torch.ones(10, 4)}, r"queries must be \[M, D=3\]"),
        ErrorInput({"points": torch.ones(80, 0), "queries": torch.ones(10, 0)}, "points must be of 1 column"),
    ],
    extremes_func=extremes,
    tenfold=Growth.ONE_LARGE_CLOUD,
    benchmark=SweepBenchmark(("model", "2-columns", "4-columns", "64-columns", "small"), workload),
)

# The BVH holds three of these columns.
WIDE = OP.variant(
    "wide",
    sizes=OP.sizes | {"columns": 4},
    nonzero_sizes=("columns",),
    cuda_work={"forward": CudaWork(launches=6, scratch_bytes=4944)},
    check_cases=[stacked_search_case({"k": 5}), batch_search_case({"k": 70})],
)

ALL_PAIRS = OP.variant(
    "all_pairs",
    sizes=OP.sizes | {"columns": 11},
    nonzero_sizes=("columns",),
    cuda_work={"forward": CudaWork(launches=4, scratch_bytes=3544)},
    check_cases=WIDE.check_cases,
)
