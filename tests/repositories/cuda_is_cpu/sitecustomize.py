"""With this folder on PYTHONPATH, a program that asks for the GPU stays on the CPU.

Nothing that a user with a GPU would need too belongs here.
"""

import importlib.metadata

import torch

torch.Tensor.cuda = torch.nn.Module.cuda = lambda self, *_arguments, **_options: self
torch.cuda.FloatTensor, torch.cuda.IntTensor = torch.FloatTensor, torch.IntTensor

if any(each.version.startswith("1.") for each in importlib.metadata.distributions(name="mmcv")):
    import cuda_by_name  # noqa: F401
