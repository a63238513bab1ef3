import torch
from torch import Tensor

import driveops
from driveops_testing.arguments import Arguments
from driveops_testing.families.sparse import draw_rules, rulebook_extremes
from driveops_testing.opinfo import CheckCase, CudaWork, Extremes, Growth, OpInfo, SweepBenchmark
from driveops_testing.workloads.encoders import LAYERS, Layer, draw_parameters, in_library, in_torch
from driveops_testing.workloads.sparse import first_grid, spconv_peer, voxels_of
from driveops_testing.workloads.variants import OF_FEATURES, channels
from driveops_testing.workloads.workload import Workload, random_features


def sample_inputs(inputs: int, outputs: int, taps: int, channels: int, output_channels: int) -> Arguments:
    return {
        "features": torch.randn(inputs, channels, dtype=torch.float64),
        "rules": draw_rules(taps, outputs, inputs),
        "weight": torch.randn(output_channels, taps, channels, dtype=torch.float64),
        "bias": torch.randn(output_channels, dtype=torch.float64),
    }


def _case(inputs: int, outputs: int, like_main: tuple[str, ...] = ("weight",)) -> CheckCase:
    sizes = {"inputs": 37, "outputs": 45, "taps": 2, "channels": inputs, "output_channels": outputs}
    return CheckCase(sizes, like_main=like_main)


def extremes(n: int) -> Extremes:
    usual = {"features": torch.randn(n * n, 16), "weight": torch.randn(16, 27, 16)}
    narrow = {"features": torch.randn(n * n, 1), "weight": torch.randn(1, 27, 1)}
    return rulebook_extremes(n, usual, {"1 channel": narrow}, ("features", "weight"))


def workload(variant: str, sweep: Tensor) -> Workload:
    """On several threads spconv's CPU results are off by about a tenth, so it is compared on one."""
    return _whole_encoder(variant, sweep) if variant in LAYERS else _one_layer(channels(variant, 32), sweep)


def _one_layer(width: int, sweep: Tensor) -> Workload:
    """Of CenterPoint's second stage, with its rules ready."""
    coords, _ = driveops.strided_rules(*first_grid(sweep), 3, stride=2, padding=1)
    rules = driveops.submanifold_rules(coords, (21, 512, 512), 1, 3)
    num_pairs = int((rules >= 0).sum())
    return Workload(
        f"{len(coords):,} sites, {num_pairs:,} pairs, {width} to {width} channels",
        (random_features(len(coords), width), rules, random_features(width, 27, width)),
        driveops.sparse_conv,
        driveops.reference.sparse_conv,
        operations=2 * num_pairs * width * width,
        features=(0, 2),
        takes_half=True,
        backward_reads_inputs=True,
        compiles=False,
    )


def _whole_encoder(model: str, sweep: Tensor) -> Workload:
    """From voxels to the dense grid: rules, convolutions, batch norms and ReLUs."""
    constants, parameters = voxels_of(model, sweep), list(draw_parameters(model))
    operations = []

    def count(layer: Layer, rules: Tensor) -> None:
        operations.append(2 * layer.inputs * layer.outputs * int(torch.count_nonzero(rules >= 0)))

    in_torch(model, count)(*constants, *parameters)
    return Workload(
        f"{len(constants[0]):,} voxels, {len(LAYERS[model])} layers with their rules and batch norms",
        (*constants, *(parameter.requires_grad_() for parameter in parameters)),
        in_library(model, driveops.sparse),
        in_torch(model),
        operations=sum(operations),
        backward_reads_inputs=True,
        libraries={"spconv": spconv_peer(lambda spconv: in_library(model, spconv))},
        compiles=False,
        # A few of millions of ReLUs fall on the other side of 0, which moves the first gradient by a percent.
        common_ground=dict.fromkeys(("torch", "spconv"), lambda ours, theirs: (ours[:1], theirs[:1])),
        racing_peers=("spconv",),
        compares_memory=True,
    )


OP = OpInfo(
    "sparse_conv",
    sample_inputs,
    sizes={"inputs": 30, "outputs": 37, "taps": 3, "channels": 5, "output_channels": 7},
    large_sizes={"inputs": 2900, "outputs": 2500, "channels": 20, "output_channels": 24},
    variables=("features", "weight", "bias"),
    optional=("bias",),
    cuda_work={"backward": CudaWork(launches=6, fills=1, scratch_bytes=768)},
    # A half weight takes tensor cores. The last is wide enough to be staged in shared memory.
    check_cases=[_case(5, 11, like_main=()), _case(24, 40), _case(8, 20), _case(72, 128)],
    extremes_func=extremes,
    tenfold=Growth.SPARSE_LAYERS,
    benchmark=SweepBenchmark(("model", "second", "centerpoint", *OF_FEATURES, "small"), workload),
)
