from specs._sparse import rule_spec

SPEC = rule_spec(
    "strided_rules",
    {"padding": 1},
    (
        {},
        {"kernel_size": 3, "stride": 2},
        {"kernel_size": (2, 5, 3), "stride": (3, 2, 2), "padding": (2, 3, 2), "dilation": (3, 1, 2)},
    ),
    needs=("depth", "height", "width"),
    sized_by_data=True,
)
PADDED = rule_spec(
    "strided_rules",
    {"padding": 1, "stride": 2, "capacity": 2500},
    ({}, {"kernel_size": 3, "stride": (2, 3, 2), "dilation": (1, 1, 2), "padding": 2, "capacity": 2400}),
    needs=("depth", "height", "width"),
    label="padded",
)
