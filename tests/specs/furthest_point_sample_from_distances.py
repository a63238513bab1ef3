import torch
from harness import Spec


def build(batch, points, samples):
    """Not symmetric, so that reading a column for a row fails."""
    distances = torch.rand(batch, points, points, dtype=torch.float64) * (1 - torch.eye(points))
    return {"distances": distances, "num_samples": samples}


SPEC = Spec(
    "furthest_point_sample_from_distances",
    build,
    sizes={"batch": 2, "points": 19, "samples": 7},
    large={"batch": 3, "points": 300, "samples": 90},
    coordinates=("distances",),
    exact=True,
)
