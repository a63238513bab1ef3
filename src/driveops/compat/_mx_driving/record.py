from driveops.compat._record import Ecosystem, Need, Package, Patch

_PATCHER = {
    "mmcv_patch": "DDP DeformConv ModulatedDeformConv MultiScaleDeformableAttention OptimizerHooks "
    "SparseConv3D Stream dc mdc msda patch_mmcv_version spconv3d",
    "mmdet_patch": "PseudoSampler ResNetAddRelu ResNetFP16 ResNetMaxPool pseudo_sampler resnet_add_relu "
    "resnet_fp16 resnet_maxpool",
    "mmdet3d_patch": "NuScenesDataset NuScenesMetric nuscenes_dataset nuscenes_metric",
    "mmengine_patch": "OptimizerWrapper ddp optimizer_hooks optimizer_wrapper stream",
    "numpy_patch": "NumpyCompat numpy_type",
    "patch": "AtomicPatch Patch",
    "patcher": "Patch Patcher PatcherBuilder",
    "torch_patch": "BatchMatmul TensorIndex batch_matmul index",
}

_EXPORTS = {
    "driveops.compat._mx_driving.camera": {
        "mx_driving": "bev_pool deformable_aggregation grid_sampler3d_v1 npu_deformable_aggregation "
        "roi_align_rotated",
        "mx_driving.detection": "roi_align_rotated",
        "mx_driving.fused": "npu_deformable_aggregation",
        "mx_driving.point": "bev_pool",
        "mx_driving.ops.bev_pool": "BEVPool bev_pool",
        "mx_driving.ops.grid_sampler3d_v1": "GridSamplerFunction grid_sampler3d_v1",
        "mx_driving.ops.npu_deformable_aggregation": "AdsDeformableAggregation deformable_aggregation "
        "npu_deformable_aggregation",
        "mx_driving.ops.roi_align_rotated": "RoIAlignRotatedFunction roi_align_rotated",
    },
    "driveops.compat._mx_driving.pooling": {
        "mx_driving": "bev_pool_v2 bev_pool_v3 npu_voxel_pooling_train",
        "mx_driving.point": "bev_pool_v2 bev_pool_v3 npu_voxel_pooling_train",
        "mx_driving.ops.bev_pool_v2": "BEVPoolV2 bev_pool_v2",
        "mx_driving.ops.bev_pool_v3": "BEVPoolV3 bev_pool_v3",
        "mx_driving.ops.voxel_pooling_train": "AdsVoxelPoolingFunction npu_voxel_pooling_train",
    },
    "driveops.compat._mx_driving.sampling": {
        "mx_driving": "MultiScaleDeformableAttnFunction multi_scale_deformable_attn "
        "npu_multi_scale_deformable_attn_function DeformConv2dFunction deform_conv2d "
        "ModulatedDeformConv2dFunction modulated_deform_conv2d border_align geometric_kernel_attention "
        "grid_sampler2d_v2",
        "mx_driving.detection": "border_align",
        "mx_driving.fused": "MultiScaleDeformableAttnFunction multi_scale_deformable_attn "
        "npu_multi_scale_deformable_attn_function DeformConv2dFunction deform_conv2d "
        "ModulatedDeformConv2dFunction modulated_deform_conv2d",
        "mx_driving.ops.border_align": "BorderAlignFunction border_align",
        "mx_driving.ops.deform_conv2d": "DeformConv2dFunction deform_conv2d",
        "mx_driving.ops.geometric_kernel_attention": "GeometricKernelAttentionFunc "
        "geometric_kernel_attention",
        "mx_driving.ops.grid_sampler2d_v2": "GridSampler2dV2Function grid_sampler2d_v2",
        "mx_driving.ops.modulated_deform_conv2d": "ModulatedDeformConv2dFunction modulated_deform_conv2d",
        "mx_driving.ops.multi_scale_deformable_attn": "MultiScaleDeformableAttnFunction "
        "multi_scale_deformable_attn npu_multi_scale_deformable_attn_function",
    },
    "driveops.compat._mx_driving.kernels": {
        "mx_driving._C": "npu_deformable_aggregation npu_deformable_aggregation_backward "
        "npu_roi_align_rotated_grad_v2 roi_align_rotated_v2_forward_npu sigmoid_focal_loss "
        "sigmoid_focal_loss_backward",
    },
    "driveops.compat._mx_driving.pooling_kernels": {
        "mx_driving._C": "npu_bev_pool npu_bev_pool_backward npu_bev_pool_v2 npu_bev_pool_v2_backward "
        "npu_bev_pool_v3 npu_bev_pool_v3_backward",
    },
    "driveops.compat._mx_driving.overlap": {
        "mx_driving": "box_iou_quadri box_iou_rotated boxes_iou_bev boxes_overlap_bev diff_iou_rotated_2d "
        "npu_boxes_overlap_bev npu_rotated_iou npu_rotated_overlaps",
        "mx_driving.detection": "box_iou_quadri boxes_overlap_bev npu_boxes_overlap_bev npu_rotated_iou "
        "npu_rotated_overlaps",
        "mx_driving.ops.box_iou": "BoxIouQuadri BoxIouRotated box_iou_quadri box_iou_rotated",
        "mx_driving.ops.boxes_overlap_bev": "BoxesOverlapBev boxes_iou_bev boxes_overlap_bev "
        "npu_boxes_overlap_bev",
        "mx_driving.ops.diff_iou_rotated": "DiffIouRotated diff_iou_rotated_2d",
        "mx_driving.ops.rotated_iou": "npu_rotated_iou",
        "mx_driving.ops.rotated_overlaps": "npu_rotated_overlaps",
    },
    "driveops.compat._mx_driving.nms": {
        "mx_driving": "nms3d nms3d_normal nms3d_on_sight npu_nms3d npu_nms3d_normal npu_nms3d_on_sight",
        "mx_driving.detection": "nms3d nms3d_normal npu_nms3d npu_nms3d_normal",
        "mx_driving.ops.nms3d": "Nms3dFunction nms3d npu_nms3d",
        "mx_driving.ops.nms3d_normal": "AdsNms3dNormalFunction nms3d_normal npu_nms3d_normal",
        "mx_driving.ops.nms3d_on_sight": "Nms3dOnSightFunction nms3d_on_sight npu_nms3d_on_sight",
    },
    "driveops.compat._mx_driving.box_points": {
        "mx_driving": "RoIPointPool3d npu_points_in_box npu_points_in_box_all points_in_box "
        "points_in_boxes_all roiaware_pool3d roipoint_pool3d",
        "mx_driving.detection": "roiaware_pool3d",
        "mx_driving.preprocess": "RoIPointPool3d npu_points_in_box npu_points_in_box_all points_in_boxes_all "
        "roipoint_pool3d",
        "mx_driving.modules.roi_point_pool_3d": "RoIPointPool3d",
        "mx_driving.ops.npu_points_in_box": "PointsInBoxFunction npu_points_in_box points_in_box",
        "mx_driving.ops.npu_points_in_box_all": "PointsInBoxAllFunction npu_points_in_box_all "
        "points_in_boxes_all",
        "mx_driving.ops.roiaware_pool3d": "RoIAwarePool3dFunction is_tuple_of roiaware_pool3d",
        "mx_driving.ops.roipoint_pool3d": "RoipointPool3dFunction roipoint_pool3d",
    },
    "driveops.compat._mx_driving.voxels": {
        "mx_driving": "Voxelization dynamic_scatter npu_dynamic_scatter voxelization",
        "mx_driving.point": "Voxelization npu_dynamic_scatter voxelization",
        "mx_driving.modules.voxelization": "Voxelization",
        "mx_driving.ops.npu_dynamic_scatter": "DynamicScatterFunction dynamic_scatter npu_dynamic_scatter",
        "mx_driving.ops.voxelization": "voxelization",
    },
    "driveops.compat._mx_driving.voxel_keys": {
        "mx_driving": "unique_voxel",
        "mx_driving._C": "point_to_voxel unique_voxel voxel_to_point",
        "mx_driving.ops.unique_voxel": "UniqueVoxelFunction unique_voxel",
    },
    "driveops.compat._mx_driving.scatter": {
        "mx_driving": "scatter_add scatter_max scatter_mean",
        "mx_driving.common": "scatter_max scatter_mean",
        "mx_driving.ops.scatter_add": "ScatterAddFunction scatter_add",
        "mx_driving.ops.scatter_max": "ScatterMaxFunction scatter_max",
        "mx_driving.ops.scatter_mean": "ScatterMeanFunction scatter_mean",
    },
    "driveops.compat._mx_driving.neighbours": {
        "mx_driving": "cylinder_query furthest_point_sample_with_dist furthest_point_sampling knn radius "
        "three_nn",
        "mx_driving.common": "knn three_nn",
        "mx_driving.point": "furthest_point_sample_with_dist furthest_point_sampling "
        "npu_furthest_point_sampling",
        "mx_driving.ops.cylinder_query": "CylinderQuery cylinder_query",
        "mx_driving.ops.furthest_point_sampling": "AdsFurthestPointSampling furthest_point_sampling "
        "npu_furthest_point_sampling",
        "mx_driving.ops.furthest_point_sampling_with_dist": "AdsFurthestPointSamplingWithDistFunction "
        "furthest_point_sample_with_dist",
        "mx_driving.ops.knn": "Knn knn",
        "mx_driving.ops.radius": "Radius radius",
        "mx_driving.ops.three_nn": "ThreeNN three_nn",
    },
    "driveops.compat._mx_driving.grouping": {
        "mx_driving": "assign_score_withk group_points three_interpolate",
        "mx_driving.common": "assign_score_withk three_interpolate",
        "mx_driving.point": "group_points npu_group_points",
        "mx_driving.ops.assign_score_withk": "AssignScoreWithkFunction assign_score_withk",
        "mx_driving.ops.group_points": "AdsGroupPoints group_points npu_group_points",
        "mx_driving.ops.three_interpolate": "ThreeInterpolateFunction three_interpolate",
    },
    "driveops.compat._mx_driving.sparse": {
        "mx_driving": "SparseConv3d SparseConvolution SparseInverseConv3d SubMConv3d SparseConvTensor",
        "mx_driving.spconv": "SparseConv3d SparseConvolution SparseInverseConv3d SubMConv3d SparseConvTensor",
        "mx_driving.modules.sparse_conv": "SparseConv3d SparseConvolution SparseInverseConv3d SubMConv3d "
        "get_conv_output_size get_deconv_output_size get_inverse_conv_output_size",
        "mx_driving.modules.sparse_structure": "SparseConvTensor",
    },
    "driveops.compat._mx_driving.sparse_modules": {
        "mx_driving": "SparseModule SparseSequential",
        "mx_driving.spconv": "SparseModule SparseSequential",
        "mx_driving.modules.sparse_modules": "SparseModule SparseSequential RemoveGrid ToDense "
        "is_sparse_conv is_spconv_module",
    },
    "driveops.compat._mx_driving.heatmaps": {
        "mx_driving": "npu_assign_target_of_single_head npu_draw_gaussian_to_heatmap npu_gaussian",
        "mx_driving.ops.npu_assign_target_of_single_head": "AssignTargetOfSingleHead "
        "npu_assign_target_of_single_head",
        "mx_driving.ops.npu_draw_gaussian_to_heatmap": "DrawGaussianToHeatmapFunction "
        "npu_draw_gaussian_to_heatmap",
        "mx_driving.ops.npu_gaussian": "GaussianFunction npu_gaussian",
    },
    "driveops.compat._mx_driving.trajectories": {
        "mx_driving": "cal_anchors_heading cartesian_to_frenet",
        "mx_driving.ops.cal_anchors_heading": "CalAnchorsHeading cal_anchors_heading",
        "mx_driving.ops.cartesian_to_frenet": "CartesianToFrenet cartesian_to_frenet",
    },
    "driveops.compat._mx_driving.pixels": {
        "mx_driving": "pixel_group",
        "mx_driving.detection": "pixel_group",
        "mx_driving.ops.pixel_group": "PixelGroupFunction pixel_group",
    },
    "driveops.compat._mx_driving.layers": {
        "mx_driving": "npu_add_relu npu_fused_bias_leaky_relu npu_max_pool2d graph_softmax hypot "
        "npu_batch_matmul npu_index_select npu_unique",
        "mx_driving.common": "hypot",
        "mx_driving.fused": "npu_add_relu npu_fused_bias_leaky_relu npu_max_pool2d",
        "mx_driving.ops.fused_bias_leaky_relu": "FusedBiasLeakyReLU npu_fused_bias_leaky_relu",
        "mx_driving.ops.graph_softmax": "GraphSoftmax graph_softmax",
        "mx_driving.ops.hypot": "Hypot hypot",
        "mx_driving.ops.npu_add_relu": "AddReluFunction npu_add_relu",
        "mx_driving.ops.npu_batch_matmul": "npu_batch_matmul",
        "mx_driving.ops.npu_index_select": "IndexSelectFunction npu_index_select",
        "mx_driving.ops.npu_max_pool2d": "MaxPool2d npu_max_pool2d",
        "mx_driving.ops.npu_unique": "UniqueFunction npu_unique",
    },
    "driveops.compat._mx_driving.quantization": {
        "mx_driving": "npu_fake_tensor_quant npu_fake_tensor_quant_inplace npu_fake_tensor_quant_with_axis",
        "mx_driving.ops.npu_fake_tensor_quant": "npu_fake_tensor_quant npu_fake_tensor_quant_inplace "
        "npu_fake_tensor_quant_with_axis",
    },
    "driveops.compat._common.focal_loss": {
        "mx_driving": "sigmoid_focal_loss",
        "mx_driving.ops.sigmoid_focal_loss": "SigmoidFocalLossFunction sigmoid_focal_loss",
    },
    "driveops.compat._mx_driving.dataset": {
        "mx_driving.dataset": "CapacityBucketingDynamicDataset DynamicDataset DynamicDistributedSampler "
        "ReplicasDistributedSampler UniformBucketingDynamicDataset PointCloudDynamicDataset",
        "mx_driving.dataset.point_dataset": "PointCloudDynamicDataset",
        "mx_driving.dataset.utils": "CapacityBucketingDynamicDataset DynamicDataset "
        "DynamicDistributedSampler ReplicasDistributedSampler UniformBucketingDynamicDataset",
    },
    "driveops.compat._mx_driving.patcher": {
        "mx_driving": "default_patcher_builder patch_mmcv_version",
        "mx_driving.patcher": "MSDA default_patcher default_patcher_builder ensure_mmcv_version "
        + " ".join(_PATCHER.values()),
        **{f"mx_driving.patcher.{module}": names for module, names in _PATCHER.items()},
    },
}

ECOSYSTEM = Ecosystem(
    name="mx_driving",
    summary="the operators, sparse layers, patcher and samplers of Ascend's DrivingSDK",
    applies="the program imports `mx_driving`, and no real one is installed",
    requires=["torch_npu"],
    packages=[Package("mx_driving", _EXPORTS, "driveops.compat._torch_npu.condition:is_wanted")],
    patches=[
        Patch(
            "mx_driving",
            "driveops.compat._torch_npu.patches:import_torch_npu",
            "Imports `torch_npu` as the original does, unless the program can do without the device.",
            needs=(Need("mx_driving"),),
        )
    ],
    notes=[
        "The operators take keywords, and have none of the originals' size limits. Their classes, such as "
        "`DeformConv2dFunction`, offer `apply` only, and are not subclasses of `torch.autograd.Function`.",
        "The camera operators take empty inputs, and raise `ValueError` for bad arguments. They have the "
        "native operators' gradients, and work under `torch.compile(fullgraph=True)`. A size may be a 0-dim "
        "tensor, and a fractional one is truncated. To compile such a call, set `capture_scalar_outputs` in "
        "Dynamo's `config`.",
        "The geometry of boxes is float64, so a point or an IoU within float32's rounding of a border may "
        "fall on its other side. The native direction of an angle is towards +y.",
        "The operators on point clouds take empty inputs and any floating-point type. Their indices and "
        "coordinates are int32. Ties go to the lowest index.",
        "The functions of `mx_driving._C` are for code with an `autograd.Function` of its own. They take "
        "positional arguments, and record no history. The public operators are cheaper, because they skip "
        "the copies into these layouts and buffers.",
        "These internals of the sparse layers are not provided: `IndiceData`, `scatter_nd`, and the module "
        "`ops.sparse_functional` (`SparseConvFunction`, `SubMConvFunction`, `SparseInverseConvFunction`, "
        "`generate_map`, `indice_conv`, `indice_subm_conv`, `indice_inverse_conv`).",
    ],
)
