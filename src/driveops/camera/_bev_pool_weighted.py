from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from driveops._gradients import (
    Gradients,
    checked_mask,
    export_to_grad,
    fake_gradient,
    only_needed,
    refuse_double_backward,
    save_inputs,
)
from driveops._operator import define_operator


def bev_pool_weighted(
    feats: Tensor,
    depth: Tensor,
    feat_index: Tensor,
    depth_index: Tensor,
    cell_index: Tensor,
    grid_size: Sequence[int],
) -> Tensor:
    """Sums depth-weighted rows of features into a bird's-eye-view grid, as BEVDet's `bev_pool_v2` does.

    Point r adds `depth[depth_index[r]] * feats[feat_index[r]]` to the cell `cell_index[r]`, without that
    product being stored. Points need no sorting and no intervals, and any index may repeat. A point whose
    cell is negative, such as -1, is dropped. Sums use float32 or more.

    On CUDA the sum and both gradients use atomics, unless `torch.use_deterministic_algorithms(True)` is set.

    Args:
        feats: `[M, C]`, floating point.
        depth: `[P]`, floating point.
        feat_index: `[R]`, int32 or int64, like the next two.
        depth_index: `[R]`.
        cell_index: `[R]`: `((b * D + d) * H + h) * W + w`.
        grid_size: `(B, D, H, W)`.

    Returns:
        `[B, C, D, H, W]`, contiguous, with the dtype of `feats`. Differentiable once, in `feats` and `depth`.

    Raises:
        ValueError: if any other point has an index outside `feats`, `depth` or the grid. On CUDA, its cell is
            NaN instead, or the batch's first cell for one past the grid. It adds nothing to the gradients.

    Example:
        >>> feats, depth = torch.tensor([[1.0], [10.0]]), torch.tensor([0.5, 0.25, 2.0])
        >>> points = torch.tensor([[0, 1, 1, 0], [0, 1, 2, 2], [2, 2, 0, -1]])
        >>> bev_pool_weighted(feats, depth, *points, (1, 1, 1, 3)).flatten().tolist()
        [20.0, 0.0, 3.0]
    """
    indices = feat_index, depth_index, cell_index
    pooled: Tensor = _op(
        feats, depth, *indices, grid_size, torch.are_deterministic_algorithms_enabled(), True
    )
    return pooled


@export_to_grad
def bev_pool_weighted_backward(
    grad_output: Tensor,
    feats: Tensor,
    depth: Tensor,
    feat_index: Tensor,
    depth_index: Tensor,
    cell_index: Tensor,
    *,
    output_mask: Sequence[bool] = (True, True),
) -> Gradients:
    """The gradients of `bev_pool_weighted`, from `grad_output` `[B, C, D, H, W]`.

    Returns:
        The gradients of `feats`, `[M, C]`, and of `depth`, `[P]`.
    """
    needs = checked_mask("bev_pool_weighted_backward", output_mask, 2)
    inputs = feats, depth, feat_index, depth_index, cell_index
    gradients = _backward_op(grad_output, *inputs, *needs, torch.are_deterministic_algorithms_enabled())
    return only_needed(gradients, needs)


def _fake(feats: Tensor, *others: Any) -> Tensor:
    batch_size, *sides = others[4]
    return feats.new_empty(batch_size, feats.shape[1], *sides)


def _backward(ctx: Any, grad_output: Tensor) -> Gradients:
    needs = ctx.needs_input_grad[:2]
    gradients = _backward_op(
        grad_output, *ctx.saved_tensors, *needs, torch.are_deterministic_algorithms_enabled()
    )
    return *only_needed(gradients, needs), *(None,) * (len(ctx.needs_input_grad) - 2)


def _fake_backward(grad_output: Tensor, feats: Tensor, depth: Tensor, *others: Any) -> tuple[Tensor, ...]:
    return tuple(map(fake_gradient, (feats, depth), others[3:5]))


_INPUTS = "Tensor feats, Tensor depth, Tensor feat_index, Tensor depth_index, Tensor cell_index"
# A program that was stored without `checks_cells` drops the cells past the grid.
_op = define_operator(
    f"bev_pool_weighted({_INPUTS}, SymInt[] grid_size, bool deterministic, bool checks_cells=False)"
    " -> Tensor",
    _fake,
    save_inputs(5),
    _backward,
)
_backward_op = define_operator(
    f"_bev_pool_weighted_backward(Tensor grad_output, {_INPUTS}, bool needs_feats, bool needs_depth, "
    "bool deterministic) -> (Tensor, Tensor)",
    _fake_backward,
    backward=refuse_double_backward,
)
