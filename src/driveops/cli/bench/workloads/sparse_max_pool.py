import torch
from torch import Tensor
from torch.nn import functional as F

import driveops
from driveops.cli.bench.variants import OF_FEATURES, channels
from driveops.cli.bench.workload import Workload, random_features
from driveops.cli.bench.workloads._sparse import first_grid

VARIANTS = (
    "model",
    *OF_FEATURES,
    "small",
)


def build_on_sweep(variant: str, sweep: Tensor) -> Workload:
    """With the window and the channels of Part-A2's."""
    grid = first_grid(sweep)
    _, rules = driveops.strided_rules(*grid, 2, stride=2)
    features = random_features(len(grid[0]), channels(variant, 128))
    return Workload(
        f"{list(features.shape)} to {rules.shape[1]:,} sites, 2x2x2",
        (features, rules),
        driveops.sparse_max_pool,
        _composition,
        operations=features.numel(),
        takes_half=True,
    )


def _composition(features: Tensor, rules: Tensor) -> Tensor:
    return F.pad(features, (0, 0, 0, 1), value=-torch.inf)[rules].max(dim=0).values
