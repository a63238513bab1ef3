from collections.abc import Sequence

import torch
from torch import Tensor

import driveops
from driveops.cli.frames import Camera
from driveops_testing.arguments import Arguments
from driveops_testing.opinfo import CheckCase, ErrorInput, Example, Extremes, OpInfo, RigBenchmark
from driveops_testing.workloads.libraries import from_library
from driveops_testing.workloads.workload import Function, Workload

_INF = torch.inf


def sample_inputs(batch: int, rows: int, columns: int) -> Arguments:
    """The first matrix has all its columns. Every other one has few different costs, and so many ties."""
    cost, counts = (
        torch.randn(batch, rows, columns, dtype=torch.float64),
        torch.randint(columns + 1, (batch,)),
    )
    cost[1::2].round_()
    counts[:1] = columns
    return {"cost": cost, "counts": counts}


def extremes(n: int) -> Extremes:
    cost, steps = torch.rand(1, n, n), torch.arange(float(n))
    changes = {
        "all equal": torch.ones_like(cost),
        "one outlier": cost.put(torch.tensor(0), torch.tensor(-3e38)),
        "one feasible assignment": cost + torch.full_like(cost, _INF).triu(1),
    }
    # The worst case is cubic, so it gets fewer rows.
    side = round(n ** (2 / 3))
    changes["longest paths"] = steps[:side].outer(steps[:side])[None]
    return Extremes({"cost": cost}, {name: {"cost": each} for name, each in changes.items()})


# The batch, the queries and the most boxes: of Sparse4D, of the same in a crowd, and of TransFusion.
_SIZES = {"model": (6, 900, 69), "crowded": (6, 900, 300), "small": (1, 200, 69)}


def workload(variant: str, rig: Sequence[Camera]) -> Workload:
    batch, queries, boxes = _SIZES[variant]
    distances = torch.cdist(100 * torch.rand(batch, queries, 2), 100 * torch.rand(batch, boxes, 2), p=1)
    counts = torch.linspace(boxes, boxes // 3, batch).long()
    return Workload(
        f"{batch} x {queries} queries x up to {boxes} boxes",
        (distances / 4 + torch.randn_like(distances), counts),
        driveops.linear_assignment,
        driveops.reference.linear_assignment,
        operations=3 * queries * int(counts.sum()),
        libraries={"SciPy": from_library("scipy.optimize", "linear_sum_assignment", _on_the_host)},
        compiles=False,
    )


def _on_the_host(solve: Function) -> Function:
    def match(cost: Tensor, counts: Tensor) -> Tensor:
        result = torch.full(cost.shape[:2], -1)
        for matrix, count, matches in zip(cost.cpu().numpy(), counts.tolist(), result.numpy(), strict=True):
            rows, columns = solve(matrix[:, :count])
            matches[rows] = columns
        return result.to(cost.device)

    return match


def _example(name: str, cost: list[list[float]], columns: list[int], count: int | None = None) -> Example:
    counts = None if count is None else torch.tensor([count])
    return Example(name, {"cost": torch.tensor([cost]), "counts": counts}, result=torch.tensor([columns]))


def _too_large(rows: int, columns: int) -> ErrorInput:
    changes = {"cost": torch.zeros(()).expand(1, rows, columns), "counts": None}
    return ErrorInput(changes, "cost must be matrices of at most 4096 by 32768")


OP = OpInfo(
    "linear_assignment",
    sample_inputs,
    sizes={"batch": 3, "rows": 5, "columns": 7},
    large_sizes={"batch": 6, "rows": 300, "columns": 40},
    optional=("counts",),
    must_be_finite=("cost",),
    exact=True,
    examples=[
        _example("the greedy choice is wrong", [[1.0, 2], [1, 9], [5, 5]], [1, 0, -1]),
        _example("equal costs give the diagonal", [[3.0, 3, 3], [3, 3, 3]], [0, 1]),
        _example("forbidden pairs", [[0, 7, _INF], [_INF, 0, 7], [7, _INF, _INF]], [1, 2, 0]),
        _example("padding is not read", [[2, torch.nan], [1, -_INF]], [-1, 0], count=1),
    ],
    error_inputs=[
        ErrorInput({"counts": torch.tensor([1])}, r"counts must be \[B=3\]"),
        _too_large(4097, 4097),
        _too_large(1, 32769),
        _too_large(32769, 1),
    ],
    # The last one's search does not fit in a GPU's shared memory.
    check_cases=[CheckCase(), CheckCase({"rows": 40, "columns": 35}), CheckCase({"rows": 1600})],
    extremes_func=extremes,
    benchmark=RigBenchmark(tuple(_SIZES), workload),
)
