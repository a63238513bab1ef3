"""Patches that let a clone start with nothing of it installed."""

import sys
from collections.abc import Sequence
from importlib.abc import MetaPathFinder
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from types import ModuleType

from torch import Tensor

from driveops import furthest_point_sample

_FOLDERS = {
    "local_aggregate": "localagg",
    "local_aggregate_prob": "localagg_prob",
    "local_aggregate_prob_fast": "localagg_prob_fast",
}


class _WrapperFinder(MetaPathFinder):
    """On `sys.path`, these folders would also offer their `setup`, `debug` and `src`."""

    def __init__(self, parent: Path) -> None:
        self._parent = parent

    def find_spec(
        self, fullname: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if fullname not in _FOLDERS:
            return None
        return PathFinder.find_spec(fullname, [str(self._parent / _FOLDERS[fullname])])


def find_wrappers(head: ModuleType) -> None:
    """The finder goes last, so that an installed package comes first."""
    if head.__file__:
        sys.meta_path.append(_WrapperFinder(Path(head.__file__).parent))


def _farthest_point_sampling(xyz: Tensor, offset: Tensor, new_offset: Tensor) -> Tensor:
    """The offsets are where each stacked cloud ends, and where its samples do."""
    point_counts, sample_counts = (ends.diff(prepend=ends.new_zeros(1)) for ends in (offset, new_offset))
    return furthest_point_sample(
        xyz, int(new_offset[-1]), point_counts=point_counts, sample_counts=sample_counts
    ).int()


def supply_sampling(lifter: ModuleType) -> None:
    vars(lifter).setdefault("farthest_point_sampling", _farthest_point_sampling)
