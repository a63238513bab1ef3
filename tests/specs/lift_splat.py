from harness import Spec

from specs._frustums import LARGE, MATRICES, OPTIONAL, OPTIONS, SIZES, features, geometry


def build(batch, cameras, channels, bins, height, width, **grid):
    return features(batch, cameras, channels, bins, height, width) | geometry(batch, cameras, bins, **grid)


SPEC = Spec(
    "lift_splat",
    build,
    sizes=SIZES | {"channels": 6},
    large=LARGE | {"channels": 24},
    variables=("feats", "depth"),
    options=OPTIONS,
    channel_axis=2,
    atomics=True,
    optional=OPTIONAL,
    must_be_finite=MATRICES,
)
