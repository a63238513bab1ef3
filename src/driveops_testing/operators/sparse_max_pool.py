import torch
from torch import Tensor
from torch.nn import functional as F

import driveops
from driveops_testing.arguments import Arguments
from driveops_testing.families.sparse import draw_rules, pool_op
from driveops_testing.opinfo import CudaWork
from driveops_testing.workloads.sparse import pool_benchmark


def sample_inputs(inputs: int, outputs: int, taps: int, channels: int) -> Arguments:
    return {
        "features": (torch.randn(inputs, channels, dtype=torch.float64) * 4).round() / 4,  # with ties
        "rules": draw_rules(taps, outputs, inputs),
    }


def _composition(features: Tensor, rules: Tensor) -> Tensor:
    return F.pad(features, (0, 0, 0, 1), value=-torch.inf)[rules].max(dim=0).values


OP = pool_op(
    "sparse_max_pool",
    sample_inputs,
    cuda_work={
        "forward": CudaWork(launches=1, scratch_bytes=672),
        "backward": CudaWork(launches=2, fills=1, scratch_bytes=480),
    },
    benchmark=pool_benchmark(driveops.sparse_max_pool, _composition),
)
