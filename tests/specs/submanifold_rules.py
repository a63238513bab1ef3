from specs._sparse import rule_spec

SPEC = rule_spec(
    "submanifold_rules", {}, ({}, {"kernel_size": 3}, {"kernel_size": (2, 5, 3), "dilation": (3, 1, 2)})
)
