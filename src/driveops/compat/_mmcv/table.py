"""What `mmcv._ext` is made of, and what is mended in mmcv and the packages around it."""

from driveops.compat._takeover import Extensions, Patches

_PARTS = (
    "voxels",
    "sparse",
    "neighbours",
    "grouping",
    "boxes",
    "box_points",
    "polygons",
    "deform_conv",
    "corner_pools",
    "camera",
    "losses",
    "versions",
)

EXTENSIONS: Extensions = {"mmcv._ext": [f"driveops.compat._mmcv.{part}" for part in _PARTS]}

PATCHES: Patches = {
    module: f"driveops.compat._mmcv.patches:{patch}"
    for patch, modules in {
        "accept_mmcv_2_2": ("mmdet", "mmdet3d", "mmrotate", "mmseg"),
        "sample_on_any_device": ("mmcv.ops.furthest_point_sample",),
        "leave_the_current_gpu_alone": ("mmcv.ops.knn", "mmcv.ops.points_in_boxes"),
        "attend_with_the_kernel": ("mmcv.ops.multi_scale_deform_attn",),
        "crop_without_copies": ("mmcv.ops.roi_align_rotated",),
        "convolve_without_wrappers": ("mmcv.ops.sparse_functional",),
        "overlap_exactly": ("mmcv.ops.diff_iou_rotated",),
        "load_message_hubs": ("mmengine.logging.history_buffer",),
    }.items()
    for module in modules
}
