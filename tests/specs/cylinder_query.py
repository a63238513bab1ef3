import torch

from specs._points import padded_search, search_spec


def build(batch, points, queries, samples):
    return padded_search(batch, points, queries) | {
        "rotations": torch.linalg.qr(torch.randn(batch, queries, 3, 3, dtype=torch.float64)).Q.contiguous(),
        "radius": 1.0,
        "height_range": (-0.5, 1.5),
        "num_samples": samples,
    }


SPEC = search_spec(
    "cylinder_query",
    build,
    ({},),
    sizes={"samples": 4},
    coordinates=("rotations",),
    batch_is_optional=("points",),
)
