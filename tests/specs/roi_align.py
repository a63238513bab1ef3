from dataclasses import replace

import torch

from specs import roi_align_rotated


def build(**sizes):
    """Some RoIs are mirrored."""
    arguments = roi_align_rotated.build(**sizes)
    image, centre, sides, _ = arguments["rois"].split([1, 2, 2, 1], dim=1)
    return arguments | {"rois": torch.cat([image, centre - sides / 2, centre + sides / 2 - 1], dim=1)}


SPEC = replace(
    roi_align_rotated.SPEC,
    name="roi_align",
    build=build,
    large={"batch": 1, "channels": 20, "height": 130, "width": 110, "rois": 100},
    options=({}, {"output_size": 2, "aligned": False}, {"spatial_scale": 0.4, "sampling_ratio": 3}),
)
MAXIMUM = replace(SPEC, build=lambda **sizes: build(**sizes) | {"mode": "max"}, linear=False, label="max")
