from functools import partial

import torch
from torch import Tensor

import driveops
from driveops_testing.arguments import Arguments
from driveops_testing.extremes import equal_and_outlier
from driveops_testing.opinfo import CheckCase, Copies, CudaWork, Extremes, OpInfo, SweepBenchmark
from driveops_testing.workloads.libraries import CUDA, from_mmcv
from driveops_testing.workloads.points import draw_clouds, thinned
from driveops_testing.workloads.variants import batch
from driveops_testing.workloads.workload import Function, Workload


def sample_inputs(batch: int, points: int, samples: int) -> Arguments:
    """Not symmetric, so that reading a column for a row fails."""
    distances = torch.rand(batch, points, points, dtype=torch.float64) * (1 - torch.eye(points))
    return {"distances": distances, "num_samples": samples}


def extremes(n: int) -> Extremes:
    points = torch.rand(1, 4 * n, 3)
    usual = {"distances": torch.cdist(points, points), "num_samples": n}
    return Extremes(usual, equal_and_outlier(usual, "distances"))


def workload(variant: str, sweep: Tensor) -> Workload:
    """3DSSD's second level, which measures between positions with their 64 features."""
    points = thinned(draw_clouds(sweep, batch(variant, 4), 16_384), 4)
    batch_size, num_points, _ = points.shape
    rows = torch.cat([points, torch.randn(batch_size, num_points, 64)], dim=2)
    num_samples = max(num_points // 8, 1)
    num_read = batch_size * num_samples * num_points  # the diagonal, and the row of each sample but the last

    def as_ours(sample: Function) -> Function:
        return lambda distances: sample(distances, num_samples)

    return Workload(
        f"{batch_size} clouds, {num_samples} of {num_points:,} points",
        (torch.cdist(rows, rows).square_(),),
        partial(driveops.furthest_point_sample_from_distances, num_samples=num_samples),
        partial(_composition, num_samples=num_samples),
        operations=2 * num_read,
        libraries={"mmcv": from_mmcv("furthest_point_sample_with_dist", as_ours, CUDA)},
        bytes_read=4 * num_read,
        compiles=False,
        tolerance=0,
    )


def _composition(distances: Tensor, num_samples: int) -> Tensor:
    clouds = torch.arange(len(distances), device=distances.device)
    samples, min_distances = [torch.zeros_like(clouds)], torch.full_like(distances[:, 0], torch.inf)
    while len(samples) < num_samples:
        samples.append(min_distances.clamp_max_(distances[clouds, samples[-1]]).argmax(dim=1))
    return torch.stack(samples, dim=1)


OP = OpInfo(
    "furthest_point_sample_from_distances",
    sample_inputs,
    sizes={"batch": 2, "points": 19, "samples": 7},
    large_sizes={"batch": 3, "points": 300, "samples": 90},
    coordinates=("distances",),
    exact=True,
    cuda_work={"forward": CudaWork(launches=1, scratch_bytes=152)},
    check_cases=[CheckCase({"points": 70})],
    extremes_func=extremes,
    tenfold=Copies(axes={0: 0}, result=0),
    benchmark=SweepBenchmark(("model", "batch-1", "batch-8", "small"), workload),
)
