// Every threshold and choice of variant of the CUDA kernels. Any of a setting's values gives right results.
// A build with DRIVEOPS_TUNING can change them at run time, which is how `make gpu-tune` tries the alternatives.
#pragma once

#include <cstdint>
#include <iterator>
#include <string_view>

namespace driveops::gpu {

struct Tunable {
  std::string_view name;
  int64_t value;
  std::string_view alternatives;
  // Of `driveops bench`, each as operator[/variant][+mode]. The modes are in tools/gpu_tune/jobs.py.
  std::string_view workloads;
};

// The values come from counting bytes and instructions. No GPU has chosen them.
// clang-format off
inline constexpr Tunable kTunables[] = {
    // The scatter-add takes atomics for a target of at most this many elements...
    {"scatter_small_target", 1 << 22, "0 1073741824", "voxel_reduce lift_splat group_points"},
    // ...and from this many terms a row: where it can add in the target's own memory, and where it cannot.
    {"scatter_atomic_terms_in_place", 1, "0 8 1024", "deformable_aggregation roi_align_rotated/channels-last"},
    {"scatter_atomic_terms_by_copy", 8, "0 2 1024", "bev_pool bev_pool_weighted roi_align_rotated grid_sample_3d"},
    {"scatter_blocks_per_sm", 8, "2 32", "bev_pool deformable_aggregation lift_splat"},
    {"scatter_min_block_terms", 128, "32 512", "voxel_reduce group_points"},
    {"scatter_tile_channels", 128, "32 64", "bev_pool+deterministic deformable_aggregation+deterministic"},
    // Terms that are listed at a time, where a scatter-add is done in chunks: to fill the GPU, and to stay in L2.
    {"scatter_chunk_terms_per_sm", 1 << 15, "8192 262144", "deformable_attention deform_conv2d"},
    // Shared memory for transposing a tile of rows. 21 KB leaves room for eight blocks and some cache.
    {"row_tile_bytes", 21 << 10, "10240 28672", "roi_align_rotated bev_pool+deterministic"},
    // Below this side, most threads of a transposing tile would idle.
    {"transpose_min_side", 8, "2 64", "roi_align_rotated"},

    {"aggregation_team_packs", 64, "16 32", "deformable_aggregation"},
    // The backward pass gathers from a channels-last copy unless the grid is this many times the gathered rows.
    {"bev_pool_grid_ratio_to_copy", 8, "0 1024", "bev_pool"},
    {"bev_pool_gather_block_packs", 4096, "1024 16384", "bev_pool"},
    {"bev_pool_weighted_lane_packs", 4, "1 2 8", "bev_pool_weighted"},
    // With fewer channels, listing a point's corners costs more than adding to them one by one.
    {"grid_sample_min_channels_to_list", 8, "1 1024", "grid_sample_3d"},
    {"grid_sample_min_channels_to_regroup", 8, "1 1024", "grid_sample_3d"},
    {"grid_sample_tile_channels", 128, "32 64", "grid_sample_3d/channels-last"},
    // 8 packs of float32 are a cache line. More lanes repeat the geometry.
    {"grid_sample_point_lanes", 8, "4 32", "grid_sample_3d/channels-last"},
    // So few that the pixels under a row of bins stay in L1.
    {"roi_align_tile_channels", 64, "16 32", "roi_align_rotated roi_align"},
    {"roi_align_table_bytes", 16 << 10, "4096", "roi_align_rotated roi_align"},
    // The map is copied to channels last once there is a sample for every so many pixels.
    {"roi_align_pixels_per_sample_to_copy", 16, "0 1024", "roi_align_rotated roi_align"},
    // The largest sampling ratio whose backward pass lists terms. Above it a block owns a tile of pixels.
    {"roi_align_listed_ratio", 4, "0", "roi_align_rotated roi_align"},
    {"sampler_block_packs", 512, "128 2048", "deformable_attention multi_view_sample deform_conv2d"},
    {"sampler_gradient_lane_packs", 2, "1 4", "deformable_attention multi_view_sample deform_conv2d"},
    {"deform_conv_half_gemm", 1, "0", "deform_conv2d/bfloat16 deform_conv2d+float16"},
    // A tile of im2col columns is wide enough for a GEMM to fill the GPU, unless that takes too much memory.
    {"deform_conv_tile_pixels_per_sm", 64, "16 256", "deform_conv2d deform_conv2d/bfloat16"},
    {"deform_conv_tile_elements", 1 << 26, "8388608", "deform_conv2d deform_conv2d/bfloat16"},
    // Each warp of the amax reduction ends in atomics on the same two words.
    {"deform_conv_amax_blocks_per_sm", 4, "1 16", "deform_conv2d+float16"},
    {"frustum_gradient_lane_packs", 5, "1 2 10", "lift_splat"},

    // Whether geometry is decided in float32 first, with float64 for what that cannot settle.
    {"frustum_filters", 1, "0", "frustum_cells lift_splat"},
    {"nms_filters", 1, "0", "nms_rotated nms_rotated/crowded nms_cxcywh"},
    {"points_in_boxes_filters", 1, "0", "points_in_boxes roi_aware_pool_3d"},
    // IoU needs pairs of float32, at about ten times the instructions: so only where float64 is this many times slower.
    {"iou_filter_min_slowdown", 16, "0 1024", "box_iou_rotated box_iou_rotated/crowded"},
    {"iou_gradient_filter_min_slowdown", 16, "0 1024", "box_iou_3d"},

    {"interpolate_lane_channels", 4, "1 16", "interpolate_points"},
    // The largest k of an insertion top-k. Above it a bitonic sort selects from a buffer. At least 32.
    {"search_inserted_results", 64, "32 256", "radius_pairs"},
    // Up to here, reading all leaves is quicker than the launches of a sort.
    {"bvh_unordered_points", 256, "1024", "radius_pairs"},
    // 1 orders points by a radix sort on a grid. One far point makes that coarse, which the workloads do not show.
    {"bvh_orders_by_grid", 0, "1", "knn ball_query furthest_point_sample"},
    // The runs that the merge sort's first launch merges, and each later one. More save launches and cost comparisons.
    {"bvh_first_merged_runs", 16, "4 64", "knn furthest_point_sample"},
    {"bvh_merged_runs", 4, "2 8 16", "knn furthest_point_sample"},

    // How many bits of an output's mask of kernel offsets the mask sort uses. Each 8 cost a pass.
    {"sparse_group_bits", 24, "0 16 32", "sparse_conv/centerpoint sparse_conv/centerpoint+autocast"},
    {"sparse_group_min_rows_per_sm", 32, "0 256", "sparse_conv/second sparse_conv/second+autocast"},
    // A rulebook that is not grouped is sorted for one call, from this many weights per kernel offset.
    {"sparse_group_min_weights", 2048, "0 8192 1073741824", "sparse_conv/centerpoint sparse_conv/centerpoint+autocast"},
    // 1 packs the weight in every call, even if it could be read where it is.
    {"sparse_conv_packs_weight", 0, "1", "sparse_conv/centerpoint sparse_conv/centerpoint+autocast sparse_conv/centerpoint+tf32"},
    // The output channels from which operands are staged in shared memory: on tensor cores, and without.
    {"sparse_conv_staged_mma_columns", 128, "32 64 1073741824", "sparse_conv/centerpoint+autocast sparse_conv/centerpoint+tf32"},
    {"sparse_conv_staged_fma_columns", 64, "32 128 1073741824", "sparse_conv/centerpoint sparse_conv/second"},
    // Tiles are narrowed until there are this many for a multiprocessor.
    {"sparse_conv_tiles_per_sm", 4, "0 16", "sparse_conv/second sparse_conv/second+autocast"},
    {"sparse_wgrad_staged_columns", 128, "64 1073741824", "sparse_conv/centerpoint sparse_conv/centerpoint+autocast"},
    {"sparse_wgrad_warps_per_sm", 16, "8 32 64", "sparse_conv/centerpoint sparse_conv/centerpoint+autocast"},
    {"sparse_wgrad_min_chunk_rows", 256, "64 1024", "sparse_conv/second+autocast"},
};
// clang-format on

// A row of the table. A name that it lacks does not compile.
struct TunableIndex {
  consteval TunableIndex(const char* name) {  // NOLINT(google-explicit-constructor)
    while (kTunables[row].name != name) ++row;
  }

  size_t row = 0;
};

// For the host.
int64_t tuned(TunableIndex index);

}  // namespace driveops::gpu
