from specs._boxes import cuboids, iou_spec

SPEC = iou_spec("box_iou_3d", cuboids)
