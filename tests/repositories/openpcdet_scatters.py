"""Compares OpenPCDet's pillar scatters with the speed-ups and without. Start it under the drop-in."""

from functools import partial

import numpy as np
from easydict import EasyDict
from pcdet.models.backbones_2d.map_to_bev import PointPillarScatter, PointPillarScatter3d
from pillar_cases import CHANNELS, HEIGHT, WIDTH, assert_calls_do_not_grow, assert_same_canvas, cases


def scatter(layer, features, coords, _):
    """The batch size is wrong, as in a model that stacks its frames. The library does not read it."""
    batch = {"pillar_features": features, "voxel_coords": coords, "batch_size": 1}
    assert layer(batch) is batch
    return batch["spatial_features"]


for kind, depth in (PointPillarScatter, 1), (PointPillarScatter3d, 1), (PointPillarScatter3d, 3):
    config = EasyDict(NUM_BEV_FEATURES=CHANNELS * depth, INPUT_SHAPE=[WIDTH, HEIGHT, depth])
    run = partial(scatter, kind(config, np.array(config.INPUT_SHAPE)))
    for name, case in cases(depth).items():
        print(kind.__name__, depth, name)
        assert_same_canvas(run, f"{kind.__name__}.forward", *case)
    assert_calls_do_not_grow(run, waits=1)
