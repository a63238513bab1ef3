from driveops.compat._record import Ecosystem, Need, Package, Patch

_EXPORTS = {
    "driveops.compat._torch_scatter.scatter": {
        "torch_scatter": "scatter scatter_add scatter_max scatter_mean scatter_min scatter_softmax "
        "scatter_sum",
    },
    "driveops.compat._torch_scatter.segments": {"torch_scatter": "segment_coo segment_csr"},
}

ECOSYSTEM = Ecosystem(
    name="torch_scatter",
    summary="the scatters and segment reductions that OpenPCDet and Pointcept call",
    applies="the program needs `torch_scatter`, and no real one is installed",
    packages=[Package("torch_scatter", _EXPORTS, "driveops.compat._torch_scatter.condition:is_wanted")],
    patches=[
        Patch(
            "torch_geometric.typing",
            "driveops.compat._common.probes:hide_torch_scatter",
            "Its probe does not find the stand-in for `torch_scatter`.",
            needs=(Need("torch_scatter"),),
            during_import=True,
        )
    ],
    notes=[
        "Code that only probes for the package, in a `try` or with `find_spec`, finds nothing and keeps its "
        "own way. OpenPCDet is the exception, because it has no other way. Once the stand-in is imported, "
        "every probe but torch_geometric's finds it.",
        "The functions are differentiable once, and TorchScript cannot compile them. A maximum or minimum "
        "is NaN if one of its values is, where the original skips NaN. Half is summed in float32.",
    ],
)
