"""One module per operator. Its `build(variant, rig)` gives None for a variant that does not apply."""

from driveops.cli.bench.workloads import (
    anchor_response_flags,
    bev_pool,
    deformable_aggregation,
    grid_sample_3d,
    roi_align_rotated,
)

BUILDERS = {
    module.__name__.rpartition(".")[2]: module.build
    for module in (deformable_aggregation, roi_align_rotated, bev_pool, grid_sample_3d, anchor_response_flags)
}
