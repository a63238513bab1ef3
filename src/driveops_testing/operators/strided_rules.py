from torch import Tensor

import driveops
from driveops_testing.arguments import Arguments
from driveops_testing.families.sparse import padded_site_grid, rules_op, site_cases, site_extremes
from driveops_testing.opinfo import CudaWork, Extremes, SweepBenchmark
from driveops_testing.workloads.sparse import first_grid
from driveops_testing.workloads.workload import Workload


def padded_inputs(**sizes: int) -> Arguments:
    return padded_site_grid(**sizes) | {"padding": 1, "stride": 2, "capacity": 2500}


def extremes(n: int) -> Extremes:
    return site_extremes(
        n, {"stride 1": {"stride": 1}, "a wide stride": {"stride": 1000}}, stride=2, padding=1
    )


def workload(variant: str, sweep: Tensor) -> Workload:
    coords, spatial_shape, batch_size = first_grid(sweep)
    settings = spatial_shape, batch_size, 3, 2, 1
    return Workload(
        f"{len(coords):,} sites in no order, 3x3x3 with a stride of 2",
        (coords,),
        lambda coords: driveops.strided_rules(coords, *settings),
        lambda coords: driveops.reference.strided_rules(coords, *settings),
        operations=27 * len(coords),
        compiles=False,
        tolerance=0,
    )


OP = rules_op(
    "strided_rules",
    {"padding": 1},
    options=(
        {},
        {"kernel_size": 3, "stride": 2},
        {"kernel_size": (2, 5, 3), "stride": (3, 2, 2), "padding": (2, 3, 2), "dilation": (3, 1, 2)},
    ),
    nonzero_sizes=("depth", "height", "width"),
    sized_by_data=True,
    cuda_work={"forward": CudaWork(launches=5, fills=1, cub_calls=2, waits=1, scratch_bytes=17496)},
    check_cases=site_cases(stride=2),
    extremes_func=extremes,
    benchmark=SweepBenchmark(("model", "small"), workload),
)
PADDED = OP.variant(
    "padded",
    sample_inputs_func=padded_inputs,
    options=(
        {},
        {"kernel_size": 3, "stride": (2, 3, 2), "dilation": (1, 1, 2), "padding": 2, "capacity": 2400},
    ),
    sized_by_data=False,
    check_cases=site_cases(capacity=200),
    cuda_work={"forward": CudaWork(launches=5, fills=1, cub_calls=2, scratch_bytes=9072)},
)
