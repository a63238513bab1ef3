from torch import Tensor

import driveops
from driveops_testing.families.sparse import rules_op, site_cases, site_extremes
from driveops_testing.opinfo import CudaWork, SweepBenchmark
from driveops_testing.workloads.sparse import first_grid
from driveops_testing.workloads.workload import Workload


def workload(variant: str, sweep: Tensor) -> Workload:
    coords, spatial_shape, batch_size = first_grid(sweep)
    settings = spatial_shape, batch_size, 3
    return Workload(
        f"{len(coords):,} sites in no order, 3x3x3",
        (coords,),
        lambda coords: driveops.submanifold_rules(coords, *settings),
        lambda coords: driveops.reference.submanifold_rules(coords, *settings),
        operations=27 * len(coords),
        tolerance=0,
    )


OP = rules_op(
    "submanifold_rules",
    {},
    options=({}, {"kernel_size": 3}, {"kernel_size": (2, 5, 3), "dilation": (3, 1, 2)}),
    cuda_work={"forward": CudaWork(launches=2, fills=1, scratch_bytes=2248)},
    check_cases=site_cases(),
    extremes_func=lambda n: site_extremes(n, {}),
    benchmark=SweepBenchmark(("model", "small"), workload),
)
