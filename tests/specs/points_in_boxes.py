from specs._boxes import scene_spec

SPEC = scene_spec("points_in_boxes")
