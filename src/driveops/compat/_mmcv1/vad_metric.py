"""VAD's collision metric indexes host tensors with masks from the GPU, which torch no longer allows."""

from types import ModuleType
from typing import Any

from torch import Tensor

from driveops.compat._common.replacing import Function, wrap_method


def count_collisions_on_host(module: ModuleType) -> None:
    wrap_method(module.PlanningMetric, "evaluate_coll", _beside_the_occupancy)


def _beside_the_occupancy(
    original: Function,
    metric: Any,
    trajs: Tensor,
    gt_trajs: Tensor,
    segmentation: Tensor,
    *rest: Any,
    **options: Any,
) -> Any:
    device = segmentation.device
    return original(metric, trajs.to(device), gt_trajs.to(device), segmentation, *rest, **options)
