from collections.abc import Sequence

import torch
from torch import Tensor

import driveops
from driveops.cli.frames import Camera
from driveops_testing.arguments import Arguments
from driveops_testing.extremes import all_equal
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
from driveops_testing.workloads.variants import OF_FEATURES, channels
from driveops_testing.workloads.workload import Workload, random_features

_VOXEL_SIZE = 0.5  # metres
_CHUNK_PAIRS = 1 << 17  # so few that the composition's temporaries stay in the cache


def _voxel_centres(*grid_size: int) -> Tensor:
    return (torch.ones(grid_size).nonzero().contiguous().view(*grid_size, 3) + 0.5) * _VOXEL_SIZE


def sample_inputs(
    gaussians: int, channels: int, batch: int, length: int, width: int, height: int
) -> Arguments:
    """Windows may be empty or cross the border, and a few are long. No precision is quite symmetric."""
    sizes, grid_size = (batch, gaussians), (length, width, height)
    places = torch.rand(*sizes, 3, dtype=torch.float64) * torch.tensor(grid_size)
    reach = torch.randint(4, (*sizes, 6)) * torch.where(torch.rand(*sizes, 6) < 0.05, 9, 1)
    factors, skew = torch.randn(2, *sizes, 3, 3, dtype=torch.float64) / 2
    windows = torch.cat([places.long() - reach[..., :3], places.long() + reach[..., 3:]], dim=-1)
    windows[:, :1] = torch.tensor([-1, -1, -1, *grid_size])
    return {
        "features": torch.randn(*sizes, channels, dtype=torch.float64),
        "means": places * _VOXEL_SIZE,
        "precisions": factors @ factors.mT + torch.eye(3) / 2 + (skew - skew.mT),
        "opacities": torch.rand(sizes, dtype=torch.float64),
        "windows": windows,
        "points": _voxel_centres(*grid_size) + (torch.rand(*grid_size, 3, dtype=torch.float64) - 0.5) / 4,
    }


def extremes(n: int) -> Extremes:
    usual = sample_inputs(gaussians=n * n, channels=16, batch=1, length=n, width=n, height=16)
    windows = usual["windows"]
    low = windows[..., :3].clamp(min=0)
    usual["windows"] = small = torch.cat([low, low + 3], dim=-1)
    changes = {
        "all equal": {"windows": all_equal(small), "means": all_equal(usual["means"])},
        "one covers the grid": {"windows": torch.cat([windows[:, :1] * 2**40, small[:, 1:]], dim=1)},
        "none has a voxel": {"windows": 0 * small},
    }
    return Extremes(usual, changes, ("features", "means", "precisions", "opacities"))


def workload(variant: str, rig: Sequence[Camera]) -> Workload:
    """GaussianFormer's head: windows of three standard deviations, and one Gaussian for all empty space.

    "model" is its configuration with 25,600 Gaussians, and "fine" the one with 144,000 smaller ones.
    """
    count, largest = {"fine": (144_000, 0.32), "small": (8, 0.32)}.get(variant, (25_600, 0.64))
    grid_size = (8, 8, 4) if variant == "small" else (200, 200, 16)
    sides = torch.tensor(grid_size) * _VOXEL_SIZE
    means = torch.cat([torch.rand(count, 3) * sides, sides[None] / 2])
    scales = torch.cat([torch.empty(count, 3).uniform_(0.08, largest), sides[None]])
    rotations = torch.linalg.qr(torch.randn(count + 1, 3, 3)).Q
    precisions = rotations / scales[:, None].square() @ rotations.mT
    voxels, radii = (means / _VOXEL_SIZE).int(), (3 * scales.amax(1, keepdim=True) / _VOXEL_SIZE).ceil().int()
    limits = torch.tensor(grid_size).int()
    low, high = (voxels - radii).clamp(min=0), torch.minimum(voxels + radii + 1, limits)
    features = random_features(1, count + 1, channels(variant, 18))
    num_pairs = int((high - low).prod(dim=1).sum())
    return Workload(
        f"{count + 1:,} Gaussians in {num_pairs:,} pairs with {'x'.join(map(str, grid_size))} voxels, "
        f"C {features.shape[2]}",
        (
            features,
            *(tensor[None].requires_grad_() for tensor in (means, precisions, torch.rand(count + 1))),
            torch.cat([low, high], dim=1)[None],
            _voxel_centres(*grid_size),
        ),
        driveops.splat_gaussians,
        _composition,
        operations=num_pairs * (2 * features.shape[2] + 35),
        backward_reads_inputs=True,
        compiles=False,
    )


def _composition(
    features: Tensor, means: Tensor, precisions: Tensor, opacities: Tensor, windows: Tensor, points: Tensor
) -> Tensor:
    """Gaussians whose windows have one shape form a dense batch, so no pair is masked or listed."""
    _, width, height, _ = points.shape
    steps = windows.new_tensor([width * height, height, 1]).long()
    low, high = windows[0].long().chunk(2, dim=1)
    base = max(points.shape[:3]) + 1
    keys, order = ((high - low) * steps.new_tensor([base * base, base, 1])).sum(dim=1).sort()
    shapes, counts = (each.tolist() for each in keys.unique_consecutive(return_counts=True))
    stencils, lengths = [], []
    for key, count in zip(shapes, counts, strict=True):
        shape = key // (base * base), key // base % base, key % base
        stencil = (steps.new_ones(shape).nonzero() * steps).sum(dim=1)
        most = max(_CHUNK_PAIRS // len(stencil), 1)
        for first in range(0, count, most):
            stencils.append(stencil)
            lengths.append(min(most, count - first))
    tensors = (low * steps).sum(dim=1), (features * opacities[..., None])[0], means[0], precisions[0] / -2
    chunks = (tensor.index_select(0, order).split(lengths) for tensor in tensors)
    planes = points.flatten(0, 2).T.contiguous()
    result = features.new_zeros(planes.shape[1], features.shape[2])
    for stencil, start, feature, mean, form in zip(stencils, *chunks, strict=True):
        rows = (start[:, None] + stencil).flatten()
        positions = torch.stack([plane.index_select(0, rows).view(len(start), -1) for plane in planes], dim=1)
        offsets = positions - mean[..., None]
        weights = (form @ offsets * offsets).sum(dim=1).clamp(min=-60).exp()  # subnormal numbers are slow
        result.index_add_(0, rows, (weights[..., None] * feature[:, None]).flatten(0, 1))
    return result.view(1, *points.shape[:3], -1)


# With precisions of 0, each alpha is the opacity. The second Gaussian is opaque.
_FLAT: Arguments = {
    "features": torch.tensor([[[2.0], [8], [32]]]),
    "means": torch.zeros(1, 3, 3),
    "precisions": torch.zeros(1, 3, 3, 3),
    "opacities": torch.tensor([[0.5, 1, 0.25]]),
    "windows": torch.tensor([[[-5, 0, 0, 2, 1, 1], [1, 0, 0, 3, 9, 9], [2, 0, 0, 1, 1, 1]]]),
    "points": torch.zeros(4, 1, 1, 3),
}


OP = OpInfo(
    "splat_gaussians",
    sample_inputs,
    sizes={"gaussians": 11, "channels": 5, "batch": 2, "length": 9, "width": 6, "height": 4},
    large_sizes={"gaussians": 1500, "channels": 20, "length": 14, "width": 9, "height": 18},
    variables=("features", "means", "precisions", "opacities"),
    options=({}, {"occupancy": True}),
    channel_axis=2,
    cuda_work={"forward": CudaWork(launches=4, cub_calls=1, scratch_bytes=1601)},
    examples=[
        Example(
            "sums",
            _FLAT,
            torch.tensor([1.0, 9, 8, 0]).view(1, 4, 1, 1, 1),
            {"features": torch.tensor([[[1.0], [2], [0]]]), "opacities": torch.tensor([[4.0, 16, 0]])},
        ),
        Example(
            "occupancy",
            _FLAT | {"occupancy": True},
            torch.tensor([[1.0, 0.5], [9, 1], [8, 1], [0, 0]]).view(1, 4, 1, 1, 2),
            {"opacities": torch.tensor([[5.0, 17.5, 0]])},
        ),
    ],
    error_inputs=[
        ErrorInput({"means": torch.zeros(2, 10, 3)}, r"means must be \[B=2, G=11, 3\], got \[2, 10, 3\]"),
        ErrorInput({"precisions": torch.zeros(2, 11, 6)}, r"precisions must be \[B=2, G=11, 3, 3\]"),
        ErrorInput({"windows": torch.zeros(2, 11, 3).int()}, r"windows must be \[B=2, G=11, 6\]"),
    ],
    check_cases=[
        CheckCase({"channels": 18}),
        CheckCase({"channels": 24, "length": 20, "height": 18}, {"occupancy": True}),
    ],
    extremes_func=extremes,
    tenfold=Copies(axes=dict.fromkeys(range(5), 1), result="summed"),
    benchmark=RigBenchmark(("model", "fine", *OF_FEATURES, "small"), workload),
)
