import math
from collections.abc import Sequence

import torch
from torch import Tensor

import driveops
from driveops_testing.arguments import Arguments
from driveops_testing.families.sparse import padded_site_grid, rules_op, site_cases, site_extremes
from driveops_testing.opinfo import CudaWork, ErrorInput, Extremes, SweepBenchmark
from driveops_testing.workloads.sparse import first_grid
from driveops_testing.workloads.workload import Workload


def padded_inputs(**sizes: int) -> Arguments:
    return padded_site_grid(**sizes) | {"stride": (1, 2, 1), "capacity": 40 * sizes["sites"] + 1}


def extremes(n: int) -> Extremes:
    own = {"stride 1": {"stride": 1}, "a wide stride": {"stride": 1000}, "all cropped": {"padding": 3}}
    return site_extremes(n, own, stride=2, padding=1)


def workload(variant: str, sweep: Tensor) -> Workload:
    """A decoder's step, from CenterPoint's third stage back to the grid of its second."""
    coords, shape, batch_size = first_grid(sweep)
    for _ in range(2):
        coords, _ = driveops.strided_rules(coords, shape, batch_size, 3, stride=2, padding=1)
        shape = [(size + 1) // 2 for size in shape]
    return Workload(
        f"{len(coords):,} sites, 2x2x2 with a stride of 2",
        (coords,),
        lambda coords: driveops.transposed_rules(coords, shape, batch_size, 2, 2),
        lambda coords: _composition(coords, shape, 2, 2),
        operations=8 * len(coords),
        compiles=False,
        tolerance=0,
    )


def _composition(
    coords: Tensor, shape: Sequence[int], kernel_size: int, stride: int
) -> tuple[Tensor, Tensor]:
    """On flat indices. Without padding, no output is outside the grid."""
    sides = [(size - 1) * stride + kernel_size for size in shape]
    steps = torch.tensor([math.prod(sides[axis:]) for axis in range(4)], device=coords.device)
    taps = torch.cartesian_prod(*[torch.arange(kernel_size, device=coords.device)] * 3)
    corners = coords[:, 0] * steps[:1] + (coords[:, 1:] * (steps[1:] * stride)).sum(dim=1)
    cells, outputs = (corners + (taps * steps[1:]).sum(dim=1, keepdim=True)).unique(return_inverse=True)
    rows = torch.arange(len(coords), dtype=torch.int32, device=coords.device).expand_as(outputs)
    rules = rows.new_full((len(taps), len(cells)), -1).scatter_(1, outputs, rows)
    columns = []
    for side in reversed(sides):
        quotients = cells.div(side, rounding_mode="trunc")
        columns.append(cells.sub_(quotients, alpha=side).int())
        cells = quotients
    return torch.stack([cells.int(), *reversed(columns)], dim=1), rules


OP = rules_op(
    "transposed_rules",
    {},
    options=(
        {},
        {"kernel_size": 2, "stride": 2},
        {"kernel_size": 3, "stride": 2, "padding": 1, "output_padding": 1},
        {
            "kernel_size": (2, 5, 3),
            "stride": (3, 2, 2),
            "padding": (1, 2, 0),
            "dilation": (3, 1, 2),
            "output_padding": (2, 0, -2),
        },
    ),
    nonzero_sizes=("depth", "height", "width"),
    sized_by_data=True,
    cuda_work={"forward": CudaWork(launches=5, fills=1, cub_calls=2, waits=1, scratch_bytes=17496)},
    error_inputs=[
        ErrorInput({"padding": 3}, r"the outputs' spatial_shape must be 3 integers, each from 1"),
        ErrorInput({"stride": 2**30}, r"the outputs' spatial_shape must be 3 integers, each from 1"),
        ErrorInput({"stride": 2**25}, r"spatial_shape must be .+ 62 bits .+ spread by"),
        ErrorInput({"output_padding": (1, 1)}, "output_padding must be 3 integers"),
    ],
    check_cases=site_cases(stride=2, padding=1),
    extremes_func=extremes,
    benchmark=SweepBenchmark(("model", "small"), workload),
)
PADDED = OP.variant(
    "padded",
    sample_inputs_func=padded_inputs,
    options=({}, {"kernel_size": 3, "stride": (2, 3, 2), "dilation": (1, 1, 2), "padding": 1}),
    sized_by_data=False,
    check_cases=site_cases(stride=2),
    cuda_work={"forward": CudaWork(launches=5, fills=1, cub_calls=2, scratch_bytes=17496)},
)
