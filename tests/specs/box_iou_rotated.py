from dataclasses import replace

from specs._boxes import ROTATED, cuboids, iou_spec


def boxes(count, spread=3):
    return cuboids(count, spread=spread)[:, ROTATED]


SPEC = iou_spec("box_iou_rotated", boxes)
ALIGNED_SPEC = replace(
    SPEC,
    label="paired",
    build=lambda rows: {"boxes1": boxes(rows, 1), "boxes2": boxes(rows, 2), "paired": True},
    sizes={"rows": 19},
    large={"rows": 5000},
)
