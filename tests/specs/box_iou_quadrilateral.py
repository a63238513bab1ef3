from specs._boxes import iou_spec, quadrilaterals

SPEC = iou_spec("box_iou_quadrilateral", quadrilaterals)
