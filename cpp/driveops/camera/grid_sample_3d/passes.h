// The three passes of grid_sample_3d on a CPU, for each way of walking the volume. No tensor is empty.
#pragma once

#include <cstdint>
#include <limits>

#include "driveops/camera/grid_sample_3d/kernels.h"
#include "driveops/core/cpu/simd.h"
#include "driveops/core/workers.h"

namespace driveops::DRIVEOPS_ISA {

struct GridPass {
  Workers workers;
  TensorView volume;  // [N, C, D, H, W]: the input, or its gradient in the pass that writes that
  TensorView points;  // [N, points, 3], contiguous, float32 or float64 as the volume is computed on
  GridSampleOptions options;
  TapUse use = TapUse::kValues;
};

// A vector of the points from `first` on. Lanes from `end` on hold NaN, and so touch no voxel.
template <class Real>
DRIVEOPS_INLINE GridPoint<Vec<Real>> load_points(const GridPass& pass, int64_t batch, int64_t first, int64_t end) {
  const Real* point = pass.points.as<Real>() + (((batch * pass.points.sizes[1]) + first) * 3);
  const auto count = static_cast<int>(end - first < kLanes<Real> ? end - first : kLanes<Real>);
  const Vec<Real> nowhere = broadcast(std::numeric_limits<Real>::quiet_NaN());
  Vec<Real> coordinates[3];
  for (int axis = 0; axis < 3; ++axis) {
    const Vec<Real> loaded =
        count == kLanes<Real> ? load_strided(point + axis, 3, AllLanes{}) : load_strided(point + axis, 3, count);
    coordinates[axis] = lane_indices<Real>() < count ? loaded : nowhere;
  }
  return {coordinates, pass.volume.sizes, pass.options, pass.use};
}

// Whether many points share the cache lines of a small channels-first volume. Then it pays to transpose
// just those lines, a vector of channels at a time. `output` and `grad_output` are [N, C, points] and contiguous.
// Scattering writes each line once, so it takes only as many points as one chunk holds.
int64_t min_points_by_line(const TensorView& volume);
bool suits_sampling_by_line(const GridPass& pass);
bool suits_scattering_by_line(const GridPass& pass);
void sample_by_line(const GridPass& pass, const TensorView& output);
void scatter_by_line(const GridPass& pass, const TensorView& grad_output);

// One channel's volume at a time, with a vector of points. The volume has a stride of 1 along W, and W >= 2.
// `output` and `grad_output` are [N, C, points], and `grad_points` is like `points`; all are contiguous.
void sample_by_plane(const GridPass& pass, const TensorView& output);
void backward_points_by_plane(const GridPass& pass, const TensorView& grad_output, const TensorView& grad_points);
void scatter_by_plane(const GridPass& pass, const TensorView& grad_output);

// One point at a time, with vectors of channels. The volume has any strides, and is read fastest channels last.
// Here `grad_output` is dense and channels last.
void sample_by_point(const GridPass& pass, const TensorView& output);
void backward_points_by_point(const GridPass& pass, const TensorView& grad_output, const TensorView& grad_points);
void scatter_by_point(const GridPass& pass, const TensorView& grad_output);

}  // namespace driveops::DRIVEOPS_ISA
