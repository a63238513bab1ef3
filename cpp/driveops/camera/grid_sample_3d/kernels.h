// The kernels' declarations, their checked arguments, and the geometry that they share.
#pragma once

#include <cstdint>

#include "driveops/camera/grid_sample_3d/grid_sample_3d.h"
#include "driveops/camera/interpolation.h"
#include "driveops/core/cuda_library.h"
#include "driveops/core/isa.h"

namespace driveops {

struct GridSampleProblem {
  TensorView input;
  TensorView grid;
  GridSampleOptions options;
};

// A point on a plane of voxels, as SparseBEV's are on the camera axis, takes no value from the next plane,
// but its gradient does. Nearest puts every point on a voxel, and has no gradient for the grid.
enum class TapUse : uint8_t { kValues, kGradients };

template <class Value>
struct GridTap : ZeroPaddedTap<Value> {
  Value grad_scale;  // the derivative of the position in voxels by the grid's coordinate
};

// Where one coordinate of the grid falls on an axis of `size` voxels.
template <class Value>
DRIVEOPS_INLINE GridTap<Value> grid_tap(Value coordinate, int64_t size, const GridSampleOptions& options, TapUse use) {
  const auto last = static_cast<LaneOf<Value>>(size - 1);
  const auto span = static_cast<LaneOf<Value>>(options.align_corners ? size - 1 : size);
  auto grad_scale = splat<Value>(span / 2);
  Value along = coordinate + 1;  // the volume lies from 0 to 2
  if (options.padding_mode == Padding::kReflection) {
    // Whole periods go first: that is exact, and leaves nothing that could overflow or absorb the 1.
    along = (coordinate - (4 * round_to_even(coordinate / 4))) + 1;
    grad_scale = along < 0 ? -grad_scale : along > 2 ? -grad_scale : grad_scale;
    along = along < 0 ? -along : along > 2 ? 4 - along : along;
  } else if (options.padding_mode == Padding::kBorder) {
    // Not clamp_value, because NaN is to stay. An infinity times the zero span of a single voxel would be NaN too.
    along = along < 0 ? Value{} : along;
    along = along > 2 ? splat<Value>(2) : along;
  }
  Value position = options.align_corners ? along / 2 * span : ((along * span) - 1) / 2;
  if (options.padding_mode != Padding::kZeros) {
    grad_scale = both(position > 0, position < last) ? grad_scale : Value{};
    position = position < 0 ? Value{} : position;
    position = position > last ? splat<Value>(last) : position;
  }
  if (options.mode == Interpolation::kNearest) position = round_to_even(position);
  GridTap<Value> tap{zero_padded_tap(position, size), grad_scale};
  if (use == TapUse::kValues) tap.inside[1] = both(tap.inside[1], tap.fraction != 0);
  return tap;
}

// The eight voxels around a point. Bits 0, 1 and 2 of a corner's number are its sides in x, y and z.
template <class Value>
struct GridPoint {
  // `point` is x, y, z, and `input_sizes` is [N, C, D, H, W].
  DRIVEOPS_INLINE GridPoint(const Value* point, const Dims& input_sizes, const GridSampleOptions& options, TapUse use)
      : x(grid_tap(point[0], input_sizes[4], options, use)),
        y(grid_tap(point[1], input_sizes[3], options, use)),
        z(grid_tap(point[2], input_sizes[2], options, use)) {}

  [[nodiscard]] DRIVEOPS_INLINE ConditionOf<Value> inside(int corner) const {
    return both(x.inside[corner & 1], both(y.inside[(corner >> 1) & 1], z.inside[corner >> 2]));
  }
  [[nodiscard]] DRIVEOPS_INLINE Value weight(int corner) const {
    return x.weight(corner & 1) * y.weight((corner >> 1) & 1) * z.weight(corner >> 2);
  }
  // Of a single point. `strides` are those of [N, C, D, H, W].
  [[nodiscard]] DRIVEOPS_INLINE int64_t offset(int corner, const Dims& strides) const {
    return ((static_cast<int64_t>(z.lower) + (corner >> 2)) * strides[2]) +
           ((static_cast<int64_t>(y.lower) + ((corner >> 1) & 1)) * strides[3]) +
           ((static_cast<int64_t>(x.lower) + (corner & 1)) * strides[4]);
  }

  GridTap<Value> x;
  GridTap<Value> y;
  GridTap<Value> z;
};

// Adds `gradient` times the derivatives along x, y and z of the trilinear interpolation of `corners`, on numbers or
// vectors. It goes term by term, unfused, which is how torch's operator rounds: mx_driving's tests compare the two more
// tightly than float32 holds the exact sum.
template <class Value>
DRIVEOPS_INLINE void add_trilinear_gradients(const Value (&corners)[8], const Value (&fractions)[3], Value gradient,
                                             Value (&sums)[3]) {
  DRIVEOPS_UNROLL(8)
  for (int corner = 0; corner < 8; ++corner) {
    const auto is_upper = [&](int axis) DRIVEOPS_INLINE_LAMBDA { return ((corner >> axis) & 1) != 0; };
    const auto weight = [&](int axis)
                            DRIVEOPS_INLINE_LAMBDA { return is_upper(axis) ? fractions[axis] : 1 - fractions[axis]; };
    DRIVEOPS_UNROLL(3)
    for (int axis = 0; axis < 3; ++axis) {
      const Value term = corners[corner] * weight(axis == 0 ? 1 : 0) * weight(axis == 2 ? 1 : 2) * gradient;
      sums[axis] = is_upper(axis) ? sums[axis] + term : sums[axis] - term;
    }
  }
}

DRIVEOPS_DECLARE_CPU_KERNELS(void grid_sample_3d_cpu(Context& context, const GridSampleProblem& problem,
                                                     const TensorView& output);
                             void grid_sample_3d_backward_cpu(Context& context, const GridSampleProblem& problem,
                                                              const TensorView& grad_output,
                                                              const GridSampleGradients& gradients);)

DRIVEOPS_CUDA_LAUNCHER void grid_sample_3d_cuda(Context& context, const GridSampleProblem& problem,
                                                const TensorView& output);
DRIVEOPS_CUDA_LAUNCHER void grid_sample_3d_backward_cuda(Context& context, const GridSampleProblem& problem,
                                                         const TensorView& grad_output,
                                                         const GridSampleGradients& gradients);

}  // namespace driveops
