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
from driveops_testing.opinfo import Copies, CudaWork, ErrorInput, Example, OpInfo, SweepBenchmark
from driveops_testing.workloads.workload import Workload

VARIABLES = "origins", "directions", "densities"


def sample_inputs(rays: int, batch: int, depth: int, height: int, width: int) -> Arguments:
    densities = torch.randn(batch, depth, height, width, dtype=torch.float64).relu()
    return draw_rays(rays, batch, depth, height, width) | {"densities": densities}


def composition(origins: Tensor, directions: Tensor, densities: Tensor) -> Tensor:
    """It lists the rays' voxels first, so that autograd sees one gather and not one for each step."""
    steps: list[tuple[Tensor, ...]] = []

    def visit(rays: Tensor, voxels: Tensor, enter: Tensor, leave: Tensor) -> Tensor:
        steps.append((rays, torch.full_like(rays, len(steps)), voxels, leave - enter))
        return torch.ones_like(rays, dtype=torch.bool)

    march(origins, directions, densities, visit)
    rays, numbers, voxels, lengths = map(torch.cat, zip(*steps, strict=True))
    places, lengths = rays * len(steps) + numbers, lengths.to(densities.dtype)
    thickness = densities.flatten().index_select(0, voxels) * lengths
    table = densities.new_zeros(origins.shape[1] * len(steps)).index_copy(0, places, thickness)
    before = table.view(-1, len(steps)).cumsum(dim=1).flatten().index_select(0, places) - thickness
    return densities.new_zeros(origins.shape[:2]).index_add(1, rays, ((-before).exp() * lengths)[None])


def workload(variant: str, sweep: Tensor) -> Workload:
    """No density is 0, as after a softplus."""
    origins, directions, occupancy = lidar_job(sweep)
    densities = 2 * occupancy + torch.rand_like(occupancy) / 50
    return Workload(
        describe_job(directions),
        (origins, directions, densities.requires_grad_()),
        driveops.render_rays,
        composition,
        operations=0,
        backward_reads_inputs=True,
        compiles=False,
        bytes_read=origins.nbytes + directions.nbytes,  # the rays see a small part of the grid
    )


def along_x(*densities: float) -> Arguments:
    """A ray that enters a row of voxels at a distance of 1, and takes half a unit for each."""
    return {
        "origins": torch.tensor([[[-2, 0.5, 0.5]]]),
        "directions": torch.tensor([[[2.0, 0, 0]]]),
        "densities": torch.tensor(densities).view(1, 1, 1, -1),
    }


OP = OpInfo(
    "render_rays",
    sample_inputs,
    SIZES,
    LARGE_SIZES,
    variables=VARIABLES,
    coordinates=("origins", "directions"),
    atomics=True,
    cuda_work={
        "backward": CudaWork(launches=1, fills=1),
        "deterministic backward": CudaWork(launches=4, fills=1, cub_calls=1, scratch_bytes=18713),
    },
    examples=[
        Example(
            "empty space",
            along_x(0.0, 0, 0),
            torch.tensor([[2.5]]),
            {
                "origins": torch.tensor([[[-0.5, 0, 0]]]),
                "directions": torch.tensor([[[-1.25, 0, 0]]]),
                "densities": torch.tensor([[[[-0.5, -0.25, 0]]]]),
            },
        ),
        Example("a wall", along_x(0.0, 1e4, 0), torch.tensor([[2.0]])),
    ],
    error_inputs=[ErrorInput({"densities": torch.ones(1, 3, 5, 7)}, r"densities must be \[B=2, Z, Y, X\]")],
    extremes_func=lambda n: ray_extremes("densities", torch.rand(1, n, n, n) / n, VARIABLES),
    tenfold=Copies(axes={0: 1, 1: 1}, result=1),
    benchmark=SweepBenchmark(("model", "small"), workload),
)
