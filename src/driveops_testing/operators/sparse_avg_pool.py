import torch
from torch import Tensor
from torch.nn import functional as F

import driveops
from driveops_testing.arguments import Arguments
from driveops_testing.families.sparse import draw_rules, pool_op
from driveops_testing.opinfo import CudaWork, Example
from driveops_testing.workloads.sparse import pool_benchmark


def sample_inputs(inputs: int, outputs: int, taps: int, channels: int) -> Arguments:
    return {
        "features": torch.randn(inputs, channels, dtype=torch.float64),
        "rules": draw_rules(taps, outputs, inputs),
    }


def _composition(features: Tensor, rules: Tensor) -> Tensor:
    """torch's fused gather and mean, which is faster than `index_add_`."""
    is_read = rules.T >= 0
    ends = is_read.sum(dim=1, dtype=torch.int32).cumsum(dim=0, dtype=torch.int32)
    return F.embedding_bag(
        rules.T[is_read], features, F.pad(ends, (1, 0)), mode="mean", include_last_offset=True
    )


OP = pool_op(
    "sparse_avg_pool",
    sample_inputs,
    cuda_work={
        "backward": CudaWork(launches=3, fills=1, scratch_bytes=564),
    },
    examples=[
        Example(
            "two rows, one and none",
            {"features": torch.tensor([[1.0], [4], [7]]), "rules": torch.tensor([[0, 1, -1], [1, -1, -1]])},
            result=torch.tensor([[2.5], [4], [0]]),
            gradients={"features": torch.tensor([[0.5], [1.5], [0]])},
        )
    ],
    benchmark=pool_benchmark(driveops.sparse_avg_pool, _composition, compiles=False),
)
