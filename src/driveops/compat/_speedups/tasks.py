"""What the adapters of CenterPoint's heads share: the libraries keep a contiguous tensor for each task.

The splits are "unsafe" ones, whose parts autograd takes for separate tensors, as they never overlap.
Among views, a write into one task's targets would make the backward pass of another's loss fail.
"""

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
    sizes = [len(slots)] * slots.shape[1]
    return list(slots.transpose(0, 1).flatten(0, 1).contiguous().unsafe_split_with_sizes(sizes))


def heatmaps_by_task(heatmaps: Tensor, tasks: Sequence[int]) -> list[Tensor]:
    """`[B, C, H, W]` as one for each task, given their numbers of classes."""
    return [each.contiguous() for each in heatmaps.unsafe_split_with_sizes(tasks, dim=1)]
