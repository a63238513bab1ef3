from torch import Tensor

from driveops._operator import define_operator


def anchor_residuals(anchors: Tensor, boxes: Tensor, matches: Tensor, *, from_bottom: bool = False) -> Tensor:
    """SECOND's regression targets: what takes each anchor to the box that `assign_anchors` gave it.

    | Columns | Residual |
    |---|---|
    | x, y | `(box - anchor) / sqrt(anchor length^2 + anchor width^2)` |
    | z | `(box - anchor) / anchor height`, between the centres |
    | length, width, height | `log(box / anchor)` |
    | The angle, and any others, such as a velocity | `box - anchor` |

    Args:
        anchors: `[A, D]`, floating point: x, y, z, length, width, height, angle. D is at least 7.
        boxes: `[B, M, D]`, floating point.
        matches: `[B, A]`, int32 or int64: each anchor's box, or a negative number for none. An index of M or
            more is an error on the CPU, and gives NaN on CUDA.
        from_bottom: if true, z is the bottom face of anchors and boxes, as in mmdetection3d.

    Returns:
        `[B, A, D]`, with the dtype of `anchors`, and zeros for an anchor without a box. It has no gradient.

    Example:
        >>> import torch
        >>> anchors = torch.tensor([[0.0, 0, 0, 4, 3, 2, 0], [9, 0, 0, 4, 3, 2, 0]])
        >>> boxes = torch.tensor([[[2.5, 0, 1, 4, 3, 2, 0.25]]])
        >>> anchor_residuals(anchors, boxes, torch.tensor([[0, -1]])).tolist()
        [[[0.5, 0.0, 0.5, 0.0, 0.0, 0.0, 0.25], [0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0]]]
    """
    residuals: Tensor = _op(anchors, boxes, matches, from_bottom)
    return residuals


def _fake(anchors: Tensor, boxes: Tensor, matches: Tensor, from_bottom: bool) -> Tensor:
    return anchors.new_empty(boxes.shape[0], *anchors.shape)


_op = define_operator(
    "anchor_residuals(Tensor anchors, Tensor boxes, Tensor matches, bool from_bottom) -> Tensor", _fake
)
