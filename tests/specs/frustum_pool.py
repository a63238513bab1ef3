import torch
from harness import Spec

from specs._frustums import LARGE, SIZES, features


def build(batch, cameras, channels, bins, height, width, cells_z, cells_y, cells_x):
    """Cells change at about every third row, and some are outside the grid."""
    count = cells_z * cells_y * cells_x
    changes = torch.randint(count + 9, (batch, cameras, bins, height, width))
    cells = (changes * (torch.rand(changes.shape) < 0.3)).cumsum(dim=3) + changes[:, :, :, :1]
    return features(batch, cameras, channels, bins, height, width) | {
        "cells": cells % (count + 9) - 9,
        "grid_size": (cells_z, cells_y, cells_x),
    }


SPEC = Spec(
    "frustum_pool",
    build,
    sizes=SIZES | {"channels": 6},
    large=LARGE | {"channels": 24},
    variables=("feats", "depth"),
    channel_axis=2,
    atomics=True,
)
