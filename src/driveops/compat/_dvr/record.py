from driveops.compat._record import Ecosystem, Need, Patch

ECOSYSTEM = Ecosystem(
    name="dvr",
    summary="the ray caster of the RayIoU metric, in SparseOcc and FlashOCC, with nothing to compile",
    applies="a program on mmcv 1.x imports SparseOcc, or asks `torch.utils.cpp_extension.load` for its `dvr`",
    patches=[
        Patch(
            "torch.utils.cpp_extension",
            "driveops.compat._dvr.loading:supply_dvr",
            "`load` gives driveops' `dvr` for SparseOcc's sources, and compiles anything else as before.",
            needs=(Need("mmcv", version="1"),),
        ),
        *(
            Patch(
                module,
                "driveops.compat._common.aging:without_torchscript",
                "SparseOcc's can be imported on a torch that has no `torch.jit.script`.",
                needs=(Need("mmcv"),),
                during_import=True,
            )
            for module in ("models.loss_utils", "models.matcher")
        ),
    ],
    notes=[
        "The module has `render_forward`, on `driveops.cast_rays`, `render`, on `driveops.render_rays`, and "
        "`init`. They also take CPU tensors.",
        "The source is recognised by its code, because other projects' `dvr` returns something else under "
        "the same names. Those are compiled as before, and so are ViDAR's `dvxlr` and `dvxlr_v2`, whose "
        "rays read voxels that they do not cross.",
        "A ray has no limit of 1,000 steps. An origin less than a voxel below 0 is outside the grid, where "
        "the original rounds it into the first voxel. `render` skips every ray that ends before the grid, "
        "and its gradient loses no terms to races.",
    ],
)
