from functools import partial
from typing import Any

import torch
from torch import Tensor

import driveops
from driveops_testing.arguments import Arguments
from driveops_testing.extremes import equal_and_outlier
from driveops_testing.families.clouds import cloud_case, positions, uneven_counts
from driveops_testing.families.searches import on_a_sphere
from driveops_testing.opinfo import Copies, CudaWork, ErrorInput, Example, Extremes, OpInfo, SweepBenchmark
from driveops_testing.workloads.libraries import CPU, CUDA, from_library, from_mmcv, load
from driveops_testing.workloads.points import OPERATIONS_PER_DISTANCE, fastest
from driveops_testing.workloads.workload import Function, Results, Workload


def sample_inputs(batch: int, points: int, samples: int) -> Arguments:
    return {
        "points": positions(batch * points),
        "point_counts": uneven_counts(batch, points),
        "num_samples": samples,
    }


def counted_inputs(batch: int, points: int, samples: int) -> Arguments:
    own_counts = {"num_samples": batch * samples, "sample_counts": uneven_counts(batch, samples)}
    return sample_inputs(batch, points, samples) | own_counts


def extremes(n: int) -> Extremes:
    usual = {"points": torch.rand(n * n, 3), "num_samples": n * n // 4}
    own: dict[str, Arguments] = {
        "all points": {"num_samples": n * n},
        "a sphere": {"points": on_a_sphere(n * n)},
    }
    return Extremes(usual, equal_and_outlier(usual, "points") | own)


def workload(variant: str, sweep: Tensor) -> Workload:
    num_samples = min(4096, len(sweep) // 4)
    if variant == "sectors":
        return _in_sectors(sweep, num_samples)
    fpsample = from_library(
        "fpsample", "bucket_fps_kdline_sampling", partial(_at_its_best, sweep, num_samples), CPU
    )
    # It starts at the first point of its own order, so the others get the sweep with that point in front.
    sample = load({"fpsample": fpsample}, "cpu")[0].get("fpsample")
    rolled = sweep if sample is None else sweep.roll(-int(sample(sweep)[0]), dims=0)

    def as_ours(sample: Function) -> Function:
        return lambda points: sample(points[None], num_samples)[0]

    def gaps(cloud: Tensor, ours: Results, theirs: Results) -> tuple[Results, Results]:
        return _gaps(rolled[ours[0].cpu()]), _gaps(cloud[theirs[0].cpu()])

    return Workload(
        f"{num_samples:,} of {len(sweep):,} points",
        (rolled,),
        partial(driveops.furthest_point_sample, num_samples=num_samples),
        partial(_composition, num_samples=num_samples),
        operations=len(sweep) * OPERATIONS_PER_DISTANCE,  # a tree can spare all but one distance a point
        libraries={"fpsample": fpsample, "mmcv": from_mmcv("furthest_point_sample", as_ours, CUDA)},
        compiles=False,
        common_ground={"fpsample": partial(gaps, sweep), "mmcv": partial(gaps, rolled)},
    )


def _at_its_best(sweep: Tensor, num_samples: int, sample: Any) -> Function:
    call = partial(sample, sweep.numpy(), num_samples, start_idx=0)
    height = fastest((height for height in range(3, 8) if 2**height <= len(sweep)), call)
    return lambda rolled: torch.from_numpy(call(height).view("int64"))


def _gaps(samples: Tensor) -> Results:
    """Each sample's distance from those before it. Unlike the indices, it hardly depends on how ties fall."""
    distances = torch.cdist(samples.double(), samples.double())
    return [(distances + torch.full_like(distances, torch.inf).triu())[1:].amin(dim=1)]


def _composition(points: Tensor, num_samples: int) -> Tensor:
    columns, min_distances = points.T.contiguous(), torch.full_like(points[:, 0], torch.inf)
    samples = [points.new_zeros(1, dtype=torch.int64)]
    while len(samples) < num_samples:
        x, y, z = (columns - columns.index_select(1, samples[-1])).square_()
        samples.append(min_distances.clamp_max_(x.add_(y).add_(z)).argmax(dim=0, keepdim=True))
    return torch.cat(samples)


_NUM_SECTORS = 6


def _in_sectors(sweep: Tensor, num_samples: int) -> Workload:
    """PV-RCNN++ gives each sector around the sensor a share of the samples, by its number of points."""
    turns = torch.atan2(sweep[:, 1], sweep[:, 0]) / (2 * torch.pi) + 0.5
    sectors = (turns * _NUM_SECTORS).long().clamp(max=_NUM_SECTORS - 1)
    point_counts = sectors.unique(return_counts=True)[1]
    sample_counts = (point_counts * num_samples / len(sweep)).ceil().long()
    total = int(sample_counts.sum())
    return Workload(
        f"{total:,} of {len(sweep):,} points, in {len(point_counts)} sectors",
        (sweep[sectors.argsort(stable=True)], point_counts, sample_counts),
        lambda points, point_counts, sample_counts: driveops.furthest_point_sample(
            points, total, point_counts=point_counts, sample_counts=sample_counts
        ),
        _padded_composition,
        operations=len(sweep) * OPERATIONS_PER_DISTANCE,
        compiles=False,
    )


def _padded_composition(points: Tensor, point_counts: Tensor, sample_counts: Tensor) -> Tensor:
    """All sectors take their steps together, padded with their last points."""
    starts = (point_counts.cumsum(0) - point_counts)[:, None]
    steps = torch.arange(int(point_counts.max()), device=points.device)
    columns = points.T[:, starts + steps.minimum(point_counts[:, None] - 1)].contiguous()
    min_distances, samples = torch.full_like(columns[0], torch.inf), [torch.zeros_like(starts)]
    for _ in range(int(sample_counts.max()) - 1):
        x, y, z = (columns - columns.gather(2, samples[-1].expand(3, -1, -1))).square_()
        samples.append(min_distances.clamp_max_(x.add_(y).add_(z)).argmax(dim=1, keepdim=True))
    return (torch.cat(samples, dim=1) + starts)[steps[: len(samples)] < sample_counts[:, None]]


OP = OpInfo(
    "furthest_point_sample",
    sample_inputs,
    sizes={"batch": 2, "points": 40, "samples": 7},
    large_sizes={"batch": 3, "points": 1300, "samples": 70},
    coordinates=("points",),
    optional=("point_counts",),
    exact=True,
    cuda_work={"forward": CudaWork(launches=3, scratch_bytes=6412)},
    takes_clouds=True,
    check_cases=[
        cloud_case({"batch": 1, "points": 1100, "samples": 6}),  # so many that two warps of a GPU share them
        cloud_case({"batch": 2, "points": 7, "samples": 6}),
        cloud_case({"batch": 3, "points": 17, "samples": 4}, point_counts=(41, 0, 10)),
    ],
    extremes_func=extremes,
    tenfold=Copies(axes={0: 0}, result="unchanged"),
    benchmark=SweepBenchmark(("model", "sectors", "small"), workload),
)

COUNTED = OP.variant(
    "counted",
    sample_inputs_func=counted_inputs,
    optional=("point_counts", "sample_counts"),
    takes_clouds=False,  # tests/points/test_sample_counts.py has each form
    cuda_work={"forward": CudaWork(launches=4, scratch_bytes=6424)},
    examples=[
        Example(
            "none, more than there are, and an empty cloud",
            {
                "points": torch.tensor([[9.0, 0, 0], [0, 0, 0], [1, 0, 0], [4, 0, 0]]),
                "num_samples": 5,
                "point_counts": torch.tensor([1, 3, 0]),
                "sample_counts": torch.tensor([0, 4, 1]),
            },
            result=torch.tensor([1, 3, 2, 1, -1]),
        )
    ],
    error_inputs=[
        ErrorInput({"sample_counts": torch.tensor([14])}, r"sample_counts must be \[B=2\], got \[1\]"),
        ErrorInput({"num_samples": -1}, "num_samples must be from 0 to"),
        ErrorInput({"num_samples": 2**31}, "num_samples must be from 0 to"),
    ],
    check_cases=[
        cloud_case(
            {"batch": 3, "points": 17, "samples": 4}, point_counts=(41, 0, 10), sample_counts=(9, 1, 2)
        )
    ],
)
