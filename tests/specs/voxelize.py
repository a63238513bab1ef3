from specs._points import voxel_spec

SPEC = voxel_spec(
    "voxelize",
    {"max_points": 2, "padded": True},
    options=({}, {"max_points": 9, "max_voxels": 11}),
    variables=("points",),
    linear=True,
)
