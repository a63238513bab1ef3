from driveops.compat._record import Ecosystem, Extension, Patch

_HERE = "driveops.compat._gaussianformer"

ECOSYSTEM = Ecosystem(
    name="gaussianformer",
    summary="GaussianFormer and GaussianFormer-2, from a clone that was never built",
    applies="the program imports GaussianFormer's `model` package, or one of its `local_aggregate` packages",
    requires=["mmcv", "spconv", "vendored"],
    extensions=[
        Extension(f"{package}._C", [f"{_HERE}.{source}"], used_by, may_be_forked=True)
        for package, source, used_by in (
            ("local_aggregate", "local_aggregate", "GaussianFormer"),
            ("local_aggregate_prob", "local_aggregate_prob", "GaussianFormer-2"),
            ("local_aggregate_prob_fast", "local_aggregate_prob", "GaussianFormer-2"),
        )
    ],
    patches=[
        Patch(
            "model.head.gaussian_head",
            f"{_HERE}.startup:find_wrappers",
            "Finds the `local_aggregate` packages in the folders beside it, unless they are installed.",
        ),
        Patch(
            "model.lifter.gaussian_lifter_v2",
            f"{_HERE}.startup:supply_sampling",
            "Without `pointops` it still prints an import error, but samples with `furthest_point_sample`.",
        ),
    ],
    notes=[
        "Its `deformable_aggregation_ext` is in the ecosystem `vendored`. Its Gaussians may share a site of "
        "the sparse convolution, where spconv's result is undefined and the stand-in's is repeatable.",
        "GaussianFormer's own calls of `.cuda()` stay, so its scripts need a GPU.",
    ],
)
