from harness import Spec

from specs._frustums import LARGE, MATRICES, OPTIONAL, OPTIONS, SIZES, geometry


def build(height, width, **sizes):
    return geometry(**sizes) | {"featmap_size": (height, width)}


SPEC = Spec(
    "frustum_cells",
    build,
    SIZES,
    LARGE | {"bins": 30},
    options=OPTIONS,
    optional=OPTIONAL,
    must_be_finite=MATRICES,
)
