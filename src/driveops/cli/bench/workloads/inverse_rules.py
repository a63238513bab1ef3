from torch import Tensor

import driveops
from driveops.cli.bench.workload import Workload
from driveops.cli.bench.workloads._sparse import first_grid

VARIANTS = (
    "model",
    "small",
)


def build_on_sweep(variant: str, sweep: Tensor) -> Workload:
    grid = first_grid(sweep)
    rules, num_inputs = driveops.strided_rules(*grid, 3, stride=2, padding=1)[1], len(grid[0])
    return Workload(
        f"{list(rules.shape)} for {num_inputs:,} sites",
        (rules,),
        lambda rules: driveops.inverse_rules(rules, num_inputs),
        lambda rules: driveops.reference.inverse_rules(rules, num_inputs),
        operations=rules.numel(),
        compiles=False,
        tolerance=0,
    )
