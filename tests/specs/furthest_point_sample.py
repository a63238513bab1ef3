from harness import Spec

from specs._points import positions, uneven_counts


def build(batch, points, samples):
    return {
        "points": positions(batch * points),
        "point_counts": uneven_counts(batch, points),
        "num_samples": samples,
    }


SPEC = Spec(
    "furthest_point_sample",
    build,
    sizes={"batch": 2, "points": 40, "samples": 7},
    large={"batch": 3, "points": 1300, "samples": 70},
    coordinates=("points",),
    optional=("point_counts",),
    exact=True,
)
