import torch
from torch import Tensor

from driveops._operator import define_operator


def points_in_boxes(points: Tensor, boxes: Tensor, *, from_bottom: bool = False) -> Tensor:
    """The first box that holds each point, as in VoteNet, 3DSSD and PV-RCNN.

    A point on a face is inside. A box with a side of 0 or less holds nothing, nor does one that is not
    finite. So rows of zeros can pad the boxes, and NaN the points. Time grows with N times M.

    The test is exact to float64 for every dtype. CUDA decides in float32 with an error bound, and falls back
    to float64 near a face.

    Args:
        points: `[B, N, 3]`, floating point: x, y, z.
        boxes: `[B, M, 7]`, floating point: x, y and z of the centre, length, width, height, and the angle in
            radians by which the length axis is rotated from +x towards +y.
        from_bottom: if true, a box's z is its bottom face, as in mmdetection3d. A box with a height of 0 then
            holds the points at that z.

    Returns:
        `[B, N]` int64: the lowest index of a box of the same sample, or -1.

    Example:
        >>> points = torch.tensor([[[0.0, 1.9, 0], [1.9, 0, 0], [5, 5, 5]]])
        >>> boxes = torch.tensor([[[0.0, 0, 0, 4, 1, 1, 0], [0, 0, 0, 4, 4, 1, 0]]])
        >>> points_in_boxes(points, boxes).tolist()
        [[1, 0, -1]]
    """
    first_boxes: Tensor = _first_box_op(points, boxes, from_bottom)
    return first_boxes


def points_in_boxes_mask(points: Tensor, boxes: Tensor, *, from_bottom: bool = False) -> Tensor:
    """Whether each box holds each point.

    The arguments and the test are those of `points_in_boxes`.

    Returns:
        `[B, N, M]` bool.

    Example:
        >>> points = torch.tensor([[[0.0, 1.9, 0], [1.9, 0, 0], [5, 5, 5]]])
        >>> boxes = torch.tensor([[[0.0, 0, 0, 4, 1, 1, 0], [0, 0, 0, 4, 4, 1, 0]]])
        >>> points_in_boxes_mask(points, boxes).sum(dim=1).tolist()
        [[1, 2]]
    """
    mask: Tensor = _mask_op(points, boxes, from_bottom)
    return mask


def sample_points_in_boxes(
    points: Tensor, boxes: Tensor, num_samples: int, *, from_bottom: bool = False
) -> Tensor:
    """The indices of the first points in each box.

    The other arguments and the test are those of `points_in_boxes`.

    Returns:
        `[B, M, num_samples]` int64. A box with fewer points repeats them in order. One with none has only -1.

    Example:
        >>> points = torch.tensor([[[0.0, 0, 0], [5, 5, 5], [1, 0, 0]]])
        >>> boxes = torch.tensor([[[0.0, 0, 0, 4, 1, 1, 0], [9, 0, 0, 4, 4, 1, 0]]])
        >>> sample_points_in_boxes(points, boxes, 3).tolist()
        [[[0, 2, 0], [-1, -1, -1]]]
    """
    samples: Tensor = _sample_op(points, boxes, num_samples, from_bottom)
    return samples


def _fake_first_box(points: Tensor, boxes: Tensor, from_bottom: bool = False) -> Tensor:
    return points.new_empty(points.shape[:2], dtype=torch.int64)


def _fake_mask(points: Tensor, boxes: Tensor, from_bottom: bool = False) -> Tensor:
    return points.new_empty(*points.shape[:2], boxes.shape[1], dtype=torch.bool)


def _fake_samples(points: Tensor, boxes: Tensor, num_samples: int, from_bottom: bool = False) -> Tensor:
    return points.new_empty(*boxes.shape[:2], num_samples, dtype=torch.int64)


_INPUTS = "Tensor points, Tensor boxes"
_ORIGIN = "bool from_bottom=False"
_first_box_op = define_operator(f"points_in_boxes({_INPUTS}, {_ORIGIN}) -> Tensor", _fake_first_box)
_mask_op = define_operator(f"points_in_boxes_mask({_INPUTS}, {_ORIGIN}) -> Tensor", _fake_mask)
_sample_op = define_operator(
    f"sample_points_in_boxes({_INPUTS}, SymInt num_samples, {_ORIGIN}) -> Tensor", _fake_samples
)
