from torch import Tensor

import driveops
from driveops.cli.bench.workload import Workload
from driveops.cli.bench.workloads._sparse import first_grid

VARIANTS = (
    "model",
    "small",
)


def build_on_sweep(variant: str, sweep: Tensor) -> Workload:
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
