"""The paths of `torch_npu`, and of mx_driving's patcher and samplers. Only strings, as in `_tables`."""

from driveops.compat._importer import Exports

_BALANCING = (
    "CapacityBucketingDynamicDataset",
    "DynamicDataset",
    "DynamicDistributedSampler",
    "ReplicasDistributedSampler",
    "UniformBucketingDynamicDataset",
)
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
_DEVICE = (
    "Event Stream config conv current_device current_stream default_stream device device_count empty_cache "
    "get_device_name is_available is_bf16_supported manual_seed manual_seed_all matmul max_memory_allocated "
    "max_memory_reserved memory_allocated memory_reserved reset_peak_memory_stats set_compile_mode "
    "set_device set_option stream synchronize"
)

EXPORTS: Exports = {
    "driveops.compat._torch_npu.boxes": {"torch_npu": ("npu_anchor_response_flags",)},
    "driveops.compat._torch_npu.device": {
        "torch_npu.npu": _DEVICE.split(),
        "torch_npu.npu.amp": ("GradScaler", "autocast", "custom_bwd", "custom_fwd"),
        "torch_npu.contrib.transfer_to_npu": (),
    },
    "driveops.compat._mx_driving.dataset": {
        "mx_driving.dataset": (*_BALANCING, "PointCloudDynamicDataset"),
        "mx_driving.dataset.point_dataset": ("PointCloudDynamicDataset",),
        "mx_driving.dataset.utils": _BALANCING,
    },
    "driveops.compat._mx_driving.patcher": {
        "mx_driving": ("default_patcher_builder", "patch_mmcv_version"),
        "mx_driving.patcher": (
            "MSDA",
            "default_patcher",
            "default_patcher_builder",
            "ensure_mmcv_version",
            *" ".join(_PATCHER.values()).split(),
        ),
        **{f"mx_driving.patcher.{module}": names.split() for module, names in _PATCHER.items()},
    },
}

AFTER_IMPORT = {
    "mx_driving": "driveops.compat._torch_npu.patches:import_torch_npu",
    "torch_npu": "driveops.compat._torch_npu.patches:enable",
    "torch_npu.contrib.transfer_to_npu": "driveops.compat._torch_npu.patches:transfer_cuda",
}
