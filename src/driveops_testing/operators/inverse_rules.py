from torch import Tensor

import driveops
from driveops_testing.families.sparse import draw_rules, rulebook_extremes
from driveops_testing.opinfo import CheckCase, CudaWork, Growth, OpInfo, SweepBenchmark
from driveops_testing.workloads.sparse import first_grid
from driveops_testing.workloads.workload import Workload


def workload(variant: str, sweep: Tensor) -> Workload:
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


OP = OpInfo(
    "inverse_rules",
    lambda taps, outputs, inputs: {"rules": draw_rules(taps, outputs, inputs), "num_inputs": inputs},
    sizes={"taps": 5, "outputs": 21, "inputs": 30},
    large_sizes={"taps": 9, "outputs": 3000, "inputs": 5000},
    exact=True,
    cuda_work={"forward": CudaWork(launches=1, fills=1)},
    check_cases=[CheckCase({"outputs": 70, "inputs": 90})],
    extremes_func=lambda n: rulebook_extremes(n, {"num_inputs": n * n}, {}),
    tenfold=Growth.SPARSE_LAYERS,
    benchmark=SweepBenchmark(("model", "small"), workload),
)
