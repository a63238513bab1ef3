"""What the adapters of CenterPoint's heads share: the libraries keep a contiguous tensor for each task."""

from collections.abc import Sequence
from numbers import Integral

from torch import Tensor

from driveops.compat._speedup import Declined

_MAX_TASKS = 64  # of `center_targets`


def require_center_settings(tasks: Sequence[int], min_overlap: float, min_radius: object) -> None:
    if not 0 < len(tasks) <= _MAX_TASKS:
        raise Declined(f"it does not have 1 to {_MAX_TASKS} tasks")
    if not (0 <= min_overlap <= 1 and isinstance(min_radius, Integral) and int(min_radius) >= 0):
        raise Declined("its overlap is not from 0 to 1, or its least radius is not a count")


def by_task(slots: Tensor) -> list[Tensor]:
    """`[B, T, ...]` as T of `[B, ...]`."""
    return list(slots.transpose(0, 1).contiguous().unbind())


def heatmaps_by_task(heatmaps: Tensor, tasks: Sequence[int]) -> list[Tensor]:
    """`[B, C, H, W]` as one for each task, given their numbers of classes."""
    return [each.contiguous() for each in heatmaps.split_with_sizes(tasks, dim=1)]
