from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.nn.utils.rnn import pad_sequence

import driveops
from driveops.cli.frames import Camera, project
from driveops.cli.frames.camera import in_image
from driveops_testing.arguments import Arguments
from driveops_testing.extremes import equal_and_outlier
from driveops_testing.operators import deformable_attention
from driveops_testing.opinfo import (
    CheckCase,
    Copies,
    CudaWork,
    ErrorInput,
    Example,
    Extremes,
    OpInfo,
    RigBenchmark,
)
from driveops_testing.workloads.queries import cell_centres, level_tables
from driveops_testing.workloads.variants import OF_FEATURES, channels
from driveops_testing.workloads.workload import Workload

_HEADS, _POINTS = 8, 8
_NEAREST, _FARTHEST = 2.0, 58.0  # metres
_VARIABLES = "value", "depth", "sampling_locations", "weights"


def sample_inputs(bins: int, **sizes: int) -> Arguments:
    planar = deformable_attention.OP.sample_inputs_func(**sizes)
    value, locations = planar.pop("value"), planar["sampling_locations"]
    depth = torch.randn(*value.shape[:3], bins, dtype=torch.float64)
    z = torch.rand_like(locations[..., :1]) * 1.4 - 0.2
    return {"value": value, "depth": depth} | planar | {"sampling_locations": torch.cat([locations, z], -1)}


def with_shared_depth(arguments: Arguments) -> Arguments:
    return arguments | {"depth": arguments["depth"][:, :, :1].contiguous()}


def extremes(n: int) -> Extremes:
    locations, weights = torch.rand(1, n * n, 2, 1, 4, 3), torch.rand(1, n * n, 2, 1, 4)
    usual = {
        "value": torch.randn(1, n * n, 2, 32),
        "depth": torch.rand(1, n * n, 1, 16),
        "spatial_shapes": torch.tensor([[n, n]]),
        "level_start_index": torch.tensor([0]),
        "sampling_locations": locations,
        "weights": weights,
    }
    changes = equal_and_outlier(usual, "sampling_locations")
    changes["one bin"] = {"depth": torch.rand(1, n * n, 1, 1)}
    changes["one query"] = {
        "sampling_locations": locations.view(1, 1, 2, 1, -1, 3),
        "weights": weights.view(1, 1, 2, 1, -1),
    }
    return Extremes(usual, changes, _VARIABLES)


def workload(variant: str, rig: Sequence[Camera]) -> Workload:
    """The cross-attention of BEVFormer-small with DFA3D."""
    (height, width), side, bins = ((4, 6), 4, 8) if variant == "small" else ((23, 40), 150, 112)
    head_size = channels(variant, 32)
    references = _pillars_in_frustums(rig, side).repeat(1, 1, 2, 1)
    batch_size, num_queries = references.shape[:2]
    sizes, sides = (batch_size, num_queries, _HEADS, 1, _POINTS), torch.tensor([width, height, bins])
    # Each head looks its own way, with point p about p + 1 pixels out, as the layers are initialised.
    angles = torch.arange(_HEADS).view(-1, 1, 1) * (2 * torch.pi / _HEADS)
    directions = torch.stack([angles.cos(), angles.sin(), (angles.cos() + angles.sin()) / 2], dim=-1)
    offsets = directions * torch.arange(1, _POINTS + 1)[:, None] + torch.randn(*sizes, 3)
    locations = references[:, :, None, None] + offsets / sides
    weights = torch.randn(sizes).softmax(dim=-1)
    value = torch.randn(batch_size, height * width, _HEADS, head_size)
    depth = torch.randn(batch_size, height * width, 1, bins).softmax(dim=-1)
    in_view = ((locations > 0) & (locations < 1)).all(dim=-1)

    def composition(
        value: Tensor, depth: Tensor, shapes: Tensor, starts: Tensor, locations: Tensor, weights: Tensor
    ) -> Tensor:
        volume = value.permute(0, 2, 3, 1)[..., None] * depth.transpose(1, 2)[:, :, None]
        volume = volume.flatten(0, 1).unflatten(2, (height, width))
        grid = (locations.roll(1, dims=-1) * 2 - 1).transpose(1, 2).flatten(0, 1)
        samples = F.grid_sample(volume, grid, align_corners=False)
        total = (samples * weights.transpose(1, 2).flatten(0, 1)[:, None]).sum(dim=(3, 4))
        return total.view(batch_size, -1, num_queries).transpose(1, 2).contiguous()

    for variable in (value, depth, locations, weights):
        variable.requires_grad_()
    return Workload(
        f"value {list(value.shape)}, {bins} bins, {num_queries:,} queries, L 1, P {_POINTS}, "
        f"{in_view.float().mean():.0%} in view",
        (value, depth, *level_tables([(height, width)]), locations, weights),
        driveops.depth_weighted_attention,
        composition,
        operations=int(in_view.sum()) * head_size * 8,
        backward_reads_inputs=True,
    )


def _pillars_in_frustums(rig: Sequence[Camera], side: int) -> Tensor:
    """`[cameras, queries, 4, 3]`: x, y and z of the pillars that each camera sees, padded with zeros."""
    ground = ((cell_centres(side, side) - 0.5) * 102.4)[:, None].expand(-1, 4, -1)
    heights = torch.linspace(-4.5, 2.5, 4)[:, None].expand(side * side, -1, -1)
    uv, distances = project(rig, torch.cat([ground, heights], dim=-1))
    z = (distances[..., None] - _NEAREST) / (_FARTHEST - _NEAREST)
    cameras = torch.cat([uv, z], dim=-1).movedim(2, 0)
    return pad_sequence([own[in_image(own[..., :2]).any(dim=1)] for own in cameras], batch_first=True)


OP = OpInfo(
    "depth_weighted_attention",
    sample_inputs,
    sizes=deformable_attention.OP.sizes | {"bins": 8},
    large_sizes=deformable_attention.OP.large_sizes,
    variables=_VARIABLES,
    coordinates=("sampling_locations",),
    channel_axis=-1,
    optional=("level_start_index",),
    atomics=True,
    cuda_work={
        "backward": CudaWork(launches=6, fills=2, scratch_bytes=26880),
        "deterministic backward": CudaWork(launches=10, fills=2, cub_calls=2, scratch_bytes=60137),
    },
    examples=[
        Example(
            "a quarter of the way between two pixels, and halfway between two bins",
            {
                "value": torch.tensor([8.0, 16]).view(1, 2, 1, 1),
                "depth": torch.tensor([[1.0, 3], [2, 6]]).view(1, 2, 1, 2),
                "spatial_shapes": torch.tensor([[1, 2]]),
                "level_start_index": torch.tensor([0]),
                "sampling_locations": torch.tensor([0.375, 0.5, 0.5]).view(1, 1, 1, 1, 1, 3),
                "weights": torch.full((1, 1, 1, 1, 1), 2.0),
            },
            result=torch.tensor([[[56.0]]]),
            gradients={
                "value": torch.tensor([3.0, 2]).view(1, 2, 1, 1),
                "depth": torch.tensor([[6.0, 6], [4, 4]]).view(1, 2, 1, 2),
                "sampling_locations": torch.tensor([192.0, -56, 112]).view(1, 1, 1, 1, 1, 3),
                "weights": torch.full((1, 1, 1, 1, 1), 28.0),
            },
        )
    ],
    error_inputs=[
        ErrorInput({"depth": torch.zeros(2, 71, 2, 8)}, "depth must be of 1 or M=3 heads"),
        ErrorInput({"depth": torch.zeros(2, 70, 3, 8)}, r"depth must be \[B=2, S=71, M, Z\]"),
    ],
    check_cases=[
        CheckCase({"heads": 2, "channels": 3, "queries": 9, "points": 3}),
        CheckCase({"heads": 2, "channels": 40, "queries": 5}, edit=with_shared_depth),
        # So many points that a block on a GPU lists them in turns.
        CheckCase({"heads": 2, "channels": 8, "queries": 1, "points": 80}),
    ],
    extremes_func=extremes,
    tenfold=Copies(axes={4: 1, 5: 1}, result=1),
    benchmark=RigBenchmark(("model", *OF_FEATURES, "small"), workload),
)
