"""What the two attention operators share."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from driveops_testing.arguments import Arguments
from driveops_testing.extremes import equal_and_outlier
from driveops_testing.opinfo import CheckCase, Extremes, OpInfo


def attention_op(name: str, draw_locations: Callable[..., Tensor], **fields: Any) -> OpInfo:
    """`draw_locations` takes their sizes."""

    def sample_inputs(
        batch: int, queries: int, heads: int, channels: int, levels: int, points: int, height: int, width: int
    ) -> Arguments:
        """Unused rows lie between the maps."""
        shapes = torch.tensor([[height >> level, (width >> level) + level] for level in range(levels)])
        rows = shapes.long().view(levels, 2).prod(dim=1) + 1
        return {
            "value": torch.randn(batch, int(rows.sum()), heads, channels, dtype=torch.float64),
            "spatial_shapes": shapes.long().view(levels, 2),
            "level_start_index": rows.cumsum(0) - rows + 1,
            "sampling_locations": draw_locations(batch, queries, heads, levels, points, 2),
            "weights": torch.randn(batch, queries, heads, levels, points, dtype=torch.float64),
        }

    sizes = {"batch": 2, "queries": 7, "heads": 3, "channels": 5, "levels": 2, "points": 4}
    return OpInfo(
        name,
        sample_inputs,
        sizes=sizes | {"height": 6, "width": 9},
        large_sizes={"batch": 1, "queries": 300, "heads": 2, "channels": 16, "height": 30, "width": 44},
        channel_axis=-1,
        optional=("level_start_index",),
        atomics=True,
        # The last has so many points that a block on a GPU lists them in turns.
        check_cases=[
            CheckCase({"heads": 2, "channels": channels, "queries": queries, "points": points})
            for channels, queries, points in ((3, 9, 3), (40, 5, 4), (8, 1, 300))
        ],
        extremes_func=partial(_extremes, fields["variables"]),
        **fields,
    )


def _extremes(variables: tuple[str, ...], n: int) -> Extremes:
    """With fewer channels a head, the samples stay as many. Locations that have no gradient are pixels."""
    fractions, weights = torch.rand(1, n * n, 2, 1, 4, 2), torch.rand(1, n * n, 2, 1, 4)
    locations = fractions if "sampling_locations" in variables else (fractions * n).long()
    usual = {
        "value": torch.randn(1, n * n, 2, 32),
        "spatial_shapes": torch.tensor([[n, n]]),
        "level_start_index": torch.tensor([0]),
        "sampling_locations": locations,
        "weights": weights,
    }
    changes = equal_and_outlier(usual, "sampling_locations")
    changes |= {f"heads of {size}": {"value": torch.randn(1, n * n, 2, size)} for size in (1, 4)}
    changes["one query"] = {
        "sampling_locations": locations.view(1, 1, 2, 1, -1, 2),
        "weights": weights.view(1, 1, 2, 1, -1),
    }
    return Extremes(usual, changes, variables)
