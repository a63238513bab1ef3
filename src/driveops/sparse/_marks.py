"""The buffer that says, of a weight which libraries read differently, that it has driveops' meaning.

It is a key of the state dict, since the modules' version numbers are lost wherever keys are filtered.
"""

from collections.abc import Mapping
from typing import Any

from torch import Tensor

from driveops.sparse._stamps import ByIdentity

MARK = "saved_by_driveops"

_WEIGHTS = ByIdentity[Tensor]()  # beside which `state_dict()` gave each mark


def remember_pair(state_dict: Mapping[str, Any], prefix: str) -> None:
    mark, weight = state_dict.get(prefix + MARK), state_dict.get(f"{prefix}weight")
    if mark is not None and type(weight) is Tensor:  # a sharded one is replaced when it is gathered
        _WEIGHTS.set(mark, weight)


def is_marked(state_dict: Mapping[str, Any], prefix: str) -> bool:
    """In `model.state_dict() | checkpoint` the mark may be the model's own, and tell nothing of the file."""
    if prefix + MARK not in state_dict:
        return False
    weight = _WEIGHTS.get(state_dict[prefix + MARK])
    return weight is None or weight is state_dict.get(f"{prefix}weight")


def has_weight(state_dict: Mapping[str, Any], prefix: str) -> bool:
    """Also one that is pruned, normalized or parametrized."""
    return any(key.startswith((f"{prefix}weight", f"{prefix}parametrizations.weight")) for key in state_dict)
