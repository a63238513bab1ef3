"""Which name appears at which import path, and what an import sets off."""

from driveops.compat._importer import Exports

EXPORTS: Exports = {
    "driveops.compat._torch_npu.boxes": {
        "torch_npu": "npu_anchor_response_flags",
    },
    "driveops.compat._torch_npu.device": {
        "torch_npu.npu": "Event Stream config conv current_device current_stream default_stream device "
        "device_count empty_cache get_device_name is_available is_bf16_supported manual_seed "
        "manual_seed_all matmul max_memory_allocated max_memory_reserved memory_allocated memory_reserved "
        "reset_peak_memory_stats set_compile_mode set_device set_option stream synchronize",
        "torch_npu.npu.amp": "GradScaler autocast custom_bwd custom_fwd",
        "torch_npu.contrib.transfer_to_npu": "",
    },
}

AFTER_IMPORT = {
    "mx_driving": "driveops.compat._torch_npu.patches:import_torch_npu",
    "torch_npu": "driveops.compat._torch_npu.patches:enable",
    "torch_npu.contrib.transfer_to_npu": "driveops.compat._torch_npu.patches:transfer_cuda",
}
