from functools import partial

import torch
from torch import Tensor
from torch.nn import functional as F

import driveops
from driveops_testing.arguments import Arguments
from driveops_testing.opinfo import CheckCase, CudaWork, ErrorInput, Example, Extremes, OpInfo, SweepBenchmark
from driveops_testing.workloads.points import GRIDS, ten_sweeps
from driveops_testing.workloads.variants import OF_FEATURES, batch, channels
from driveops_testing.workloads.workload import Workload, random_features


def sample_inputs(
    rows: int, channels: int, batch: int, height: int, width: int, **options: bool
) -> Arguments:
    # Some rows share a cell, and about one in nine lies just outside the grid on some axis.
    coords = (torch.rand(rows, 4) * 1.04 - 0.02) * torch.tensor([batch, 3, height, width])
    return {
        "features": torch.randn(rows, channels, dtype=torch.float64),
        "coords": coords.floor().long(),
        "grid_size": (batch, height, width),
        **options,
    }


def extremes(n: int) -> Extremes:
    coords = F.pad(torch.randint(2 * n, (n * n, 2)), (2, 0))
    usual = {"features": torch.randn(n * n, 16), "coords": coords, "grid_size": (1, 2 * n, 2 * n)}
    changes = {"all equal": {"coords": 0 * coords}, "all padding": {"coords": 0 * coords - 1}}
    return Extremes(usual, changes, ("features",))


def workload(variant: str, sweep: Tensor) -> Workload:
    """CenterPoint's on nuScenes. The torch peer is one `index_put_` for the whole batch."""
    batch_size, side = batch(variant, 2), 32 if variant == "small" else 512
    _, point_range, _, max_voxels = GRIDS["pillars"]
    voxel_size = [(point_range[3] - point_range[0]) / side] * 2 + [8]
    clouds = ten_sweeps(sweep).expand(batch_size, -1, -1)
    _, coords, _ = driveops.voxelize_dynamic(clouds, voxel_size, point_range, max_voxels=max_voxels)
    features = random_features(len(coords), channels(variant, 64))

    def composition(features: Tensor, coords: Tensor) -> Tensor:
        canvas = features.new_zeros(batch_size, features.shape[1], side, side)
        canvas[coords[:, 0], :, coords[:, 2], coords[:, 3]] = features
        return canvas

    return Workload(
        f"{len(coords):,} pillars, C {features.shape[1]}, {batch_size}x{side}x{side} cells",
        (features, coords),
        lambda features, coords: driveops.scatter_pillars(features, coords, (batch_size, side, side)),
        composition,
        operations=features.numel(),
        takes_half=True,
    )


EXAMPLES = [
    Example(
        "columns are cloud, z, y and x",
        {
            "features": torch.tensor([[1.0], [2], [3], [4], [5]]),
            "coords": torch.tensor([[0, 0, 0, 1], [0, 7, 1, 0], [1, 0, 0, 0], [0, 0, 0, 2], [-1] * 4]),
            "grid_size": (2, 2, 2),
        },
        result=torch.tensor([[0.0, 1, 2, 0], [3, 0, 0, 0]]).view(2, 1, 2, 2),
        gradients={"features": torch.tensor([[1.0], [1], [1], [0], [0]])},  # two rows are outside
    ),
    Example(
        "the last row of a cell wins",
        {
            "features": torch.tensor([[10.0, 20], [1, 2]]),
            "coords": torch.tensor([[0, 0, 0, 2]] * 2),
            "grid_size": (1, 1, 3),
        },
        result=torch.tensor([[0.0, 0, 1], [0, 0, 2]]).view(1, 2, 1, 3),
        gradients={"features": torch.tensor([[0.0, 0], [1, 1]])},
    ),
]

ERROR_INPUTS = [
    ErrorInput({"coords": torch.zeros(39, 4).long()}, r"coords must be \[N=40, 4\], got \[39, 4\]"),
    ErrorInput({"coords": torch.zeros(40, 3).long()}, r"coords must be \[N=40, 4\], got \[40, 3\]"),
    ErrorInput({"grid_size": (5, 7)}, r"grid_size must be 3 integers, each at least 0, got \[5, 7\]"),
    ErrorInput({"grid_size": (2, -5, 7)}, r"grid_size must be 3 integers, each at least 0, got \[2, -5, 7\]"),
    ErrorInput({"grid_size": (2**20,) * 3}, "grid_size must be small enough"),
    ErrorInput(
        {"features": torch.zeros(()).expand(2**31, 1), "coords": torch.zeros(()).long().expand(2**31, 4)},
        r"coords must be under 2\^31 rows",
    ),
]

_CLAIMS = CudaWork(launches=2, fills=1, scratch_bytes=280)

OP = OpInfo(
    "scatter_pillars",
    sample_inputs,
    sizes={"rows": 40, "channels": 6, "batch": 2, "height": 5, "width": 7},
    large_sizes={"rows": 7000, "channels": 40, "height": 60, "width": 75},
    variables=("features",),
    supports_gradgrad=True,
    cuda_work={"forward": _CLAIMS, "backward": _CLAIMS},
    examples=EXAMPLES,
    error_inputs=ERROR_INPUTS,
    check_cases=[CheckCase({"channels": 20}), CheckCase({"channels": 35}, {"channels_last": True})],
    extremes_func=extremes,
    benchmark=SweepBenchmark(("model", "batch-8", *OF_FEATURES, "small"), workload),
)

CHANNELS_LAST = OP.variant(
    "channels_last",
    sample_inputs_func=partial(sample_inputs, channels_last=True),
    result_order=(0, 2, 3, 1),
    cuda_work={"forward": _CLAIMS._replace(fills=2), "backward": _CLAIMS},
)
