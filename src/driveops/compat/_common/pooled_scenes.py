"""The backward pass of RoI-aware pooling in mmcv and OpenPCDet.

Their wrappers hand it only two tables of indices, which the native operator never builds. So the inputs wait
here, for as long as the caller keeps the table of each cell's points, `[R, X, Y, Z, slots]`.
"""

from torch import Tensor
from torch.utils.weak import WeakTensorKeyDictionary

from driveops import grad
from driveops.compat._common.arguments import Number, reduction_name, require_shape

_SCENES = WeakTensorKeyDictionary()


def keep_scene(table: Tensor, features: Tensor, points: Tensor, boxes: Tensor) -> None:
    """Keeps copies, since a caller may overwrite the inputs before the backward pass.

    They are on the CPU if the table's device may lack float64.
    """
    _SCENES[table] = [tensor.detach()[None].clone() for tensor in (features, points, boxes)]


def scene_gradient(
    operator: str, table: Tensor, grad_out: Tensor, pool_method: Number, *, open_sides: bool
) -> Tensor:
    """`[N, C]`. The z of the kept boxes is their bottom face."""
    if table not in _SCENES:
        raise ValueError(
            f"{operator}: pts_idx_of_voxels must be the tensor that the forward pass got, not a copy"
        )
    scene = features, _, boxes = _SCENES[table]
    *cells, slots = table.shape[1:]
    require_shape(operator, "grad_out", grad_out, boxes.shape[1], *cells, features.shape[2])
    mode = reduction_name(operator, "pool_method", pool_method)
    upstream = grad_out[None] if boxes.device == table.device else grad_out[None].cpu()
    gradient: Tensor = grad.roi_aware_pool_3d_backward(
        upstream, *scene, mode=mode, max_points=slots - 1, from_bottom=True, open_sides=open_sides
    )
    return gradient[0]
