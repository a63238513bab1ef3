"""Backward passes as plain functions, like `torch.nn.grad`. They do not run the forward pass again.

Use them in an `autograd.Function` of your own, or to stand in for the backward kernel of another extension.
Ordinary models do not need them, since the operators support autograd.

`<operator>_backward` exists for each operator that has a backward kernel:

- It takes `grad_output`, the gradient of the operator's result, with that result's shape and dtype. The
  operator's arguments follow, in their order and under their names.
- An input that matters only for its shape is replaced by a size, such as `input_size`. An argument that
  `grad_output` implies, such as `output_size`, is left out.
- With several differentiable inputs, it returns a tuple of their gradients in the same order. `output_mask`
  has one flag for each. A gradient whose flag is false is not computed, and is None.
- The gradient of a maximum needs the argmax of the forward pass. `<operator>_with_argmax` returns it.
- Determinism, limits and errors are those of the operator.

`lift_splat` uses `frustum_pool_backward`. `knn`, `voxelize` and `roi_point_pool_3d` have no backward kernel
of their own.

Example:
    >>> import torch
    >>> from driveops import grad
    >>> coords = torch.tensor([[0, 1, 0, 0], [0, 0, 0, 0], [0, 9, 0, 0]])
    >>> grad.bev_pool_backward(torch.tensor([10.0, 20]).view(1, 1, 1, 1, 2), coords).tolist()
    [[20.0], [10.0], [0.0]]
"""

from typing import TYPE_CHECKING as _TYPE_CHECKING
from typing import Any as _Any

# Each function is defined beside its operator, and `export_to_grad` adds it here.
__all__: list[str] = []

if _TYPE_CHECKING:

    def __getattr__(name: str) -> _Any: ...
