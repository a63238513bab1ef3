from driveops.compat._record import Ecosystem, Need, Package, Patch

_EXPORTS = {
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

ECOSYSTEM = Ecosystem(
    name="torch_npu",
    summary='the "npu" device of scripts for Ascend, as a name for the local GPU or the CPU',
    applies="the program imports `torch_npu`, and no real one is installed",
    packages=[Package("torch_npu", _EXPORTS, "driveops.compat._torch_npu.condition:is_wanted")],
    patches=[
        Patch(trigger, f"driveops.compat._torch_npu.patches:{function}", description, (Need("torch_npu"),))
        for trigger, function, description in (
            ("torch_npu", "enable", 'Throughout torch, "npu" means CUDA if there is a GPU, or else the CPU.'),
            (
                "torch_npu.contrib.transfer_to_npu",
                "transfer_cuda",
                'Without a GPU, `.cuda()`, "cuda" and "nccl" mean the CPU and gloo.',
            ),
        )
    ],
)
