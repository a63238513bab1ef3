"""As much of `torch_npu` as lets a script for Ascend run on the best local device."""
