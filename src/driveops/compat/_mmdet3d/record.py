from driveops.compat._record import Ecosystem, Extension, Need, Patch

_HERE = "driveops.compat._mmdet3d"


def _extension(name: str, source: str, used_by: str) -> Extension:
    return Extension(f"ops.{name}", [f"{_HERE}.{source}"], used_by, may_be_forked=True)


_EXTENSIONS = (
    _extension("voxel.voxel_layer", "voxel_layer", "PointPillars, SECOND, CenterPoint and MIT's BEVFusion"),
    _extension("spconv.sparse_conv_ext", "sparse", "SECOND, CenterPoint, Part-A2 and MIT's BEVFusion"),
    _extension("iou3d.iou3d_cuda", "iou3d", "the boxes' overlaps, and the heads' suppression"),
    _extension("roiaware_pool3d.roiaware_pool3d_ext", "roiaware_pool3d", "the box classes, and Part-A2"),
    _extension("paconv.assign_score_withk_ext", "paconv", "PAConv"),
    *(
        _extension(f"{name}.{name}_ext", name, "PointNet++ and its descendants")
        for name in (
            "ball_query",
            "furthest_point_sample",
            "gather_points",
            "group_points",
            "interpolate",
            "knn",
        )
    ),
)

_PATCHES = (
    Patch(
        "mmdet3d.ops.spconv.conv",
        f"{_HERE}.patches:register_own_sparse_layers",
        "Its sparse layers take the place of mmcv's in `CONV_LAYERS`, where the names would clash.",
        needs=(Need("mmcv.cnn"),),
        during_import=True,
    ),
)

ECOSYSTEM = Ecosystem(
    name="mmdet3d",
    summary="the compiled modules of mmdetection3d 0.17 and its forks, for a package that was never built",
    applies="the program imports `mmdet3d.ops` of a version before 1.0, or a renamed copy of it",
    requires=["mmcv", "vendored"],
    extensions=_EXTENSIONS,
    patches=_PATCHES,
)
