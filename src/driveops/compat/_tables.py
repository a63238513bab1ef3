"""Which name appears at which import path. Only strings, so that `install()` imports no implementation."""

from driveops.compat._importer import Exports

EXPORTS: Exports = {
    "driveops.compat._mx_camera": {
        "mx_driving": (
            "bev_pool",
            "deformable_aggregation",
            "grid_sampler3d_v1",
            "npu_deformable_aggregation",
            "roi_align_rotated",
        ),
        "mx_driving.detection": ("roi_align_rotated",),
        "mx_driving.fused": ("npu_deformable_aggregation",),
        "mx_driving.point": ("bev_pool",),
        "mx_driving.ops.bev_pool": ("BEVPool", "bev_pool"),
        "mx_driving.ops.grid_sampler3d_v1": ("GridSamplerFunction", "grid_sampler3d_v1"),
        "mx_driving.ops.npu_deformable_aggregation": (
            "AdsDeformableAggregation",
            "deformable_aggregation",
            "npu_deformable_aggregation",
        ),
        "mx_driving.ops.roi_align_rotated": ("RoIAlignRotatedFunction", "roi_align_rotated"),
    },
    "driveops.compat._mx_camera_kernels": {
        "mx_driving._C": (
            "npu_bev_pool",
            "npu_bev_pool_backward",
            "npu_deformable_aggregation",
            "npu_deformable_aggregation_backward",
            "npu_roi_align_rotated_grad_v2",
            "roi_align_rotated_v2_forward_npu",
        ),
    },
    "driveops.compat._npu_boxes": {"torch_npu": ("npu_anchor_response_flags",)},
    "driveops.compat._npu_device": {"torch_npu.npu": ("device_count", "is_available")},
}

AFTER_IMPORT = {"torch_npu": "driveops.compat._npu_device:attach_to_torch"}
