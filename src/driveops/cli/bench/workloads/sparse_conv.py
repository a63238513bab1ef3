import torch
from torch import Tensor

import driveops
from driveops.cli.bench.variants import OF_FEATURES, channels
from driveops.cli.bench.workload import Workload, random_features
from driveops.cli.bench.workloads._encoders import LAYERS, Layer, draw_parameters, in_library, in_torch
from driveops.cli.bench.workloads._sparse import first_grid, spconv_peer, voxels_of

VARIANTS = (
    "model",
    "second",
    "centerpoint",
    *OF_FEATURES,
    "small",
)


def build_on_sweep(variant: str, sweep: Tensor) -> Workload:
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
