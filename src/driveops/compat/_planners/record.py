from driveops.compat._record import Ecosystem, Need, Patch

_HERE = "driveops.compat._planners"
_MMCV_1 = Need("mmcv", version="1")

ECOSYSTEM = Ecosystem(
    name="planners",
    summary="UniAD's maps, map head and metrics",
    applies="the program imports UniAD, or an mmcv 1.x and PyTorch Lightning",
    requires=["mmcv1"],
    patches=[
        Patch(
            "pytorch_lightning",
            f"{_HERE}.lightning:without_pkg_resources",
            "Version 1.2 can be imported beside a setuptools that has no `pkg_resources`.",
            needs=(_MMCV_1,),
            during_import=True,
        ),
        Patch(
            "projects.mmdet3d_plugin.datasets.eval_utils.map_api",
            f"{_HERE}.geometries:iterate_over_parts",
            "UniAD's maps can loop over a `MultiPolygon` or a `MultiLineString`, as with Shapely 1.",
            needs=(Need("shapely", version="2"),),
        ),
        Patch(
            "projects.mmdet3d_plugin.uniad.dense_heads.panseg_head",
            f"{_HERE}.map_head:read_levels_as_cuda_did",
            "mmcv's deformable attention takes locations for more levels than there are, as UniAD's map head "
            "passes them. It reads the start of their memory, as the CUDA kernel did in its training.",
            needs=(Need("mmcv._ext"), Need("mmcv.ops.multi_scale_deform_attn")),
        ),
    ],
)
