from specs._points import voxel_spec

SPEC = voxel_spec("voxel_coords", {})
