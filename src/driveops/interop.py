"""Utilities for adapters, which put driveops' operators behind another library's interface.

- `cuda_architectures` and `cuda_problem` tell whether this build can replace a CUDA extension.
- `TensorCache` and `cached_int` avoid repeated work and synchronization where an interface passes only
  tensors.
- `needs_float64` and `to_float64_device` keep exact geometry working on devices without that dtype.
- `require_in_graph` checks a tensor's values in a compiled or exported graph.
- `torch_private` is for the hooks that torch has no public name for.

Backward passes are in `driveops.grad`, and the parts of sparse layers in `driveops.sparse`.
`driveops.compat` is built from these and the operators alone.
"""

from driveops._native import cuda_architectures, cuda_problem
from driveops._other_devices import needs_float64, to_float64_device
from driveops._tensor_cache import TensorCache, cached_int
from driveops._torch_internals import torch_private
from driveops.sparse._graph_checks import require_in_graph

__all__ = [
    "TensorCache",
    "cached_int",
    "cuda_architectures",
    "cuda_problem",
    "needs_float64",
    "require_in_graph",
    "to_float64_device",
    "torch_private",
]
