"""Each wraps the import of a module, and the first line of its docstring goes into the report."""

import importlib
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial, wraps
from types import ModuleType, SimpleNamespace
from typing import Any

import torch
from torch import Tensor

import driveops
from driveops.compat._common.arguments import Number, integer, real, sizes
from driveops.compat._mmcv.sparse import fused_indice_conv_forward


@contextmanager
def accept_mmcv_2_2(package: ModuleType) -> Iterator[None]:
    """Sees mmcv 2.2 as 2.1 while it checks its version."""
    names = vars(importlib.import_module("mmcv"))
    version = names["__version__"]
    if version.startswith("2.2."):
        names["__version__"] = "2.1.0"
    try:
        yield
    finally:
        names["__version__"] = version


@contextmanager
def sample_on_any_device(module: ModuleType) -> Iterator[None]:
    """Allocates on the points' device, and not always on a GPU."""

    def forward(ctx: Any, points_xyz: Tensor, num_points: int) -> Tensor:
        batch_size, count = points_xyz.shape[:2]
        indices = points_xyz.new_empty(batch_size, num_points, dtype=torch.int32)
        unused = points_xyz.new_empty(0)
        module.ext_module.furthest_point_sampling_forward(
            points_xyz, unused, indices, b=batch_size, n=count, m=num_points
        )
        ctx.mark_non_differentiable(indices)
        return indices

    yield
    module.FurthestPointSampling.forward = staticmethod(forward)


class _TorchWithoutCurrentGpu:
    """Our operators run on their tensors' device, whichever is current."""

    cuda = SimpleNamespace(current_device=lambda: -1, set_device=lambda device: None)

    def __getattr__(self, name: str) -> Any:
        return getattr(torch, name)


@contextmanager
def leave_the_current_gpu_alone(module: ModuleType) -> Iterator[None]:
    """Does not ask for the current GPU, so it also takes CPU tensors."""
    yield
    vars(module)["torch"] = _TorchWithoutCurrentGpu()


def _attend(
    value: Tensor, value_spatial_shapes: Tensor, sampling_locations: Tensor, attention_weights: Tensor
) -> Tensor:
    shapes = torch.as_tensor(value_spatial_shapes, device=value.device)
    areas = shapes.prod(dim=1)
    return driveops.deformable_attention(
        value, shapes, areas.cumsum(0) - areas, sampling_locations, attention_weights
    )


@contextmanager
def attend_with_the_kernel(module: ModuleType) -> Iterator[None]:
    """Its path for the CPU, multi_scale_deformable_attn_pytorch, is the kernel too."""
    yield
    in_torch = module.multi_scale_deformable_attn_pytorch

    @wraps(in_torch)
    def attend(*arguments: Any, **keywords: Any) -> Any:
        return (in_torch if torch.onnx.is_in_onnx_export() else _attend)(*arguments, **keywords)

    vars(module)["multi_scale_deformable_attn_pytorch"] = attend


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


@contextmanager
def crop_without_copies(module: ModuleType) -> Iterator[None]:
    """Returns the kernel's crops and gradient, and does not copy them into zeros of its own."""
    yield
    function = module.RoIAlignRotatedFunction

    def apply(cls: Any, *arguments: Any) -> Any:
        # A subclass has passes of its own, and mmcv's exporter looks for its function.
        if cls is not function or torch._C._is_tracing():
            return super(function, cls).apply(*arguments)
        return _crop(*arguments)

    function.apply = classmethod(apply)
    vars(module)["roi_align_rotated"] = function.apply


def _convolve(
    wrapper: Callable[..., Tensor],
    inverse: int,
    subm: int,
    features: Tensor,
    filters: Tensor,
    pairs: Tensor,
    counts: Tensor,
    num_outputs: Number,
) -> Tensor:
    if torch._C._is_tracing():  # which would keep the example's number of outputs
        return wrapper(features, filters, pairs, counts, num_outputs)
    return fused_indice_conv_forward(features, filters, None, pairs, counts, num_outputs, inverse, subm)


@contextmanager
def convolve_without_wrappers(module: ModuleType) -> Iterator[None]:
    """Calls the sparse convolution directly, which leaves out the gradients that are not needed."""
    yield
    vars(module).update(
        indice_conv=partial(_convolve, module.indice_conv, 0, 0),
        indice_inverse_conv=partial(_convolve, module.indice_inverse_conv, 1, 0),
        indice_subm_conv=partial(_convolve, module.indice_subm_conv, 0, 1),
    )


def _aligned_in_batches(overlap: Callable[..., Tensor], first: Tensor, second: Tensor) -> Tensor:
    return overlap(first.flatten(0, 1), second.flatten(0, 1), paired=True).view(first.shape[:2])


def diff_iou_rotated_2d(box1: Tensor, box2: Tensor) -> Tensor:
    return _aligned_in_batches(driveops.box_iou_rotated, box1, box2)


def diff_iou_rotated_3d(box3d1: Tensor, box3d2: Tensor) -> Tensor:
    return _aligned_in_batches(driveops.box_iou_3d, box3d1, box3d2)


@contextmanager
def overlap_exactly(module: ModuleType) -> Iterator[None]:
    """Both IoUs are the kernel's, since mmcv's Python misses corners of boxes that nearly coincide."""
    yield
    vars(module).update(diff_iou_rotated_2d=diff_iou_rotated_2d, diff_iou_rotated_3d=diff_iou_rotated_3d)


@contextmanager
def load_message_hubs(module: ModuleType) -> Iterator[None]:
    """torch.load allows its histories, and NumPy's arrays of numbers.

    A history is pickled with its statistics, each as a call of `getattr`. Allowing that would let a file
    reach any attribute of any allowed object, so the name stands for a function that gives only those.
    """
    yield
    history, numpy = module.HistoryBuffer, sys.modules["numpy"]

    def statistic(owner: object, name: str) -> Any:
        if owner is not history or name not in ("min", "max", "current", "mean"):
            raise ValueError(f"torch.load: getattr is allowed only for mmengine's statistics, got {name!r}")
        return getattr(history, name)

    array, scalar = numpy.zeros(0).__reduce__()[0], numpy.float64(0).__reduce__()[0]
    allowed: list[Any] = [history, (statistic, "builtins.getattr"), numpy.ndarray, numpy.dtype]
    allowed += [type(numpy.dtype(code)) for code in "?bBhHiIlLqQefdU"]
    for core in "numpy.core", "numpy._core":  # before NumPy 2, and since
        allowed += [(array, f"{core}.multiarray._reconstruct"), (scalar, f"{core}.multiarray.scalar")]
    torch.serialization.add_safe_globals(allowed)
