from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional as F

import driveops
from driveops.cli.frames import Camera
from driveops_testing.families.attention import attention_op
from driveops_testing.opinfo import Copies, CudaWork, RigBenchmark
from driveops_testing.workloads.queries import cell_centres, level_tables, pillars_in_view
from driveops_testing.workloads.variants import OF_FEATURES, batch, channels
from driveops_testing.workloads.workload import Workload

# MapTR's one level, and its kernel of 3 by 5 pixels.
_HEIGHT, _WIDTH, _HEADS = 15, 25, 4
_KERNEL = torch.cartesian_prod(torch.arange(-1, 2), torch.arange(-2, 3)).flip(1)


def workload(variant: str, rig: Sequence[Camera]) -> Workload:
    """MapTR's. The torch peer is `embedding_bag`."""
    num_samples, grid, head_size = (
        (1, (4, 4), 16) if variant == "small" else (batch(variant, 4), (200, 100), channels(variant, 64))
    )
    seen = pillars_in_view(rig, cell_centres(*grid), (30, 60), torch.tensor([-1.5])).repeat(
        num_samples, 1, 1, 1
    )
    pixels = (seen * torch.tensor([_WIDTH, _HEIGHT])).round().long() + _KERNEL
    locations = pixels[:, :, None, None].repeat(1, 1, _HEADS, 1, 1, 1)
    batch_size, num_queries = locations.shape[:2]
    value = torch.randn(batch_size, _HEIGHT * _WIDTH, _HEADS, head_size, requires_grad=True)
    weights = torch.randn(locations.shape[:-1]).softmax(dim=-1).requires_grad_()

    def composition(
        value: Tensor, shapes: Tensor, starts: Tensor, locations: Tensor, weights: Tensor
    ) -> Tensor:
        x, y = locations[:, :, :, 0].unbind(dim=-1)
        image, head = (torch.arange(count, device=value.device) for count in (batch_size, _HEADS))
        pixel = (image.view(-1, 1, 1, 1) * _HEIGHT + y.clamp(0, _HEIGHT - 1)) * _WIDTH + x.clamp(
            0, _WIDTH - 1
        )
        rows = (pixel * _HEADS + head[:, None]).flatten(0, 2)
        sums = F.embedding_bag(
            rows, value.flatten(0, 2), mode="sum", per_sample_weights=weights.flatten(0, 3)
        )
        return sums.view(batch_size, num_queries, -1)

    return Workload(
        f"value {list(value.shape)}, {num_queries:,} queries of {len(_KERNEL)} pixels",
        (value, *level_tables([(_HEIGHT, _WIDTH)]), locations, weights),
        driveops.geometric_kernel_attention,
        composition,
        operations=weights.numel() * head_size * 2,
        backward_reads_inputs=True,
    )


OP = attention_op(
    "geometric_kernel_attention",
    lambda *sizes: torch.randint(-2, 12, sizes),
    variables=("value", "weights"),
    cuda_work={
        "backward": CudaWork(launches=3, fills=1, scratch_bytes=4032),
        "deterministic backward": CudaWork(launches=5, fills=1, cub_calls=1, scratch_bytes=9257),
    },
    tenfold=Copies(axes={3: 1, 4: 1}, result=1),
    benchmark=RigBenchmark(("model", "batch-1", *OF_FEATURES, "small"), workload),
)
