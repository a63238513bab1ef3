from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor

import driveops
from driveops_testing.arguments import Arguments
from driveops_testing.extremes import equal_and_outlier
from driveops_testing.families.clouds import positions
from driveops_testing.opinfo import CheckCase, Copies, ErrorInput, Example, Extremes, OpInfo, SweepBenchmark
from driveops_testing.workloads.boxes import cars
from driveops_testing.workloads.points import OPERATIONS_PER_DISTANCE
from driveops_testing.workloads.workload import Workload


def sample_inputs(
    queries: int, points: int, batch: int, depth: int, height: int, width: int, samples: int
) -> Arguments:
    """Some queries lie outside the grid, and some are padding."""
    shape = batch, depth, height, width
    coords = torch.stack([torch.randint(-2, size + 2, (queries,)) for size in shape], dim=1)
    coords[:, 0].clamp_(-1, batch - 1)
    return {
        "points": positions(points),
        "queries": positions(queries),
        "query_coords": coords,
        "index_grid": torch.randint(-2, points, shape).where(torch.rand(shape) < 0.5, -1),
        "query_range": (1, 2, 3),
        "radius": 1.5,
        "num_samples": samples,
    }


def _in_eighths(arguments: Arguments) -> Arguments:
    """Every dtype holds these positions, and float32 holds their distances."""
    return arguments | {name: (8 * arguments[name]).round() / 8 for name in ("points", "queries")}


def extremes(n: int) -> Extremes:
    cells = torch.cartesian_prod(*map(torch.arange, (1, 1, n, n)))
    usual = {
        "points": cells[:, 1:] + torch.rand(n * n, 3),
        "queries": cells[:, 1:] + torch.rand(n * n, 3),
        "query_coords": cells,
        "index_grid": torch.arange(n * n).view(1, 1, n, n),
        "query_range": 4,
        "radius": 2.0,
        "num_samples": 16,
    }
    own: dict[str, Arguments] = {
        "no radius": {"radius": 0.0},
        "all in reach": {"query_range": 2**31 - 1, "radius": torch.inf},
    }
    return Extremes(usual, equal_and_outlier(usual, "points", "queries") | own)


# Voxel R-CNN on KITTI, in training. By variant: a level's voxel size, its grid along z, y and x, and radius.
_LEVELS = {"model": ((0.2, 0.2, 0.4), (11, 400, 352), 0.8), "fine": ((0.1, 0.1, 0.2), (21, 800, 704), 0.4)}
_POINT_RANGE = 0, -40, -3, 70.4, 40, 1
_BATCH_SIZE, _NUM_ROIS, _GRID_SIZE, _QUERY_RANGE, _NUM_SAMPLES = 2, 128, 6, 4, 16


def workload(variant: str, sweep: Tensor) -> Workload:
    """The samples are the two halves of the sweep. Each RoI is a car around one of their voxels."""
    voxel_size, shape, radius = _LEVELS[variant]
    size, low = torch.tensor(voxel_size), torch.tensor(_POINT_RANGE[:3])
    halves = torch.stack([sweep, sweep * torch.tensor([-1, -1, 1])])
    coords = driveops.voxelize_dynamic(halves, voxel_size, _POINT_RANGE)[1].long()
    centres = (coords[:, 1:].flip(1) + 0.5) * size + low
    index_grid = torch.full((_BATCH_SIZE, *shape), -1, dtype=torch.int32)
    index_grid[coords.unbind(1)] = torch.arange(len(coords), dtype=torch.int32)

    chosen = torch.randperm(len(coords))[: min(_BATCH_SIZE * _NUM_ROIS, len(sweep) // 32)].sort().values
    rois = cars(len(chosen), 0)
    rois[:, :2] = centres[chosen, :2]
    queries = _grid_points(rois)
    samples = coords[chosen, :1].repeat_interleave(_GRID_SIZE**3, dim=0)
    query_coords = torch.cat([samples, ((queries - low) / size).floor().long().flip(1)], dim=1).int()
    window_size = (2 * _QUERY_RANGE + 1) ** 3
    return Workload(
        f"{len(queries):,} queries in {len(coords):,} voxels of {'x'.join(map(str, voxel_size))} m, "
        f"windows of {window_size}, radius {radius} m, {_NUM_SAMPLES} samples",
        (centres, queries, query_coords, index_grid),
        partial(driveops.voxel_query, query_range=_QUERY_RANGE, radius=radius, num_samples=_NUM_SAMPLES),
        partial(_composition, radius=radius),
        operations=len(queries) * _NUM_SAMPLES * OPERATIONS_PER_DISTANCE,
        compiles=False,
        bytes_read=centres.nbytes + queries.nbytes + query_coords.nbytes,  # and little of the grid
    )


def _grid_points(rois: Tensor) -> Tensor:
    """`[R * 216, 3]`: a lattice that fills each box."""
    steps = (torch.arange(_GRID_SIZE) + 0.5) / _GRID_SIZE - 0.5
    x, y, z = (torch.cartesian_prod(steps, steps, steps) * rois[:, None, 3:6]).unbind(-1)
    cos, sin = rois[:, 6:].cos(), rois[:, 6:].sin()
    return (torch.stack([x * cos - y * sin, x * sin + y * cos, z], dim=-1) + rois[:, None, :3]).flatten(0, 1)


def _composition(points: Tensor, queries: Tensor, coords: Tensor, grid: Tensor, *, radius: float) -> Tensor:
    """It copies whole lines of each window, and measures distances only to the occupied voxels."""
    side = 2 * _QUERY_RANGE + 1
    padded = F.pad(grid, [side] * 6, value=-1)
    lines, strides = padded.view(-1).unfold(0, side, 1), coords.new_tensor(padded.stride())
    last = coords.new_tensor(padded.shape[1:]) - side
    corners = (coords[:, 1:] + _QUERY_RANGE + 1).clamp_(min=0).minimum(last)
    starts = coords[:, 0] * strides[0] + (corners * strides[1:]).sum(dim=1)
    steps = torch.arange(side, device=grid.device)
    offsets = (steps[:, None] * strides[1] + steps * strides[2]).flatten()
    limit, parts = points.new_tensor(radius).square(), []
    size = 2048 if grid.is_cpu else len(queries)  # so that the windows stay in the cache
    for centres, own in zip(queries.split(size), starts.split(size), strict=True):
        rows = lines.index_select(0, (own[:, None] + offsets).view(-1)).view(-1)
        places = (rows >= 0).nonzero()[:, 0]
        owners, rows = places // side**3, rows.index_select(0, places)
        x, y, z = (points.index_select(0, rows) - centres.index_select(0, owners)).square_().unbind(1)
        hits = (x + y + z <= limit).nonzero()[:, 0]
        rows = F.pad(rows.index_select(0, hits), (0, 1), value=-1)
        counts = owners.index_select(0, hits).bincount(minlength=len(centres))[:, None]
        firsts = (counts.cumsum(0) - counts).where(counts > 0, len(hits))
        slots = torch.arange(_NUM_SAMPLES, device=grid.device)
        parts.append(rows[firsts + slots * (slots < counts)])
    return torch.cat(parts).long()


OP = OpInfo(
    "voxel_query",
    sample_inputs,
    sizes={"queries": 23, "points": 30, "batch": 2, "depth": 3, "height": 6, "width": 9, "samples": 5},
    large_sizes={"queries": 700, "points": 900, "depth": 7, "height": 20, "width": 40, "samples": 40},
    options=({}, {"query_range": 20, "radius": 1.0}),
    coordinates=("points", "queries"),
    exact=True,
    examples=[
        Example(
            "z is slowest and the border counts",
            {
                "points": torch.tensor([[0.0, 0, 2], [0, 1, 0], [3, 0, 0], [1, 0, 0], [0, 0, 0]]),
                "queries": torch.zeros(2, 3),
                "query_coords": torch.tensor([[0, 0, 0, -1], [-1, 0, 0, 0]]),
                "index_grid": torch.tensor([[[[2, 3, 4], [1, -1, 4]], [[0, -5, 4], [-1, -1, 4]]]]),
                "query_range": (1, 1, 2),
                "radius": 2.0,
                "num_samples": 4,
            },
            result=torch.tensor([[3, 1, 0, 3], [-1, -1, -1, -1]]),
        )
    ],
    error_inputs=[
        ErrorInput({"query_coords": torch.zeros(2, 4).long()}, r"query_coords must be \[M=23, 4\], got \[2,"),
        ErrorInput({"query_range": (1, 2)}, "query_range must be 3 integers"),
        ErrorInput({"query_range": (1, -1, 1)}, "query_range must be 3 integers, each from 0 to"),
        ErrorInput({"query_range": 2**62}, "query_range must be 3 integers, each from 0 to"),
        ErrorInput({"radius": -1.0}, "radius must be at least 0, got -1"),
        ErrorInput({"radius": torch.nan}, "radius must be at least 0, got nan"),
        ErrorInput({"num_samples": -1}, "num_samples must be at least 0, got -1"),
        ErrorInput({"num_samples": 2**62}, "num_samples must be small enough"),
    ],
    check_cases=[
        CheckCase(edit=_in_eighths),
        CheckCase({"width": 40, "samples": 70}, {"query_range": 20}, edit=_in_eighths),
    ],
    extremes_func=extremes,
    tenfold=Copies(axes={1: 0, 2: 0}, result=0),
    benchmark=SweepBenchmark(("model", "fine", "small"), workload),
)
