#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "driveops/core/context.h"
#include "driveops/core/tensor_view.h"

namespace driveops {

// The numbers stand in exported graphs. Truncation also keeps what lies within one cell below the grid, in cell 0.
enum class Rounding : int64_t { kFloor = 0, kTruncate = 1 };  // NOLINT(performance-enum-size)

// B samples of N cameras, and a grid. The tensors are floating point; a 4x4 matrix ends in the row 0, 0, 0, 1.
struct FrustumGeometry {
  TensorView depth_bins;     // [D]  along the optical axis
  TensorView intrinsics;     // [B, N, 3x3, 3x4 or 4x4]  from its frame to (u * depth, v * depth, depth)
  TensorView camera_to_ego;  // [B, N, 4, 4]
  std::optional<TensorView> image_augmentation;  // [B, N, 4, 4]  from (u, v, depth, 1) in those pixels to the input's
  std::optional<TensorView> bev_augmentation;    // [B, 4, 4]  from the ego frame to the grid's
  Dims image_size;                               // height and width of the input, whose pixels the features span evenly
  std::vector<double> point_range;               // the minimum x, y and z of the grid, and then the maximum
  Dims grid_size;                                // (Z, Y, X), under 2^31 cells
  Rounding rounding = Rounding::kFloor;
};

// The cell (z * Y + y) * X + x of each depth of each pixel of features of `featmap_size` (H, W), or -1 outside the
// grid: [B, N, D, H, W], int32. The geometry is float64.
//
// A matrix that is not finite, or cannot be inverted where it must, is an error. So are intrinsics whose third row does
// not start with about a unit vector, and an image_augmentation with a shift in its third column. On CUDA that camera's
// cells are 1 - 2^31, which frustum_pool takes for an error.
TensorView frustum_cells(Context& context, const FrustumGeometry& geometry, const Dims& featmap_size);

struct Frustums {
  TensorView feats;          // [B, N, C, H, W]  floating point
  TensorView depth;          // [B, N, D, H, W]  floating point
  TensorView cells;          // the same, or with 1 for B; int32 or int64. A point whose cell is negative is dropped
  bool checks_cells = true;  // else so is one past the grid, as format 1 of stored graphs defines
};

// Sums each point's depth times its pixel's features into its cell: [B, C, Z, Y, X], contiguous, with the type of
// feats. A cell past the grid's last is an error; on CUDA the sample's first cell is NaN.
TensorView frustum_pool(Context& context, const Frustums& frustums, const Dims& grid_size);

struct Splatted {
  TensorView grid;
  TensorView cells;  // for the backward pass, which is that of frustum_pool
};

// Both steps.
Splatted lift_splat(Context& context, const TensorView& feats, const TensorView& depth,
                    const FrustumGeometry& geometry);

// Contiguous, each with the type of its input, or empty if it is not needed.
struct FrustumGradients {
  TensorView feats;  // [B, N, H, W, C]
  TensorView depth;  // [B, N, D, H, W]
};

FrustumGradients frustum_pool_backward(Context& context, const TensorView& grad_output, const Frustums& frustums,
                                       bool needs_feats, bool needs_depth);

}  // namespace driveops
