"""The modules whose state dicts are stored, with their inputs. This runs on 0.1.0 and on today's package."""

import torch
from torch import nn

from driveops import nn as layers
from driveops import sparse


def sparse_network(num_axes, library=sparse, middle=None):
    submanifold, strided, inverse = (
        getattr(library, f"{kind}{num_axes}d") for kind in ("SubMConv", "SparseConv", "SparseInverseConv")
    )
    # Equal channels, with which a transposed weight would still load.
    return library.SparseSequential(
        submanifold(3, 3, 3, bias=False, indice_key="fine"),
        nn.BatchNorm1d(3),
        submanifold(3, 3, **middle or {"kernel_size": 3}),
        strided(3, 3, 3, stride=2, padding=1, indice_key="down"),
        inverse(3, 3, 3, indice_key="down"),
    )


def own_models():
    return {
        "BorderAlign": layers.BorderAlign(3),
        "DeformConv2d": layers.DeformConv2d(4, 2, 3, padding=1, groups=2),
        "DeformConv2dPack": layers.DeformConv2dPack(4, 2, (1, 3), deform_groups=2),
        "ModulatedDeformConv2d": layers.ModulatedDeformConv2d(4, 2, 3, padding=1),
        "ModulatedDeformConv2dPack": layers.ModulatedDeformConv2dPack(4, 2, 2, stride=2),
        "MultiScaleDeformableAttention": layers.MultiScaleDeformableAttention(8, 2, 2, 2, batch_first=True),
        "RoIAlign": layers.RoIAlign(2, 0.5),
        "RoIAlignRotated": layers.RoIAlignRotated(2, 0.5),
        "sparse 2-D": sparse_network(2).append(sparse.SparseMaxPool2d(2)),
        "sparse 3-D": sparse_network(3).append(sparse.SparseMaxPool3d(2)),
        "sparse dilated": sparse_network(3, middle={"kernel_size": 3, "dilation": 2}),
        "sparse pointwise": sparse_network(3, middle={"kernel_size": 1}),
    }


def mx_driving_models(mx_driving):
    return {
        "mx_driving": sparse_network(3, mx_driving),
        "mx_driving dilated": sparse_network(3, mx_driving, {"kernel_size": 3, "dilation": 2}),
        "mx_driving pointwise": sparse_network(3, mx_driving, {"kernel_size": 1}),
    }


def mmcv_models(ops):
    return {
        "mmcv": sparse_network(3, ops),
        "mmcv dilated": sparse_network(3, ops, {"kernel_size": 3, "dilation": 2}),
        "mmcv pointwise": sparse_network(3, ops, {"kernel_size": 1}),
    }


@torch.no_grad()
def run(model, inputs, library=sparse):
    """`inputs` are a list, a dict of keywords, or the arguments of a sparse tensor."""
    model.eval()
    if isinstance(model, library.SparseSequential):
        return model(library.SparseConvTensor(*inputs)).dense()
    return model(**inputs) if isinstance(inputs, dict) else model(*inputs)
