from driveops.compat._record import Ecosystem, Need, Package, Patch

_HERE = "driveops.compat._pointcept"
_SCRIPTING_MODULES = (
    "pointcept.models.sgiformer.loss",
    "torch_geometric.nn.pool.connect.base",
    "torch_geometric.nn.pool.select.base",
)

ECOSYSTEM = Ecosystem(
    name="pointcept",
    summary="Pointcept's SpUNet and Point Transformer V3, with nothing to compile",
    applies="the program imports Pointcept, or torch_geometric, which it needs",
    requires=["spconv", "torch_scatter"],
    packages=[
        Package(name, {f"{_HERE}.condition": {name: ""}}, f"{_HERE}.condition:is_wanted")
        for name in ("pointops", "torch_cluster")
    ],
    patches=[
        Patch(
            "torch_geometric.typing",
            "driveops.compat._common.probes:hide_torch_cluster",
            "Its probe does not find the empty `torch_cluster`.",
            needs=(Need("torch_cluster"),),
            during_import=True,
        ),
        *(
            Patch(
                module,
                "driveops.compat._common.aging:without_torchscript",
                "It can be imported on a torch that has no `torch.jit.script`.",
                during_import=True,
            )
            for module in _SCRIPTING_MODULES
        ),
    ],
    notes=[
        "Importing any model of Pointcept imports `pointops` and `torch_cluster`. Where they are not "
        "installed, it gets empty packages, and a call into one raises `AttributeError`. To run a model that "
        "makes such a call, such as Point Transformer V1 or V2, install the real package.",
    ],
)
