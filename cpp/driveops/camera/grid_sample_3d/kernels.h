// What the checks hand to the kernels, and the geometry that those share.
#pragma once

#include <cmath>
#include <cstdint>

#include "driveops/camera/grid_sample_3d/grid_sample_3d.h"
#include "driveops/camera/interpolation.h"
#include "driveops/core/isa.h"

namespace driveops {

struct GridSampleProblem {
  TensorView input;
  TensorView grid;
  GridSampleOptions options;
};

template <class Real>
struct GridTap : ZeroPaddedTap<Real> {
  Real slope = 0;  // voxels per unit of the grid's coordinate
};

// Where one coordinate of the grid falls on an axis of `size` voxels.
template <class Real>
DRIVEOPS_INLINE GridTap<Real> grid_tap(Real coordinate, int64_t size, const GridSampleOptions& options) {
  const auto last = static_cast<Real>(size - 1);
  const Real span = options.align_corners ? last : static_cast<Real>(size);
  Real slope = span / 2;
  Real along = coordinate + 1;  // the volume lies from 0 to 2
  if (options.padding_mode == Padding::kReflection) {
    // Exact, and done before scaling so that no finite coordinate overflows.
    if (along < 0) slope = -slope;
    along = std::abs(along);
    along -= 4 * std::floor(along / 4);
    if (along > 2) {
      along = 4 - along;
      slope = -slope;
    }
  } else if (options.padding_mode == Padding::kBorder && std::abs(along) > 4) {
    along = along < 0 ? -4 : 4;  // an infinity times the zero span of a single voxel would be NaN
  }
  Real position = options.align_corners ? along / 2 * span : ((along * span) - 1) / 2;
  if (options.padding_mode != Padding::kZeros && (position <= 0 || position >= last)) {
    position = clamp_value(position, Real{0}, last);
    slope = 0;
  }
  if (options.mode == Interpolation::kBilinear) return {zero_padded_tap(position, size), slope};
  GridTap<Real> nearest{zero_padded_tap(std::rint(position), size)};
  nearest.inside[1] = false;
  return nearest;
}

// The eight voxels around a point. Bits 0, 1 and 2 of a corner's number are its sides in x, y and z.
template <class Real>
struct GridPoint {
  // `point` is x, y, z, and `input_sizes` is [N, C, D, H, W].
  DRIVEOPS_INLINE GridPoint(const Real* point, const Dims& input_sizes, const GridSampleOptions& options)
      : x(grid_tap(point[0], input_sizes[4], options)),
        y(grid_tap(point[1], input_sizes[3], options)),
        z(grid_tap(point[2], input_sizes[2], options)) {}

  [[nodiscard]] DRIVEOPS_INLINE bool inside(int corner) const {
    return x.inside[corner & 1] && y.inside[(corner >> 1) & 1] && z.inside[corner >> 2];
  }
  [[nodiscard]] DRIVEOPS_INLINE Real weight(int corner) const {
    return x.weight(corner & 1) * y.weight((corner >> 1) & 1) * z.weight(corner >> 2);
  }
  // `strides` are those of [N, C, D, H, W].
  [[nodiscard]] DRIVEOPS_INLINE int64_t offset(int corner, const Dims& strides) const {
    return ((z.lower + (corner >> 2)) * strides[2]) + ((y.lower + ((corner >> 1) & 1)) * strides[3]) +
           ((x.lower + (corner & 1)) * strides[4]);
  }

  GridTap<Real> x;
  GridTap<Real> y;
  GridTap<Real> z;
};

// The derivatives along x, y and z of the trilinear blend of `corners`. It works on numbers and on vectors.
template <class Value>
DRIVEOPS_INLINE void trilinear_slopes(const Value (&corners)[8], const Value (&fractions)[3], Value (&slopes)[3]) {
  for (int axis = 0; axis < 3; ++axis) {
    const int second = (axis + 1) % 3;
    const int third = (axis + 2) % 3;
    const auto rise = [&](int corner)
                          DRIVEOPS_INLINE_LAMBDA { return corners[corner | (1 << axis)] - corners[corner]; };
    const auto across = [&](int corner) DRIVEOPS_INLINE_LAMBDA {
      return (rise(corner) * (1 - fractions[second])) + (rise(corner | (1 << second)) * fractions[second]);
    };
    slopes[axis] = (across(0) * (1 - fractions[third])) + (across(1 << third) * fractions[third]);
  }
}

DRIVEOPS_DECLARE_CPU_KERNELS(void grid_sample_3d_cpu(Context& context, const GridSampleProblem& problem,
                                                     const TensorView& output);
                             void grid_sample_3d_backward_cpu(Context& context, const GridSampleProblem& problem,
                                                              const TensorView& grad_output,
                                                              const GridSampleGradients& gradients);)

}  // namespace driveops
