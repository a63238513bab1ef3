from specs._points import grouping, grouping_spec

SPEC = grouping_spec("group_points", grouping, variables=("features",), linear=True)
