from specs._points import search_spec, stacked_search

SPEC = search_spec(
    "radius_pairs",
    lambda **sizes: stacked_search(**sizes) | {"radius": 1.5, "max_neighbors": 3, "padded": True},
    ({}, {"radius": 2.5, "max_neighbors": 40}),
    sizes={"columns": 4},
    needs=("columns",),
    optional=("point_counts", "query_counts"),
)
