"""The forms in which a job is measured, so that tuning does not fit one shape."""

from collections.abc import Callable
from dataclasses import replace

import torch
from torch import Tensor

from driveops_testing.workloads.libraries import wrapped
from driveops_testing.workloads.workload import Function, Workload

OF_COLUMNS = ("2-columns", "4-columns", "64-columns")  # of points, in place of 3
# A real model's sizes; with boxes that overlap many others; with queries that look into cameras; with a
# maximum for a mean; in small voxels; in pillars; in sectors; the whole encoder of SECOND, or of CenterPoint;
# with other columns; with points spread evenly over a volume.
OF_MODELS = (
    "model",
    "crowded",
    "cross-attention",
    "max",
    "fine",
    "pillars",
    "sectors",
    "second",
    "centerpoint",
    *OF_COLUMNS,
    "uniform",
)
OF_FEATURES = ("bfloat16", "odd-channels")
# Each changes one thing in an operator's first variant. "small" is about 100 us of the peer's time.
WIDE = (
    "batch-1",
    "batch-8",
    "channels-first",
    "channels-last",
    *OF_FEATURES,
    "compat",  # called as another library's users do
    "one-thread",
    "small",
)
VARIANTS = (*OF_MODELS, *WIDE)


def batch(variant: str, usual: int) -> int:
    return {"batch-1": 1, "batch-8": 8}.get(variant, usual)


def channels(variant: str, usual: int) -> int:
    return usual - 3 if variant == "odd-channels" else usual


def with_features_as(variant: str, workload: Workload) -> Workload:
    """The layout or dtype that the variant names, if it names one."""
    axis, rank = workload.channel_axis, workload.inputs[0].ndim
    if variant in ("channels-first", "channels-last"):
        there = (axis, -1) if variant == "channels-last" else (-1, axis)
        return _converted(
            workload, lambda x: x.movedim(*there).contiguous().movedim(*there[::-1]) if x.ndim == rank else x
        )
    if variant != "bfloat16":
        return workload
    return replace(
        _converted(workload, Tensor.bfloat16),
        composition=workload.composition if workload.takes_half else _widening(workload.composition),
        libraries={name: wrapped(peer, _widening) for name, peer in workload.libraries.items()},
        bytes_read=workload.bytes_read and workload.bytes_read // 2,
        tolerance=max(workload.tolerance * 10, 0.02),  # and maxima tie more often
    )


def _converted(workload: Workload, convert: Callable[[Tensor], Tensor]) -> Workload:
    inputs = list(workload.inputs)
    for position in workload.features:
        inputs[position] = convert(inputs[position].detach()).requires_grad_()
    return replace(workload, inputs=tuple(inputs))


def _widening(peer: Function) -> Function:
    """As autocast does: `grid_sample` would round its positions too, and `index_add_` its sums."""
    return lambda *inputs: peer(*(x.float() if x.dtype == torch.bfloat16 else x for x in inputs)).bfloat16()
