"""What the specs of the point operators share."""

import torch
from harness import Spec


def positions(*sizes, columns=3):
    """From -2 to 2. Half of the rows lie on a lattice, which gives ties, duplicates and points on borders."""
    free = torch.rand(*sizes, columns, dtype=torch.float64) * 4 - 2
    return free.where(torch.rand(*sizes, 1) < 0.5, (2 * free).round() / 2)


def uneven_counts(batch, points):
    """With a mean of `points`."""
    cuts = torch.randint(batch * points + 1, (batch + 1,)).sort().values
    cuts[0], cuts[-1] = 0, batch * points
    return cuts.diff()


def stacked_search(batch, points, queries, columns=3):
    return {
        "points": positions(batch * points, columns=columns),
        "queries": positions(batch * queries, columns=columns),
        "point_counts": uneven_counts(batch, points),
        "query_counts": uneven_counts(batch, queries),
    }


def padded_search(batch, points, queries):
    return {"points": positions(batch, points), "queries": positions(batch, queries)}


def search_spec(name, build, options, sizes=(), coordinates=(), **others):
    return Spec(
        name,
        build,
        sizes={"batch": 2, "points": 40, "queries": 5, **dict(sizes)},
        large={"points": 1300, "queries": 110},
        options=options,
        coordinates=("points", "queries", *coordinates),
        exact=True,
        **others,
    )


def voxel_spec(name, settings, options=({},), **others):
    def build(batch, points, features):
        return {
            "points": positions(batch * points, columns=3 + features),
            "point_counts": uneven_counts(batch, points),
            "voxel_size": (0.5, 0.7, 1.5),
            "point_range": (-1.5, -2.0, -1.0, 2.0, 1.5, 2.0),
            **settings,
        }

    return Spec(
        name,
        build,
        sizes={"batch": 2, "points": 45, "features": 2},
        large={"batch": 3, "points": 2500},
        options=options,
        coordinates=("points",),
        optional=("point_counts",),
        exact=True,
        **others,
    )


def grouping(batch, points, queries, members, channels):
    """About one index in eight is -1."""
    indices = torch.randint(-1 - points // 8, points, (batch, queries, members)).clamp(min=-1)
    return {"features": torch.randn(batch, points, channels, dtype=torch.float64), "indices": indices}


def grouping_spec(name, build, **others):
    return Spec(
        name,
        build,
        sizes={"batch": 2, "points": 17, "queries": 9, "members": 3, "channels": 5},
        large={"points": 900, "queries": 700, "channels": 40},
        atomics=True,
        channel_axis=-1,
        batch_is_optional=("features",),
        **others,
    )
