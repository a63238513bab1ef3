"""What the operators that gather or scatter the features of points share."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from driveops_testing.arguments import Arguments, map_tensors, with_int32_indices
from driveops_testing.opinfo import CheckCase, Extremes, OpInfo


def grouping(batch: int, points: int, queries: int, members: int, channels: int) -> Arguments:
    """About one index in eight is -1."""
    indices = torch.randint(-1 - points // 8, points, (batch, queries, members)).clamp(min=-1)
    return {"features": torch.randn(batch, points, channels, dtype=torch.float64), "indices": indices}


def without_batch(arguments: Arguments) -> Arguments:
    return map_tensors(arguments, lambda tensor: tensor[0])


def grouping_op(name: str, sample_inputs: Callable[..., Arguments], **fields: Any) -> OpInfo:
    return OpInfo(
        name,
        sample_inputs,
        sizes={"batch": 2, "points": 17, "queries": 9, "members": 3, "channels": 5},
        large_sizes={"points": 900, "queries": 700, "channels": 40},
        atomics=True,
        channel_axis=-1,
        batch_is_optional=("features",),
        check_cases=[
            CheckCase({"points": 9, "queries": 7, "channels": 20}),
            CheckCase(
                {"points": 9, "queries": 7, "members": 5, "channels": 3},
                edit=lambda arguments: with_int32_indices(without_batch(arguments)),
            ),
        ],
        extremes_func=partial(_extremes, fields["variables"]),
        **fields,
    )


def _extremes(variables: tuple[str, ...], n: int) -> Extremes:
    count = n * n
    usual = {"features": torch.randn(1, count, 16), "indices": torch.randint(count, (1, count, 3))}
    if "weights" in variables:
        usual["weights"] = torch.rand(1, count, 3)
    changes = {
        "all equal": {"indices": 0 * usual["indices"]},
        "1 channel": {"features": torch.rand(1, count, 1)},
    }
    return Extremes(usual, changes, variables)
