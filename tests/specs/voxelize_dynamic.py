from specs._points import voxel_spec

SPEC = voxel_spec("voxelize_dynamic", {"padded": True}, options=({}, {"max_voxels": 11}))
