from specs._boxes import ROTATED, nms_spec

SPEC = nms_spec("nms_cxcywh", ROTATED[:4])
