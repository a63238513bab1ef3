from specs._points import padded_search, search_spec

SPEC = search_spec(
    "ball_query",
    lambda samples, **sizes: padded_search(**sizes) | {"radius": 1.0, "num_samples": samples},
    ({}, {"radius": 2.0, "min_radius": 1.5}),
    sizes={"samples": 4},
    batch_is_optional=("points",),
)
