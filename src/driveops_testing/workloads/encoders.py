"""The sparse encoders of SECOND and CenterPoint, as functions of their weights, in any library."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

import driveops
from driveops.sparse import Window
from driveops_testing.workloads.sparse import SPATIAL_SHAPES
from driveops_testing.workloads.workload import Function


class Layer(NamedTuple):
    inputs: int
    outputs: int
    window: Window | None = None  # None for a 3x3x3 submanifold
    ends_block: bool = False  # then the input of the layer before is added

    def weight_sizes(self) -> tuple[int, ...]:
        return self.outputs, *(self.window.kernel_size if self.window else (3, 3, 3)), self.inputs


_HALVE = Window((3, 3, 3), (2, 2, 2), (1, 1, 1), (1, 1, 1))
_HALVE_LAST = _HALVE._replace(padding=(0, 1, 1))
_HALVE_Z = Window((3, 1, 1), (2, 1, 1), (0, 0, 0), (1, 1, 1))


def _residual_blocks(width: int) -> list[Layer]:
    return [Layer(width, width), Layer(width, width, ends_block=True)] * 2


LAYERS = {
    "second": [
        *(Layer(4, 16), Layer(16, 16)),
        *(Layer(16, 32, _HALVE), Layer(32, 32), Layer(32, 32)),
        *(Layer(32, 64, _HALVE), Layer(64, 64), Layer(64, 64)),
        *(Layer(64, 64, _HALVE_LAST), Layer(64, 64), Layer(64, 64)),
        Layer(64, 128, _HALVE_Z),
    ],
    "centerpoint": [
        *(Layer(5, 16), *_residual_blocks(16)),
        *(Layer(16, 32, _HALVE), *_residual_blocks(32)),
        *(Layer(32, 64, _HALVE), *_residual_blocks(64)),
        *(Layer(64, 128, _HALVE_LAST), *_residual_blocks(128)),
        Layer(128, 128, _HALVE_Z),
    ],
}


def draw_parameters(model: str) -> Iterator[Tensor]:
    """For each layer its weight, and the scale and shift of its batch norm."""
    for layer in LAYERS[model]:
        sizes = layer.weight_sizes()
        yield torch.randn(sizes) * (4 / math.prod(sizes[1:])) ** 0.5
        yield 0.5 + torch.rand(layer.outputs)
        yield 0.1 * torch.randn(layer.outputs)


def _encoder(model: str, tensor_type: Any, convolutions: Sequence[Callable[[Any, Tensor], Any]]) -> Function:
    """Of features, coords and the parameters. It trains if those need gradients."""

    def encode(features: Tensor, coords: Tensor, *parameters: Tensor) -> Tensor:
        voxels = tensor_type(features, coords, SPATIAL_SHAPES[model], 1)
        identity = features
        for index, (layer, convolve) in enumerate(zip(LAYERS[model], convolutions, strict=True)):
            weight, scale, shift = parameters[3 * index : 3 * index + 3]
            identity = identity if layer.ends_block else voxels.features
            voxels = convolve(voxels, weight)
            running = torch.zeros_like(scale), torch.ones_like(scale)
            rows = F.batch_norm(voxels.features, *running, scale, shift, weight.requires_grad, eps=1e-3)
            voxels = voxels.replace_feature((rows.add_(identity) if layer.ends_block else rows).relu_())
            del rows
        grid: Tensor = voxels.dense()
        return grid

    return encode


def in_library(model: str, library: Any) -> Function:
    """spconv needs the keys in order to share its rules."""

    def convolution(layer: Layer, stage: int) -> Callable[[Any, Tensor], Any]:
        if layer.window is None:
            module = library.SubMConv3d(*layer[:2], 3, bias=False, indice_key=f"stage{stage}")
        else:
            module = library.SparseConv3d(*layer[:2], *layer.window, bias=False)

        def convolve(voxels: Any, weight: Tensor) -> Any:
            return torch.func.functional_call(module.train(weight.requires_grad), {"weight": weight}, voxels)

        return convolve

    layers = LAYERS[model]
    stages = [sum(layer.window is not None for layer in layers[:index]) for index in range(len(layers))]
    return _encoder(model, library.SparseConvTensor, list(map(convolution, layers, stages)))


@dataclass(frozen=True)
class _PlainTensor:
    features: Tensor
    coords: Tensor
    spatial_shape: list[int]
    batch_size: int
    submanifold: Tensor | None = None

    def replace_feature(self, features: Tensor) -> "_PlainTensor":
        return replace(self, features=features)

    def dense(self) -> Tensor:
        grid = self.features.new_zeros(self.batch_size, *self.spatial_shape, self.features.shape[1])
        return grid.index_put_(tuple(self.coords.T), self.features).movedim(-1, 1).contiguous()


def in_torch(model: str, observe: Callable[[Layer, Tensor], object] = lambda layer, rules: None) -> Function:
    """From the reference operators. `observe` gets each layer with its rules."""

    def convolution(layer: Layer) -> Callable[[Any, Tensor], Any]:
        def convolve(voxels: _PlainTensor, weight: Tensor) -> _PlainTensor:
            sites, rules = (voxels.coords, voxels.spatial_shape, 1), voxels.submanifold
            if layer.window is not None:
                coords, rules = driveops.reference.strided_rules(*sites, *layer.window)
                voxels = _PlainTensor(voxels.features, coords, layer.window.output_shape(sites[1]), 1)
            elif rules is None:
                rules = driveops.reference.submanifold_rules(*sites, 3)
                voxels = replace(voxels, submanifold=rules)
            observe(layer, rules)
            features = driveops.reference.sparse_conv(voxels.features, rules, weight.flatten(1, -2))
            return voxels.replace_feature(features)

        return convolve

    return _encoder(model, _PlainTensor, list(map(convolution, LAYERS[model])))
