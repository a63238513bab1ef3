"""Patches of the Python around deformable attention, deformable convolution and RoI align."""

from types import ModuleType
from typing import Any

import torch
from torch import Tensor

import driveops
from driveops.compat._common.arguments import Number, integer, real, sizes
from driveops.compat._common.replacing import Function, replace, wrap, wrap_method
from driveops.compat._mmcv.camera import ms_deform_attn_forward
from driveops.compat._tracing import is_exporting


def _attend(
    in_torch: Function,
    value: Tensor,
    value_spatial_shapes: Tensor,
    sampling_locations: Tensor,
    attention_weights: Tensor,
) -> Any:
    if torch.onnx.is_in_onnx_export():
        return in_torch(value, value_spatial_shapes, sampling_locations, attention_weights)
    shapes = torch.as_tensor(value_spatial_shapes, device=value.device)
    areas = shapes.prod(dim=1)
    return driveops.deformable_attention(
        value, shapes, areas.cumsum(0) - areas, sampling_locations, attention_weights
    )


def _attend_unrounded(
    ctx: Any,
    value: Tensor,
    value_spatial_shapes: Tensor,
    value_level_start_index: Tensor,
    sampling_locations: Tensor,
    attention_weights: Tensor,
    im2col_step: Number,
) -> Tensor:
    """mmcv casts locations to the type of `value`. In bfloat16 that moves them by up to 1/512 of the map."""
    inputs = value, value_spatial_shapes, value_level_start_index, sampling_locations, attention_weights
    ctx.save_for_backward(*inputs)
    ctx.im2col_step = im2col_step
    return ms_deform_attn_forward(*inputs, im2col_step)


def _attend_natively(
    layer: Any,
    query: Tensor,
    key: Tensor | None,
    value: Tensor | None,
    identity: Tensor | None = None,
    query_pos: Tensor | None = None,
    key_padding_mask: Tensor | None = None,
    reference_points: Any = None,
    spatial_shapes: Any = None,
    level_start_index: Tensor | None = None,
    residual: Tensor | None = None,  # the older name of `identity`
    **ignored: Any,
) -> Tensor:
    """mmcv asserts a fact about a tensor, which stops an export. The native layer has the same attributes."""
    native = object.__new__(driveops.nn.MultiScaleDeformableAttention)
    vars(native).update(vars(layer))
    inputs = query, key, value, residual if identity is None else identity, query_pos, key_padding_mask
    levels = {"spatial_shapes": spatial_shapes, "level_start_index": level_start_index}
    return native.forward(*inputs, reference_points=reference_points, **levels)


def _without_a_lone_key(
    forward: Function,
    layer: Any,
    query: Tensor,
    key: Tensor | None = None,
    value: Tensor | None = None,
    *arguments: Any,
    **keywords: Any,
) -> Any:
    if value is None and key is not None and key is not query:
        raise ValueError(
            "MultiScaleDeformableAttention: value must be given with a key, which is never read. "
            "Pass the features to sample as value"
        )
    if is_exporting():
        return _attend_natively(layer, query, key, value, *arguments, **keywords)
    return forward(layer, query, key, value, *arguments, **keywords)


def attend_with_the_kernel(module: ModuleType) -> None:
    wrap(module, multi_scale_deformable_attn_pytorch=_attend)
    module.MultiScaleDeformableAttnFunction.forward = staticmethod(_attend_unrounded)
    wrap_method(module.MultiScaleDeformableAttention, "forward", _without_a_lone_key)


def _take_no_images(function: Any) -> None:
    """mmcv takes a batch of 0, as from a rank without RoIs, for an output that is too small."""
    of_images = function._output_size

    def output_size(ctx: Any, input: Tensor, weight: Tensor) -> tuple[int, ...]:
        return input.shape[0], *of_images(ctx, input.new_empty(1, *input.shape[1:], device="meta"), weight)[
            1:
        ]

    function._output_size = staticmethod(output_size)


def _keep_sizes_dynamic(module: ModuleType) -> None:
    """The wrappers' only `int` converts the output's sizes, which fixes them in an export."""
    vars(module)["int"] = integer


def modulate_any_batch(module: ModuleType) -> None:
    _keep_sizes_dynamic(module)
    _take_no_images(module.ModulatedDeformConv2dFunction)


def convolve_any_batch(module: ModuleType) -> None:
    original = module.DeformConv2dFunction.forward

    def forward(
        ctx: Any,
        input: Tensor,
        offset: Tensor,
        weight: Tensor,
        stride: Any = 1,
        padding: Any = 0,
        dilation: Any = 1,
        groups: int = 1,
        deform_groups: int = 1,
        bias: bool = False,
        im2col_step: int = 32,
    ) -> Any:
        settings = stride, padding, dilation, groups, deform_groups, bias
        # Only a check reads the step: that the lesser of it and the batch divides the batch, even one of 0.
        return original(ctx, input, offset, weight, *settings, im2col_step=-1)

    def without_padding(layer: Any, x: Tensor, offset: Tensor) -> Any:
        settings = layer.stride, layer.padding, layer.dilation, layer.groups, layer.deform_groups
        return module.deform_conv2d(x, offset, layer.weight, *settings, False, layer.im2col_step)

    module.DeformConv2dFunction.forward = staticmethod(forward)
    module.DeformConv2d.forward = without_padding
    _take_no_images(module.DeformConv2dFunction)
    _keep_sizes_dynamic(module)


def _crop(
    input: Tensor,
    rois: Tensor,
    output_size: Any,
    spatial_scale: Number,
    sampling_ratio: Number = 0,
    aligned: bool = True,
    clockwise: bool = False,
) -> Tensor:
    options = real(spatial_scale), integer(sampling_ratio), bool(aligned), bool(clockwise)
    return driveops.roi_align_rotated(input, rois, sizes(output_size), *options)


def crop_without_copies(module: ModuleType) -> None:
    function = module.RoIAlignRotatedFunction

    def apply(cls: Any, *arguments: Any, **keywords: Any) -> Any:
        # A subclass has passes of its own, and mmcv's exporter looks for its function.
        if cls is not function or torch.jit.is_tracing():  # type: ignore[attr-defined,no-untyped-call]
            return super(function, cls).apply(*arguments, **keywords)
        return _crop(*arguments, **keywords)

    function.apply = classmethod(apply)
    replace(module, roi_align_rotated=function.apply)
