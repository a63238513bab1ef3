import torch
from torch import Tensor

import driveops
from driveops_testing.arguments import Arguments
from driveops_testing.families.rays import (
    LARGE_SIZES,
    SIZES,
    describe_job,
    draw_rays,
    lidar_job,
    march,
    ray_extremes,
)
from driveops_testing.opinfo import Copies, ErrorInput, Example, OpInfo, SweepBenchmark
from driveops_testing.workloads.workload import Workload

VARIABLES = "origins", "directions"


def sample_inputs(rays: int, batch: int, depth: int, height: int, width: int) -> Arguments:
    """A fifth of the voxels is occupied, and some are exactly at the threshold."""
    occupancy = torch.randint(-20, 12, (batch, depth, height, width), dtype=torch.float64) / 8
    return draw_rays(rays, batch, depth, height, width) | {"occupancy": occupancy}


def composition(origins: Tensor, directions: Tensor, occupancy: Tensor) -> Tensor:
    """Autograd sees only each ray's intersection with the voxel in which it ends."""
    is_free, ends = occupancy.flatten() <= 0.5, origins.new_empty(origins.shape[1], dtype=torch.int64)

    def visit(rays: Tensor, voxels: Tensor, enter: Tensor, leave: Tensor) -> Tensor:
        ends.index_copy_(0, rays, voxels)
        return is_free.index_select(0, voxels)

    march(origins.detach(), directions.detach(), occupancy, visit)
    corners = torch.stack(torch.unravel_index(ends, occupancy.shape[1:])[::-1], dim=1)
    slopes = directions.where(directions != 0, 1e-12)
    low, high = ((faces - origins) / slopes for faces in (corners, corners + 1))
    enter, leave = low.minimum(high).max(dim=2).values, low.maximum(high).min(dim=2).values
    return torch.stack([enter.clamp(min=0), leave], dim=2)


def workload(variant: str, sweep: Tensor) -> Workload:
    origins, directions, occupancy = lidar_job(sweep)
    return Workload(
        describe_job(directions),
        (origins.requires_grad_(), directions.requires_grad_(), occupancy),
        lambda *inputs: driveops.cast_rays(*inputs)[0],
        composition,
        operations=0,
        backward_reads_inputs=True,
        compiles=False,
        bytes_read=origins.nbytes + directions.nbytes,  # the rays see a small part of the grid
    )


def one_ray(origin: list[float], direction: list[float], *occupied: tuple[int, int]) -> Arguments:
    """In a flat grid of 4 by 3 voxels, of which those at these x and y are occupied."""
    occupancy = torch.zeros(1, 1, 3, 4)
    for x, y in occupied:
        occupancy[0, 0, y, x] = 1
    return {"origins": _ray(*origin), "directions": _ray(*direction), "occupancy": occupancy}


def _ray(*values: float) -> Tensor:
    return torch.tensor([[values]], dtype=torch.float32)


def found(enter: float, leave: float, voxel: int, is_hit: bool) -> tuple[Tensor, ...]:
    return _ray(enter, leave), torch.tensor([[voxel]]), torch.tensor([[is_hit]])


OP = OpInfo(
    "cast_rays",
    sample_inputs,
    SIZES,
    LARGE_SIZES,
    variables=VARIABLES,
    options=({}, {"threshold": -0.25}),
    coordinates=VARIABLES,
    examples=[
        Example(
            "in through one side and out through another",
            one_ray([-1, 0.25, 0.5], [2, 1, 0], (2, 1)),
            found(1.5, 1.75, 6, True),
            {"origins": _ray(-0.5, -1, 0), "directions": _ray(-0.75, -1.75, 0)},
        ),
        Example("nothing in the way", one_ray([3.5, 2, 0], [-1, 0, 0]), found(2.5, 3.5, 8, False)),
        Example("from inside", one_ray([0.5, 0.5, 0.5], [0, 0, -4], (0, 0)), found(0, 0.125, 0, True)),
        Example(
            "no gap at an edge", one_ray([0.5, 0.5, 0], [1, 1, 0], (1, 0), (0, 1)), found(0.5, 0.5, 4, True)
        ),
        Example("along the far side", one_ray([0.5, 3, 0.5], [1, 0, 0], (1, 2)), found(0, 0, -1, False)),
        Example("no direction", one_ray([0.5, 0.5, 0.5], [0, 0, 0], (0, 0)), found(0, 0, -1, False)),
    ],
    error_inputs=[
        ErrorInput({"threshold": torch.nan}, "threshold must be a number, got nan"),
        ErrorInput({"directions": torch.ones(2, 1, 3)}, r"directions must be \[B=2, M=29, 3\]"),
        ErrorInput({"occupancy": torch.ones(1, 3, 5, 7)}, r"occupancy must be \[B=2, Z, Y, X\]"),
    ],
    extremes_func=lambda n: ray_extremes("occupancy", (torch.rand(1, n, n, n) < 2 / n).float(), VARIABLES),
    tenfold=Copies(axes={0: 1, 1: 1}, result=1),
    benchmark=SweepBenchmark(("model", "small"), workload),
)
