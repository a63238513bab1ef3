"""UniAD's map head makes locations and weights for four levels, and samples one.

mmcv's CUDA kernel counts the levels in the shapes, and so reads the first quarter of each tensor's memory as
the whole. The released weights were trained that way. driveops' operator would refuse the shapes.
"""

import math
import sys
from types import ModuleType
from typing import Any

from torch import Tensor

from driveops.compat._common.replacing import Function, wrap


def read_levels_as_cuda_did(_: ModuleType) -> None:
    module = sys.modules["mmcv.ops.multi_scale_deform_attn"]
    function = module.MultiScaleDeformableAttnFunction

    def apply(
        cls: Any, value: Tensor, shapes: Tensor, starts: Tensor, locations: Tensor, weights: Tensor, step: Any
    ) -> Any:
        samples = _first_part(locations, len(shapes)), _first_part(weights, len(shapes))
        return super(function, cls).apply(value, shapes, starts, *samples, step)

    function.apply = classmethod(apply)
    wrap(module, multi_scale_deformable_attn_pytorch=_attend)


def _attend(
    original: Function,
    value: Tensor,
    value_spatial_shapes: Tensor,
    sampling_locations: Tensor,
    attention_weights: Tensor,
) -> Any:
    samples = (
        _first_part(each, len(value_spatial_shapes)) for each in (sampling_locations, attention_weights)
    )
    return original(value, value_spatial_shapes, *samples)


def _first_part(samples: Tensor, levels: int) -> Tensor:
    """Of [B, Q, M, L, ...], with `levels` for L."""
    if samples.dim() < 4 or samples.shape[3] <= levels:
        return samples
    shape = *samples.shape[:3], levels, *samples.shape[4:]
    return samples.flatten()[: math.prod(shape)].view(shape)
