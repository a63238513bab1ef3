from specs._boxes import scene_spec

SPEC = scene_spec("sample_points_in_boxes", num_samples=6)
