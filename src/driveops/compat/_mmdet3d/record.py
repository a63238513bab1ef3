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
    *(
        Patch(
            f"{toolbox}.apis.train",
            f"{_HERE}.patches:train_on_cuda",
            "Trains on CUDA where the config names no `device`, as the versions of that time did.",
            needs=(Need("mmdet3d", version="0"),),
        )
        for toolbox in ("mmdet", "mmseg")
    ),
    Patch(
        "mmdet3d.ops.feature_decorator",
        f"{_HERE}.patches:import_without_the_decorator",
        "Can be imported unbuilt. A call then raises: the kernel is a placeholder for BEVFusion's export.",
        during_import=True,
    ),
)

ECOSYSTEM = Ecosystem(
    name="mmdet3d",
    summary="the compiled modules of mmdetection3d 0.17 and its forks, for a package that was never built",
    applies="the program imports `mmdet3d.ops` of a version before 1.0, or a renamed copy of it",
    requires=["flash_attn", "mmcv1"],
    extensions=_EXTENSIONS,
    patches=_PATCHES,
    notes=[
        "The functions are those of mmdetection3d 0.17 and 0.18, with their boxes. They take CPU and CUDA "
        "tensors, whatever their names say, and gradients must arrive zeroed, as the wrappers pass them. The "
        "geometry of boxes is float64, so a point or an IoU within float32's rounding of a border may fall "
        "on its other side.",
        "1.0.0rc0 has modules of the same names for other boxes, so there the functions on boxes raise. "
        "Later versions have no such modules. A fork that has compiled its own keeps the functions that it "
        "added, and a whole module whose arguments it changed. Other changes of meaning cannot be seen.",
    ],
)
