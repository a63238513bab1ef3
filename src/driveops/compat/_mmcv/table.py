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

_BEVFUSION = "projects.BEVFusion.bevfusion.ops.voxel", "bevfusion.ops.voxel"

PATCHES: Patches = {
    module: f"driveops.compat._mmcv.{patch}"
    for patch, modules in {
        "patches:accept_mmcv_2_2": ("mmdet", "mmdet3d", "mmrotate", "mmseg"),
        "patches:convolve_without_wrappers": ("mmcv.ops.sparse_functional",),
        "sparse_patches:show_its_tensors": ("mmcv.ops.sparse_structure",),
        "sparse_patches:keep_empty_ranks_in_step": ("mmcv.ops.sparse_modules",),
        "patches:sum_losses_in_float32": ("mmcv.ops.focal_loss",),
        "patches:load_message_hubs": ("mmengine.logging.history_buffer",),
        "nms_patches:separate_classes_by_label": ("mmcv.ops.nms",),
        "nms_patches:settle_ties_by_index": ("mmdet3d.models.layers.box3d_nms",),
        "box_patches:mirror_the_angle": ("mmcv.ops.box_iou_rotated",),
        "box_patches:keep_digits_and_order": ("mmcv.ops.iou3d",),
        "box_patches:overlap_exactly": ("mmcv.ops.diff_iou_rotated",),
        "box_patches:locate_points_as_given": ("mmcv.ops.points_in_boxes",),
        "box_patches:pool_positions_unrounded": ("mmcv.ops.roipoint_pool3d",),
        "camera_patches:attend_with_the_kernel": ("mmcv.ops.multi_scale_deform_attn",),
        "camera_patches:convolve_any_batch": ("mmcv.ops.deform_conv",),
        "camera_patches:modulate_any_batch": ("mmcv.ops.modulated_deform_conv",),
        "camera_patches:crop_without_copies": ("mmcv.ops.roi_align_rotated",),
        "point_patches:sample_on_any_device": ("mmcv.ops.furthest_point_sample",),
        "point_patches:leave_the_current_gpu_alone": ("mmcv.ops.knn",),
        "point_patches:square_distances_in_float32": ("mmcv.ops.three_nn",),
        "point_patches:keep_the_inner_radius": ("mmcv.ops.ball_query",),
        "voxel_patches:voxelize_on_one_grid": ("mmcv.ops.voxelize",),
        "voxel_patches:voxelize_on_one_grid_in_bevfusion": tuple(f"{root}.voxelize" for root in _BEVFUSION),
        "voxel_patches:scatter_all_samples": (
            "mmcv.ops.scatter_points",
            *(f"{root}.scatter_points" for root in _BEVFUSION),
        ),
        "voxel_patches:voxelize_and_scatter_in_mmdet3d": ("mmdet3d.models.data_preprocessors.voxelize",),
    }.items()
    for module in modules
}
