from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

import driveops
from driveops.cli.frames import Camera
from driveops.compat._mmcv.camera_patches import _attend
from driveops_testing.families.attention import attention_op
from driveops_testing.opinfo import Copies, CudaWork, RigBenchmark
from driveops_testing.workloads.libraries import CPU, CUDA, from_library, on_contiguous
from driveops_testing.workloads.queries import cell_centres, level_tables, pillars_in_view
from driveops_testing.workloads.variants import OF_FEATURES, batch, channels
from driveops_testing.workloads.workload import Function, Workload

_HEADS = 8
_IM2COL_STEP = 64  # the default of mmcv's layer


def workload(variant: str, rig: Sequence[Camera]) -> Workload:
    """BEVFormer's self- or cross-attention. Compiled, the peer of the second needs over 24 GB."""
    if variant == "cross-attention":
        levels, head_size = [(116, 200), (58, 100), (29, 50), (15, 25)], 32
        pillars = pillars_in_view(rig, cell_centres(200, 200), (102.4, 102.4), torch.linspace(-4.5, 2.5, 4))
        references = pillars.repeat(1, 1, 2, 1)
    else:
        levels, head_size = ([(5, 5)], 16) if variant == "small" else ([(200, 200)], channels(variant, 32))
        references = cell_centres(*levels[0])[:, None].expand(batch(variant, 2), -1, 4, -1)
    batch_size, num_queries, num_points, _ = references.shape
    shapes, starts = level_tables(levels)
    sizes = batch_size, num_queries, _HEADS, len(levels), num_points
    # Each head looks its own way, with point p about p + 1 pixels out, as the layers are initialised.
    angles = torch.arange(_HEADS).view(-1, 1, 1) * (2 * torch.pi / _HEADS)
    rays = torch.stack([angles.cos(), angles.sin()], dim=-1) * torch.arange(1, num_points + 1)[:, None]
    locations = references[:, :, None, None] + (rays + torch.randn(*sizes, 2)) / shapes.flip(1)[:, None]
    weights = torch.randn(sizes).flatten(3).softmax(dim=-1).view(sizes)
    value = torch.randn(batch_size, int(shapes.prod(dim=1).sum()), _HEADS, head_size)
    in_view = ((locations > 0) & (locations < 1)).all(dim=-1)

    def composition(
        value: Tensor, shapes: Tensor, starts: Tensor, locations: Tensor, weights: Tensor
    ) -> Tensor:
        maps = value.permute(0, 2, 3, 1).flatten(0, 1).split([h * w for h, w in levels], dim=2)
        grids = (locations * 2 - 1).transpose(1, 2).flatten(0, 1).unbind(dim=2)
        factors = weights.transpose(1, 2).flatten(0, 1)[:, None].unbind(dim=3)
        total = value.new_zeros(())
        for rows, level, grid, factor in zip(maps, levels, grids, factors, strict=True):
            samples = F.grid_sample(rows.unflatten(2, level), grid, align_corners=False)
            total = total + (samples * factor).sum(dim=3)
        return total.view(batch_size, -1, num_queries).transpose(1, 2).contiguous()

    ours: Function = driveops.deformable_attention
    if variant == "compat":  # what replaces mmcv's function, which it calls only in an export
        ours = _without_starts(partial(_attend, composition))
    module = "mmcv.ops.multi_scale_deform_attn"
    mmcv = from_library(module, "multi_scale_deformable_attn_pytorch", _without_starts, CPU)
    mmcv |= from_library(module, "MultiScaleDeformableAttnFunction", _with_step, CUDA)
    return Workload(
        f"value {list(value.shape)}, {num_queries:,} queries, L {len(levels)}, P {num_points}, "
        f"{in_view.float().mean():.0%} in view",
        (value.requires_grad_(), shapes, starts, locations.requires_grad_(), weights.requires_grad_()),
        ours,
        composition,
        operations=int(in_view.sum()) * head_size * 8,
        backward_reads_inputs=True,
        libraries={"mmcv": mmcv},
        compiles=variant != "cross-attention",
    )


def _without_starts(attend: Function) -> Function:
    return lambda value, shapes, starts, *sampling: attend(value, shapes, *sampling)


def _with_step(function: Any) -> Function:
    return on_contiguous(lambda *inputs: function.apply(*inputs, _IM2COL_STEP))


OP = attention_op(
    "deformable_attention",
    lambda *sizes: torch.rand(sizes, dtype=torch.float64) * 1.6 - 0.3,
    variables=("value", "sampling_locations", "weights"),
    coordinates=("sampling_locations",),
    cuda_work={
        "backward": CudaWork(launches=3, fills=1, scratch_bytes=16128),
        "deterministic backward": CudaWork(launches=5, fills=1, cub_calls=1, scratch_bytes=33257),
    },
    tenfold=Copies(axes={3: 1, 4: 1}, result=1),
    benchmark=RigBenchmark(
        ("model", "cross-attention", "batch-1", "batch-8", *OF_FEATURES, "compat", "small"), workload
    ),
)
