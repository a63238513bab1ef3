"""Point clouds for the operators that take a batch of them, a stack with counts, or one."""

from collections.abc import Sequence

import torch
from torch import Tensor

from driveops_testing.arguments import Arguments
from driveops_testing.opinfo import CheckCase, Sizes

# The tensors that have an item for each point or query, with an item's number of axes.
_ITEM_AXES = {"points": 1, "queries": 1, "rotations": 2}


def positions(*sizes: int, columns: int = 3) -> Tensor:
    """From -2 to 2. Half of the rows lie on a lattice, which gives ties, duplicates and points on borders."""
    free = torch.rand(*sizes, columns, dtype=torch.float64) * 4 - 2
    return free.where(torch.rand(*sizes, 1) < 0.5, (2 * free).round() / 2)


def uneven_counts(batch: int, points: int) -> Tensor:
    """With a mean of `points`."""
    cuts = torch.randint(batch * points + 1, (batch + 1,)).sort().values
    cuts[0], cuts[-1] = 0, batch * points
    return cuts.diff()


def cloud_case(sizes: Sizes, options: Arguments | None = None, **counts: Sequence[int]) -> CheckCase:
    """Stacked clouds if there are counts, or else a batch, or one cloud for a batch of 1.

    An index follows from rounding, and the float64 reference rounds less. So positions become eighths of at
    most 4, which every dtype holds and whose distances float32 holds.
    """

    def edit(arguments: Arguments) -> Arguments:
        arguments = {name: value for name, value in arguments.items() if not name.endswith("counts")}
        is_batch = not counts and sizes["batch"] > 1
        for name in filter(arguments.__contains__, _ITEM_AXES):
            items = arguments[name].flatten(0, -1 - _ITEM_AXES[name])
            items = items.unflatten(0, (sizes["batch"], -1)) if is_batch else items
            arguments[name] = items if name == "rotations" else (16 * items).round() / 8
        _plant_odd_points(arguments["points"])
        if "query_counts" in counts:
            _plant_odd_points(arguments["queries"])
        return arguments | {name: torch.tensor(each) for name, each in counts.items()}

    return CheckCase(sizes, options or {}, edit=edit)


def _plant_odd_points(points: Tensor) -> None:
    """A duplicate, a NaN and an infinity."""
    points[..., -1, :] = points[..., 1, :]
    points[..., 0, 1], points[..., 2, 0] = torch.nan, torch.inf
