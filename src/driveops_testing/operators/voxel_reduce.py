import torch
from torch import Tensor

import driveops
from driveops_testing.arguments import Arguments
from driveops_testing.families.grouping import without_batch
from driveops_testing.opinfo import CheckCase, CudaWork, Extremes, Growth, OpInfo, SweepBenchmark
from driveops_testing.workloads.points import GRIDS, ten_sweeps
from driveops_testing.workloads.variants import OF_FEATURES, channels
from driveops_testing.workloads.workload import Workload, random_features


def sample_inputs(batch: int, points: int, voxels: int, channels: int) -> Arguments:
    return {
        "features": torch.randn(batch, points, channels, dtype=torch.float64),
        "indices": torch.randint(-2, voxels + 2, (batch, points)),
        "num_voxels": voxels,
    }


def _with_ties(arguments: Arguments) -> Arguments:
    return arguments | {"features": (4 * arguments["features"]).round() / 4}


def extremes(n: int) -> Extremes:
    indices = torch.randint(n * n, (4 * n * n,))
    usual = {"features": torch.randn(len(indices), 16), "indices": indices, "num_voxels": n * n}
    crowded: Arguments = {"indices": 0 * indices}
    return Extremes(usual, {"all equal": crowded, "their mean": crowded | {"mode": "mean"}}, ("features",))


def workload(variant: str, sweep: Tensor) -> Workload:
    """PointPillars with dynamic voxels."""
    indices, coords, _ = driveops.voxelize_dynamic(ten_sweeps(sweep), *GRIDS["pillars"][:2])
    indices, num_voxels = indices[indices >= 0], len(coords)  # the composition cannot drop rows
    features, mode = (
        random_features(len(indices), channels(variant, 64)),
        "max" if variant == "max" else "mean",
    )

    def composition(features: Tensor, indices: Tensor) -> Tensor:
        zeros = features.new_zeros(num_voxels, features.shape[1])
        if mode == "max":
            targets = indices[:, None].expand_as(features)
            return zeros.scatter_reduce_(0, targets, features, "amax", include_self=False)
        ones = torch.ones_like(indices, dtype=features.dtype)
        counts = features.new_zeros(num_voxels).index_add_(0, indices, ones)
        return zeros.index_add_(0, indices, features) / counts[:, None]

    return Workload(
        f"{len(indices):,} points in {num_voxels:,} pillars, C {features.shape[1]}, {mode}",
        (features, indices),
        lambda features, indices: driveops.voxel_reduce(features, indices, num_voxels, mode=mode),
        composition,
        operations=features.numel(),
        bytes_read=features.nbytes + indices.nbytes,  # also the rows that hold no maximum
        tolerance=0.01 if mode == "max" else 1e-3,  # torch shares a gradient between equal maxima
    )


OP = OpInfo(
    "voxel_reduce",
    sample_inputs,
    sizes={"batch": 2, "points": 30, "voxels": 21, "channels": 5},
    large_sizes={"points": 1500, "voxels": 500, "channels": 40},
    variables=("features",),
    options=({}, {"mode": "sum"}, {"mode": "mean"}),
    atomics=True,
    channel_axis=-1,
    batch_is_optional=("features",),
    cuda_work={"forward": CudaWork(launches=2, fills=1, scratch_bytes=672)},
    check_cases=[
        CheckCase({"channels": 20}, edit=_with_ties),
        CheckCase({"points": 60, "channels": 3}, {"mode": "mean"}, edit=without_batch),
        CheckCase({"points": 60, "channels": 20}, {"mode": "sum"}, edit=without_batch),
    ],
    extremes_func=extremes,
    tenfold=Growth.DENSER_SWEEP,
    benchmark=SweepBenchmark(("model", "max", *OF_FEATURES, "small"), workload),
)
