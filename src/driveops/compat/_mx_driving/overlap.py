"""mx_driving's overlaps of boxes, with its layouts, units and directions.

As in the original, only `diff_iou_rotated_2d` has a gradient. All native overlaps have one.
"""

import torch
from torch import Tensor

import driveops
from driveops.compat._common.overlap import FORMATS, boxes_overlap_bev, going_round, overlap

_MODES = {"overlap": "intersection", "iou": "iou", "iof": "iof"}


@torch.no_grad()
def box_iou_rotated(
    boxes_a: Tensor, boxes_b: Tensor, mode: str = "iou", aligned: bool = False, clockwise: bool = True
) -> Tensor:
    """`driveops.box_iou_rotated`. Without `clockwise` angles are negated. An unknown mode means IoU.

    Boxes are x, y, w, h and an angle. It is right where edges coincide. No box is too small, where the
    original gives 0 below an area of 1e-14. `aligned` needs equal counts.
    """
    if not clockwise:
        boxes_a, boxes_b = (
            torch.cat([boxes[..., :-1], -boxes[..., -1:]], dim=-1) for boxes in (boxes_a, boxes_b)
        )
    return driveops.box_iou_rotated(
        boxes_a, boxes_b, mode="iof" if mode == "iof" else "iou", paired=bool(aligned)
    )


@torch.no_grad()
def box_iou_quadri(boxes_a: Tensor, boxes_b: Tensor, mode: str = "iou", aligned: bool = False) -> Tensor:
    """`driveops.box_iou_quadrilateral`, with the corners in any order. An unknown mode means IoU.

    Unlike the original, it is right for quadrilaterals that are no rectangles.
    """
    rings = (going_round("box_iou_quadri", boxes) for boxes in (boxes_a, boxes_b))
    return driveops.box_iou_quadrilateral(
        *rings, mode="iof" if mode == "iof" else "iou", paired=bool(aligned)
    )


npu_boxes_overlap_bev = boxes_overlap_bev


@torch.no_grad()
def boxes_iou_bev(boxes_a: Tensor, boxes_b: Tensor) -> Tensor:
    """The IoU `[M, N]` of 3-D boxes seen from above.

    They have seven columns. There is no margin, and no minimum union of 1e-8.
    """
    return overlap("boxes_iou_bev", boxes_a, boxes_b, "xyzwhdr", "iou")


def _batched(operator: str, first: Tensor, second: Tensor, trans: bool, mode: str, aligned: bool) -> Tensor:
    if first.ndim != 3 or second.ndim != 3 or first.shape[0] != second.shape[0]:
        raise ValueError(
            f"{operator}: the boxes must be [B, N, 5] and [B, K, 5], "
            f"got {list(first.shape)} and {list(second.shape)}"
        )
    layout = "xyxyr" if trans else "xywhr"
    samples = [
        overlap(operator, *pair, layout, mode, aligned, degrees=True)
        for pair in zip(first, second, strict=True)
    ]
    return (
        torch.stack(samples)
        if samples
        else first.new_empty(0, first.shape[1], *second.shape[1 : 2 - aligned])
    )


@torch.no_grad()
def npu_rotated_iou(
    boxes: Tensor,
    query_boxes: Tensor,
    trans: bool = False,
    mode: int = 0,
    is_cross: bool = True,
    v_threshold: float = 0.0,
    e_threshold: float = 0.0,
) -> Tensor:
    """`[B, N, K]`, or `[B, N]` without `is_cross`, for angles in degrees. The thresholds are not used.

    With `trans`, boxes are given by corners. The defaults and the shapes are those that the original
    documents.
    """
    return _batched("npu_rotated_iou", boxes, query_boxes, trans, "iof" if mode else "iou", not is_cross)


@torch.no_grad()
def npu_rotated_overlaps(self: Tensor, query_boxes: Tensor, trans: bool = False) -> Tensor:
    """Areas `[B, N, K]`, for angles in degrees.

    With `trans`, boxes are given by corners. The original does not document its result.
    """
    return _batched("npu_rotated_overlaps", self, query_boxes, trans, "intersection", aligned=False)


class DiffIouRotated(torch.nn.Module):
    """`diff_iou_rotated_2d(box1, box2)`, for pairs `[B, N, 5]`. Two empty boxes give 0, and not NaN."""

    def forward(self, box1: Tensor, box2: Tensor) -> Tensor:
        if box1.ndim != 3 or box1.shape != box2.shape:
            raise ValueError(
                f"diff_iou_rotated_2d: the boxes must be [B, N, 5] twice, "
                f"got {list(box1.shape)} and {list(box2.shape)}"
            )
        return driveops.box_iou_rotated(box1.flatten(0, 1), box2.flatten(0, 1), paired=True).view(
            box1.shape[:2]
        )


diff_iou_rotated_2d = DiffIouRotated()


class BoxIouRotated:
    apply = staticmethod(box_iou_rotated)


class BoxIouQuadri:
    apply = staticmethod(box_iou_quadri)


class BoxesOverlapBev:
    """`apply` takes all the original's formats, units and modes. `margin` is not used."""

    @staticmethod
    @torch.no_grad()
    def apply(
        boxes_a: Tensor,
        boxes_b: Tensor,
        inp_format: str = "xyxyr",
        r_unit: str = "radian",
        clockwise: bool = True,
        mode: str = "overlap",
        aligned: bool = False,
        margin: float = 1e-5,
    ) -> Tensor:
        """An unknown string means the first choice. Exact geometry needs no margin."""
        layout = inp_format if inp_format in FORMATS else "xyxyr"
        measure = _MODES.get(mode, "intersection")
        return overlap(
            "BoxesOverlapBev", boxes_a, boxes_b, layout, measure, aligned, r_unit == "degree", clockwise
        )
