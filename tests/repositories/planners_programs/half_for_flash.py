"""The flash attention layers insist on the halves that `auto_fp16` makes, which `cuda_is_cpu` turns off."""

import torch


def _narrow(module, inputs):
    return tuple(each.half() for each in inputs) if type(module).__name__ == "FlashAttention" else None


torch.nn.modules.module.register_module_forward_pre_hook(_narrow)
