import torch
import torch.nn.functional as F
from torch import Tensor

import driveops
from driveops_testing.arguments import Arguments
from driveops_testing.opinfo import (
    CheckCase,
    CudaWork,
    ErrorInput,
    Example,
    Extremes,
    OpInfo,
    SweepBenchmark,
)
from driveops_testing.workloads.libraries import from_library
from driveops_testing.workloads.points import ten_sweeps
from driveops_testing.workloads.variants import OF_FEATURES, channels
from driveops_testing.workloads.workload import Workload, random_features

_GRID_SIZE = 0.05  # of Point Transformer V3 on nuScenes, in metres


def sample_inputs(rows: int, segments: int, channels: int) -> Arguments:
    """Some segments are empty, and some rows before and after them all."""
    return {
        "features": torch.randn(rows, channels, dtype=torch.float64),
        "offsets": torch.randint(rows + 1, (segments + 1,)).sort().values,
    }


def _with_ties(arguments: Arguments) -> Arguments:
    return arguments | {"features": (4 * arguments["features"]).round() / 4}


def _with_a_long_segment(arguments: Arguments) -> Arguments:
    rows = len(arguments["features"])
    return _with_ties(arguments) | {"offsets": torch.tensor([1, 4, 4, rows - 2])}


def extremes(n: int) -> Extremes:
    rows, offsets = 16 * n * n, 16 * torch.arange(n * n + 1)
    usual = {"features": torch.randn(rows, 16), "offsets": offsets}
    one: Arguments = {"offsets": rows * (offsets > rows // 2)}
    changes = {"all in one": one, "their mean": one | {"mode": "mean"}, "all empty": {"offsets": 0 * offsets}}
    return Extremes(usual, changes, ("features",))


def workload(variant: str, sweep: Tensor) -> Workload:
    """The first pooling of Point Transformer V3, on ten sweeps. Its configs take the maximum."""
    sites = (ten_sweeps(sweep)[:, :3] / _GRID_SIZE).floor().long().unique(dim=0)
    sizes = (sites >> 1).unique(dim=0, return_counts=True)[1]
    num_rows, num_segments = len(sites), len(sizes)
    features, offsets = random_features(num_rows, channels(variant, 64)), F.pad(sizes.cumsum(0), (1, 0))
    mode = "max" if variant == "max" else "mean"

    def composition(features: Tensor, offsets: Tensor) -> Tensor:
        sizes, zeros = offsets.diff(), features.new_zeros(num_segments, features.shape[1])
        segments = torch.repeat_interleave(sizes, output_size=num_rows)
        if mode == "mean":
            return zeros.index_add_(0, segments, features).div_(sizes[:, None])
        targets = segments[:, None].expand_as(features)
        return zeros.scatter_reduce_(0, targets, features, "amax", include_self=False)

    def by_segment_reduce(features: Tensor, offsets: Tensor) -> Tensor:
        return torch.segment_reduce(features, mode, offsets=offsets, unsafe=True)

    def by_embedding_bag(features: Tensor, offsets: Tensor) -> Tensor:
        rows = torch.arange(num_rows, device=features.device)
        return F.embedding_bag(rows, features, offsets, mode=mode, include_last_offset=True)

    return Workload(
        f"{num_rows:,} rows in {num_segments:,} segments, C {features.shape[1]}, {mode}",
        (features, offsets),
        lambda features, offsets: driveops.segment_reduce(features, offsets, mode=mode),
        composition,
        operations=features.numel(),
        libraries={
            "torch.segment_reduce": from_library("torch", "segment_reduce", lambda _: by_segment_reduce),
            "embedding_bag": from_library("torch", "embedding_bag", lambda _: by_embedding_bag),
        },
        bytes_read=features.nbytes + offsets.nbytes,  # also the rows that hold no maximum
        tolerance=0.01 if mode == "max" else 1e-3,  # torch shares a gradient between equal maxima
    )


_ROWS = {"features": torch.tensor([[9.0], [2], [2], [5], [-4], [9]]), "offsets": torch.tensor([1, 4, 4, 5])}

OP = OpInfo(
    "segment_reduce",
    sample_inputs,
    sizes={"rows": 60, "segments": 13, "channels": 5},
    large_sizes={"rows": 5000, "segments": 14, "channels": 40},
    variables=("features",),
    options=({}, {"mode": "sum"}, {"mode": "mean"}),  # a minimum takes the kernels of a maximum
    cuda_work={
        "forward": CudaWork(launches=2, fills=1, scratch_bytes=420),
        "backward": CudaWork(launches=2, fills=1, scratch_bytes=4),
    },
    examples=[
        Example(
            f"the {mode} of a tie, an empty segment and a single row",
            _ROWS | {"mode": mode},
            result=torch.tensor([[first], [0], [-4]]),
            gradients={"features": torch.tensor([0.0, *gradient, 1, 0])[:, None]},
        )
        for mode, first, gradient in (
            ("max", 5.0, (0, 0, 1)),
            ("min", 2.0, (1, 0, 0)),
            ("sum", 9.0, (1, 1, 1)),
        )
    ],
    error_inputs=[
        ErrorInput(
            {"offsets": torch.zeros(0, dtype=torch.int64)}, r"offsets must be \[S \+ 1\], so not empty"
        ),
        ErrorInput({"mode": "median"}, "mode must be one of"),
    ],
    check_cases=[
        CheckCase({"channels": 20}, edit=_with_ties),
        CheckCase({"channels": 20}, {"mode": "mean"}),
        CheckCase({"rows": 600, "channels": 3}, {"mode": "min"}, edit=_with_a_long_segment),
        CheckCase({"rows": 600, "channels": 3}, {"mode": "sum"}, edit=_with_a_long_segment),
    ],
    extremes_func=extremes,
    benchmark=SweepBenchmark(("model", "max", *OF_FEATURES, "small"), workload),
)
