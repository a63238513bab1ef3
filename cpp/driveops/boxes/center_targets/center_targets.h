#pragma once

#include <cstdint>
#include <span>

#include "driveops/core/context.h"
#include "driveops/core/tensor_view.h"

namespace driveops {

struct CenterTargetOptions {
  std::span<const int64_t>
      num_classes;                     // of each of T tasks, at most 64. Labels run through the tasks, and C is the sum
  Dims map_size;                       // (H, W), each at most 2^24. Rows are y
  std::span<const double> voxel_size;  // x and y, and perhaps z, which is not read
  std::span<const double> point_range;  // the minimum x and y, and perhaps four numbers that are not read
  double stride = 1;                    // voxels per cell
  int64_t max_boxes = kUnlimited;       // K, the slots of a sample and task. Without a limit it is M
  double min_overlap = 0.1;
  int64_t min_radius = 2;
  bool log_sizes = true;
  bool truncate = false;  // whether positions round to cells toward 0, and not down
};

// A task's boxes take its slots in order. Floating-point results have the boxes' dtype.
struct CenterTargets {
  TensorView heatmaps;     // [B, C, H, W], as draw_heatmaps makes them from the slots whose mask is set
  TensorView regression;   // [B, T, K, 8 + E]: offset in the cell, z, sizes, sin and cos of yaw, extras. 0 if masked
  TensorView indices;      // [B, T, K] int64: row * W + column. 0 if masked
  TensorView mask;         // [B, T, K] bool: the slot has a box with a radius, whose cell is on the map
  TensorView box_indices;  // [B, T, K] int64: which box is in the slot, or -1
  TensorView cells;        // [B, T, K, 2] int32: column and row, within +-2^30. 0 if the slot is empty
  TensorView radii;        // [B, T, K] int32, at most 2^30. -1 unless the slot has a finite footprint with an area
};

// The training targets of CenterPoint's head.
//
//   boxes   [B, M, 7 + E]  floating point: x, y, z, dx, dy, dz, yaw and extras
//   labels  [B, M]         int32 or int64. One outside 0 to C - 1 marks padding
CenterTargets center_targets(Context& context, const TensorView& boxes, const TensorView& labels,
                             const CenterTargetOptions& options);

}  // namespace driveops
