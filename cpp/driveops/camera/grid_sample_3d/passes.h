// The three passes of grid_sample_3d on a CPU, each for two ways of walking the volume. No tensor is empty.
#pragma once

#include "driveops/camera/grid_sample_3d/kernels.h"
#include "driveops/core/workers.h"

namespace driveops::DRIVEOPS_ISA {

struct GridPass {
  Workers workers;
  TensorView volume;  // [N, C, D, H, W]: the input, or its gradient in the pass that writes that
  TensorView points;  // [N, points, 3], contiguous, float32 or float64 as the volume is computed on
  GridSampleOptions options;
};

// One channel's volume at a time, with a vector of points. The volume has a stride of 1 along W, and W >= 2.
// `output` and `grad_output` are [N, C, points], and `grad_points` is like `points`; all are contiguous.
void sample_by_plane(const GridPass& pass, const TensorView& output);
void differentiate_points_by_plane(const GridPass& pass, const TensorView& grad_output, const TensorView& grad_points);
void scatter_by_plane(const GridPass& pass, const TensorView& grad_output);

// One point at a time, with vectors of channels. The volume has any strides, and is read fastest channels last.
// Here `grad_output` is dense and channels last.
void sample_by_point(const GridPass& pass, const TensorView& output);
void differentiate_points_by_point(const GridPass& pass, const TensorView& grad_output, const TensorView& grad_points);
void scatter_by_point(const GridPass& pass, const TensorView& grad_output);

}  // namespace driveops::DRIVEOPS_ISA
