from driveops.compat._record import Ecosystem, Extension, Need, Patch

_PARTS = (
    "boxes",
    "polygons",
    "box_points",
    "camera",
    "deform_conv",
    "corner_pools",
    "voxels",
    "sparse",
    "neighbours",
    "grouping",
    "chamfer",
    "losses",
    "versions",
)


def _wrapper(trigger: str, function: str, description: str) -> Patch:
    """A patch that calls our kernels, so it is left out where a compiled `mmcv._ext` stays in place."""
    return Patch(trigger, f"driveops.compat.{function}", description, needs=(Need("mmcv._ext"),))


_PATCHES = (
    *(
        Patch(
            package,
            "driveops.compat._mmcv.version_patches:accept_mmcv_2_2",
            "Sees mmcv 2.2, which it would refuse, as 2.1.0 while it is imported.",
            needs=(Need("mmcv", version="2.2"),),
            during_import=True,
        )
        for package in ("mmdet", "mmdet3d", "mmrotate", "mmseg")
    ),
    Patch(
        "mmengine.logging.history_buffer",
        "driveops.compat._mmcv.checkpoints:load_message_hubs",
        "`torch.load` allows a message hub's histories, and NumPy's arrays of numbers. `weights_only` stays "
        "on.",
    ),
    _wrapper(
        "mmcv.ops.nms",
        "_mmcv.nms_patches:separate_classes_by_label",
        "`batched_nms` compares labels, for any number of boxes, since shifting each class's boxes rounds or "
        "overlaps them. `split_thr` has no effect, and another `type` of NMS runs class by class. For no "
        "boxes `nms_rotated` gives no indices, not `None`.",
    ),
    _wrapper(
        "mmdet3d.models.layers.box3d_nms",
        "_mmcv.nms_patches:break_ties_by_index",
        "`nms_bev` visits equal scores by rising index, and takes half boxes in float32.",
    ),
    _wrapper(
        "mmcv.ops.box_iou_rotated",
        "_mmcv.box_patches:ignore_extra_columns",
        "Without `clockwise` it negates the angle, and not a score that follows it.",
    ),
    _wrapper(
        "mmcv.ops.iou3d",
        "_mmcv.box_patches:use_native_iou3d_and_stable_nms",
        "`boxes_iou3d` is `driveops.box_iou_3d`, with its whole gradient. Half boxes are taken in float32, "
        "and equal scores go to the lower index.",
    ),
    _wrapper(
        "mmcv.ops.diff_iou_rotated",
        "_mmcv.box_patches:overlap_exactly",
        "Both IoUs are driveops' with `paired=True`, since in float32 mmcv's Python misses corners of boxes "
        "that nearly coincide.",
    ),
    _wrapper(
        "mmcv.ops.points_in_boxes",
        "_mmcv.box_patches:locate_points_as_given",
        "Runs on its tensors' device, and does not round float64 to float32.",
    ),
    _wrapper(
        "mmcv.ops.roipoint_pool3d",
        "_mmcv.box_patches:pool_positions_unrounded",
        "The pooled positions are not narrowed to the type of half features.",
    ),
    _wrapper(
        "mmcv.ops.multi_scale_deform_attn",
        "_mmcv.camera_patches:attend_with_the_kernel",
        "`multi_scale_deformable_attn_pytorch`, the CPU's path, is the kernel except during an ONNX export. "
        "The layer can be exported. "
        "Locations keep their type. A key other than the query raises without a value, since mmcv ignores "
        "it.",
    ),
    _wrapper(
        "mmcv.ops.deform_conv",
        "_mmcv.camera_patches:convolve_any_batch",
        "Takes a batch of 0 or one that `im2col_step` does not divide, and a map smaller than the kernel.",
    ),
    _wrapper(
        "mmcv.ops.modulated_deform_conv", "_mmcv.camera_patches:modulate_any_batch", "Takes a batch of 0."
    ),
    _wrapper(
        "mmcv.ops.roi_align_rotated",
        "_mmcv.camera_patches:crop_without_copies",
        "Returns the kernel's crops and gradient without copying them, except while it is traced.",
    ),
    _wrapper(
        "mmcv.ops.focal_loss",
        "_mmcv.loss_patches:sum_losses_in_float32",
        "The sigmoid loss of half logits is summed and scaled in float32, where it does not overflow.",
    ),
    _wrapper(
        "mmcv.ops.furthest_point_sample",
        "_mmcv.point_patches:sample_on_any_device",
        "Runs on its tensors' device, and takes distances in float16.",
    ),
    _wrapper(
        "mmcv.ops.knn", "_mmcv.point_patches:leave_the_current_gpu_alone", "Runs on its tensors' device."
    ),
    _wrapper(
        "mmcv.ops.three_nn",
        "_mmcv.point_patches:square_distances_in_float32",
        "Keeps squared distances in float32, since in float16 they overflow from a distance of 256.",
    ),
    _wrapper(
        "mmcv.ops.ball_query",
        "_mmcv.point_patches:keep_the_inner_radius",
        "`min_radius` also holds for stacked clouds.",
    ),
    _wrapper(
        "mmcv.ops.voxelize",
        "_common.voxel_patches:voxelize_on_one_grid",
        "Its grid has the kernel's size, which rounds half a cell up and not to even. It can be exported.",
    ),
    _wrapper(
        "mmcv.ops.scatter_points",
        "_common.voxel_patches:scatter_all_samples",
        "Takes the samples' points in any order, where it stopped at the last point's sample, and no points.",
    ),
    _wrapper(
        "mmdet3d.models.data_preprocessors.voxelize",
        "_common.voxel_patches:voxelize_and_scatter_by_grid_shape",
        "Its grid has the kernel's size, it can be exported, and its scatter takes points in any order.",
    ),
    _wrapper(
        "mmcv.ops.sparse_functional",
        "_mmcv.sparse_patches:convolve_without_wrappers",
        "Calls the sparse convolution directly, which leaves out the gradients that are not needed.",
    ),
    _wrapper(
        "mmcv.ops.sparse_structure",
        "_mmcv.sparse_patches:register_as_pytree",
        "DDP, FSDP and `torch.export` find the tensors in a `SparseConvTensor`.",
    ),
    _wrapper(
        "mmcv.ops.sparse_modules",
        "_mmcv.sparse_patches:run_children_without_sites",
        "`SparseSequential` also runs its norms on a tensor without sites, so that ranks stay in step.",
    ),
)

ECOSYSTEM = Ecosystem(
    name="mmcv",
    summary="mmcv's compiled operators, for mmdetection3d and other OpenMMLab code",
    applies="the program imports `mmcv.ops`, mmengine or an OpenMMLab toolbox",
    extensions=[
        Extension("mmcv._ext", [f"driveops.compat._mmcv.{part}" for part in _PARTS], "mmcv and mmcv-lite"),
        Extension(
            "mmdet3d.evaluation.functional.kitti_utils.rotate_iou",
            ["driveops.compat._common.kitti_overlap"],
            "mmdetection3d's KITTI metric",
            on_host=True,
        ),
    ],
    patches=_PATCHES,
    notes=[
        "The wrappers in `mmcv.ops` call the functions below. Those on boxes and feature maps take CPU and "
        "CUDA tensors of every floating-point type. The geometry of boxes is float64, so a point or an IoU "
        "within float32's rounding of a border may fall on its other side. A RoI that is not finite or names "
        "an image outside the batch is an error, as is a negative NMS threshold.",
        "`box_iou_rotated`, both RoI aligns and both deformable convolutions work under "
        "`torch.compile(fullgraph=True)`, `torch.export` and, where torch has it, `torch.jit.trace`. An "
        "export with `strict=True` has no gradients.",
    ],
)
