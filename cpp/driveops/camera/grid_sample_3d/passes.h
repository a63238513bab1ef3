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

// One axis of interleaved points lies in three vectors: step 0 takes its lanes from two, and step 1 adds the third.
template <int kAxis, int kStep>
struct EveryThird {
  static constexpr int source(int lane, int lanes) {
    const int element = (3 * lane) + kAxis;
    if (kStep == 0) return element % (2 * lanes);
    return element < 2 * lanes ? lane : element - lanes;
  }
};

template <int kAxis, class Real>
DRIVEOPS_INLINE Vec<Real> load_axis(const Real* points) {
  const Vec<Real> leading = shuffle<EveryThird<kAxis, 0>>(load(points), load(points + kLanes<Real>));
  return shuffle<EveryThird<kAxis, 1>>(leading, load(points + (2 * kLanes<Real>)));
}

// A vector of the points from `first` on. Lanes from `end` on hold NaN, and so touch no voxel.
template <class Real>
DRIVEOPS_INLINE GridPoint<Vec<Real>> load_points(const GridPass& pass, int64_t batch, int64_t first, int64_t end) {
  const Real* point = pass.points.as<Real>() + (((batch * pass.points.sizes[1]) + first) * 3);
  Real padded[3 * kLanes<Real>];
  if (end - first < kLanes<Real>) {
    for (int index = 0; index < 3 * kLanes<Real>; ++index) {
      padded[index] = index < 3 * (end - first) ? point[index] : std::numeric_limits<Real>::quiet_NaN();
    }
    point = padded;
  }
  const Vec<Real> coordinates[3] = {load_axis<0>(point), load_axis<1>(point), load_axis<2>(point)};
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
