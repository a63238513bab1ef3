import torch
from torch import Tensor

import driveops
from driveops.cli.bench.variants import OF_FEATURES, channels
from driveops.cli.bench.workload import Workload, random_features
from driveops.cli.bench.workloads._points import GRIDS, ten_sweeps

VARIANTS = (
    "model",
    "max",
    *OF_FEATURES,
    "small",
)


def build_on_sweep(variant: str, sweep: Tensor) -> Workload:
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
