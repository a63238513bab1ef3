from specs._points import search_spec, stacked_search

SPEC = search_spec(
    "knn",
    lambda k, **sizes: stacked_search(**sizes) | {"k": k},
    ({},),
    sizes={"k": 6},
    main_result=1,  # test_searches.py has the distances' gradients
    optional=("point_counts", "query_counts"),
)
