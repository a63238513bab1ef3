import torch
from torch import Tensor

import driveops
from driveops_testing.arguments import Arguments
from driveops_testing.opinfo import CheckCase, CudaWork, ErrorInput, Example, Extremes, OpInfo, SweepBenchmark
from driveops_testing.workloads.points import ten_sweeps
from driveops_testing.workloads.workload import Workload

_LIMITS = torch.iinfo(torch.int64)


def sample_inputs(elements: int, groups: int) -> Arguments:
    return {"groups": torch.randint(groups, (elements,)) - 2}


def scattered_inputs(elements: int, groups: int) -> Arguments:
    """Values of all 64 bits, of which many share their upper or their lower half."""
    upper, lower = torch.randint(-(2**31), 2**31, (2, groups))[:, torch.randint(groups, (2, elements))]
    return {"groups": upper[0] * 2**32 + lower[1].abs()}


def extremes(n: int) -> Extremes:
    groups = torch.randint(n, (n * n,))
    changes = {
        "all equal": 0 * groups,
        "all different": torch.randperm(n * n),
        "both limits": torch.cat([groups[2:], torch.tensor([_LIMITS.max, _LIMITS.min])]),
    }
    return Extremes({"groups": groups}, {name: {"groups": each} for name, each in changes.items()})


_PILLAR_SIZE, _POINT_RANGE = (0.32, 0.32, 6), (-74.88, -74.88, -2, 74.88, 74.88, 4)
_BATCH_SIZE, _WINDOW_SIDE = 3, 12


def workload(variant: str, sweep: Tensor) -> Workload:
    """DSVT's pillars on Waymo. It sorts them by sample, x and y, and numbers the windows that are in use."""
    points = ten_sweeps(sweep).expand(_BATCH_SIZE, -1, -1)
    pillars = driveops.voxelize_dynamic(points, _PILLAR_SIZE, _POINT_RANGE)[1][:, [0, 3, 2]].unique(dim=0)
    pillars[:, 1:] //= _WINDOW_SIDE
    windows, groups = pillars.unique(dim=0, return_inverse=True)
    return Workload(
        f"{len(groups):,} pillars in {len(windows):,} windows",
        (groups,),
        driveops.rank_in_group,
        _composition,
        operations=len(groups),
        compiles=False,
    )


def _composition(groups: Tensor) -> Tensor:
    """For groups that are numbered from 0."""
    values, order = groups.sort(stable=True)
    sizes = groups.bincount()
    ranks = torch.arange(len(groups), device=groups.device) - (sizes.cumsum(0) - sizes).index_select(
        0, values
    )
    return torch.empty_like(ranks).scatter_(0, order, ranks)


_CUDA_WORK = {"forward": CudaWork(launches=2, cub_calls=1, scratch_bytes=1969)}

OP = OpInfo(
    "rank_in_group",
    sample_inputs,
    sizes={"elements": 50, "groups": 7},
    large_sizes={"elements": 40_000, "groups": 60},
    nonzero_sizes=("groups",),
    exact=True,
    cuda_work=_CUDA_WORK,
    examples=[
        Example(
            "values at both limits",
            {"groups": torch.tensor([_LIMITS.max, 0, _LIMITS.min, 2**32, 0, _LIMITS.max, 0, _LIMITS.min])},
            result=torch.tensor([0, 0, 0, 0, 1, 1, 2, 1]),
        )
    ],
    error_inputs=[
        ErrorInput(
            {"groups": torch.zeros(1).long().expand(2**31)}, r"groups must be under 2\^31 - 1 elements"
        )
    ],
    extremes_func=extremes,
    benchmark=SweepBenchmark(("model", "small"), workload),
)

# The CPU sorts these, where it counts the others.
SCATTERED = OP.variant(
    "scattered",
    sample_inputs_func=scattered_inputs,
    cuda_work=_CUDA_WORK,
    check_cases=[CheckCase({"groups": 3})],
)
