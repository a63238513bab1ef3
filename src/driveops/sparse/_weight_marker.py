"""A marker buffer for weights that libraries read differently. It says that driveops saved the weight.

It is a key of the state dict, since the modules' version numbers are lost wherever keys are filtered.
"""

from collections.abc import Mapping
from typing import Any

from torch import Tensor

from driveops._tensor_versions import WeakTensorDict

MARKER = "saved_by_driveops"

_WEIGHTS = WeakTensorDict[Tensor]()  # the weight that `state_dict()` returned with each marker


def remember_marked_weight(state_dict: Mapping[str, Any], prefix: str) -> None:
    marker, weight = state_dict.get(prefix + MARKER), state_dict.get(f"{prefix}weight")
    if marker is not None and type(weight) is Tensor:  # a sharded one is replaced when it is gathered
        _WEIGHTS.set(marker, weight)


def has_marker(state_dict: Mapping[str, Any], prefix: str) -> bool:
    """In `model.state_dict() | checkpoint` the marker may be the model's own, and not the file's."""
    if prefix + MARKER not in state_dict:
        return False
    weight = _WEIGHTS.get(state_dict[prefix + MARKER])
    return weight is None or weight is state_dict.get(f"{prefix}weight")


def has_weight(state_dict: Mapping[str, Any], prefix: str) -> bool:
    """Also one that is pruned, normalized or parametrized."""
    return any(key.startswith((f"{prefix}weight", f"{prefix}parametrizations.weight")) for key in state_dict)
