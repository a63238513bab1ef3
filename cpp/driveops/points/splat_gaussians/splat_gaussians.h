// Gaussians to voxels, as in GaussianFormer.
#pragma once

#include "driveops/core/context.h"
#include "driveops/core/tensor_view.h"

namespace driveops {

// G Gaussians for each of B samples, and one grid. B G and B X Y Z are at most 2^30.
struct SplatInputs {
  TensorView features;     // [B, G, C]  floating point, like all but `windows`
  TensorView means;        // [B, G, 3]
  TensorView precisions;   // [B, G, 3, 3]  inverse covariances
  TensorView opacities;    // [B, G]
  TensorView windows;      // [B, G, 6]  int32 or int64: the first voxel along each axis, and then one past the last
  TensorView points;       // [X, Y, Z, 3]  where each voxel is sampled
  bool occupancy = false;  // whether the result has one more channel
};

// [B, X, Y, Z, C], contiguous, with the type of features: each voxel's sum of alpha * features, over the Gaussians
// whose windows hold it. Alpha is opacity * exp(-d' precision d / 2) for d = point - mean. The further channel is
// 1 - prod(1 - alpha). A window may reach past the grid, or be empty.
TensorView splat_gaussians(Context& context, const SplatInputs& inputs);

// Contiguous, each with the sizes and type of its input, or empty if it is not needed.
struct SplatGradients {
  TensorView features;
  TensorView means;
  TensorView precisions;
  TensorView opacities;
};

SplatGradients splat_gaussians_backward(Context& context, const TensorView& grad_output, const SplatInputs& inputs,
                                        bool needs_features, bool needs_means, bool needs_precisions,
                                        bool needs_opacities);

}  // namespace driveops
