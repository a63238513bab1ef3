// Rays through a grid of voxels. The voxel (z, y, x) covers [x, x + 1) by [y, y + 1) by [z, z + 1), and a ray is
// origin + t * direction for a distance t from 0 on.
//
// A ray starts in the voxel that holds its origin, and crosses each face at t = (face - origin) / direction, in
// float64. Of several faces at one t it crosses z first, then y, then x, so it never slips between two voxels that
// share an edge. A ray that is not finite, or that never leaves the grid, is in no voxel.
#pragma once

#include "driveops/core/context.h"
#include "driveops/core/tensor_view.h"

namespace driveops {

// Floating point, each of its own type.
struct RayInputs {
  TensorView origins;     // [B, M, 3]  x, y, z
  TensorView directions;  // [B, M, 3]
  TensorView grid;        // [B, Z, Y, X]
};

struct RayHits {
  TensorView distances;  // [B, M, 2]  where the ray enters and leaves its voxel, in the type of origins
  TensorView voxels;     // [B, M]  int64: (z * Y + y) * X + x
  TensorView hits;       // [B, M]  bool: whether that voxel is above the threshold
};

// Each ray's first voxel above `threshold`, or else its last. Without any it is -1, at distances of 0.
RayHits cast_rays(Context& context, const RayInputs& inputs, double threshold);

// [B, M], in the type of origins: the expected distance at which a ray leaves the voxel that stops it. It passes a
// voxel with the probability exp(-density * (leave - enter)), and its last voxel always stops it. Without any it is 0.
TensorView render_rays(Context& context, const RayInputs& inputs);

// Contiguous, each with the sizes and type of its input, or empty if it is not needed.
struct RayGradients {
  TensorView origins;
  TensorView directions;
  TensorView grid;  // only of render_rays
};

// `argmax` is the forward pass's `voxels`. A ray with any number outside the grid gets no gradient.
RayGradients cast_rays_backward(Context& context, const TensorView& grad_output, const TensorView& origins,
                                const TensorView& directions, const Dims& occupancy_size, const TensorView& argmax,
                                bool needs_origins, bool needs_directions);

RayGradients render_rays_backward(Context& context, const TensorView& grad_output, const RayInputs& inputs,
                                  bool needs_origins, bool needs_directions, bool needs_densities);

}  // namespace driveops
