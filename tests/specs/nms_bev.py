from specs._boxes import nms_spec

SPEC = nms_spec("nms_bev", slice(None))
