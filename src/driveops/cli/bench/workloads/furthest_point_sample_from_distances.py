from functools import partial

import torch
from torch import Tensor

import driveops
from driveops.cli.bench.libraries import CUDA, from_mmcv
from driveops.cli.bench.variants import batch
from driveops.cli.bench.workload import Function, Workload
from driveops.cli.bench.workloads._points import draw_clouds, thinned

VARIANTS = (
    "model",
    "batch-1",
    "batch-8",
    "small",
)


def build_on_sweep(variant: str, sweep: Tensor) -> Workload:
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
    samples, least = [torch.zeros_like(clouds)], torch.full_like(distances[:, 0], torch.inf)
    while len(samples) < num_samples:
        samples.append(least.clamp_max_(distances[clouds, samples[-1]]).argmax(dim=1))
    return torch.stack(samples, dim=1)
