#pragma once

#include <cstdint>

#include "driveops/core/context.h"
#include "driveops/core/reduction.h"
#include "driveops/core/tensor_view.h"

namespace driveops {

struct RoiAwareInputs {
  TensorView features;  // [B, N, C]  floating point
  TensorView points;    // [B, N, 3]  floating point
  TensorView boxes;     // [B, M, 7]  floating point: x, y, z of the centre, length, width, height, angle
  Dims output_size;     // (X, Y, Z) cells along a box's length, width and height
  Reduction mode = Reduction::kMax;
  int64_t max_points = kUnlimited;  // a cell takes the first so many of its points
  bool open_sides = false;          // leaves out the points on the four upright faces, as mmcv and mx_driving do
  bool from_bottom = false;  // z is the bottom face, and a height of 0 holds the points at that z, in its lowest cells
};

// Reduces the features of the points in each cell of each box: [B, M, X, Y, Z, C], with the type of features.
// A cell without points is 0. A point on a face of the box is inside, and one between two cells is in the higher.
TensorView roi_aware_pool_3d(Context& context, const RoiAwareInputs& inputs);

// The gradient for features. That of a maximum goes to the first argmax, and NaN is above all numbers.
TensorView roi_aware_pool_3d_backward(Context& context, const TensorView& grad_output, const RoiAwareInputs& inputs);

}  // namespace driveops
