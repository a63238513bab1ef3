// The CPU's inner loop. A window's rows are shorter than a SIMD vector, so its voxels are first packed into a list.
#pragma once

#include <cmath>
#include <cstdint>
#include <cstring>
#include <numbers>
#include <type_traits>

#include "driveops/core/cpu/copy.h"
#include "driveops/core/cpu/simd.h"
#include "driveops/points/splat_gaussians/kernels.h"

namespace driveops::DRIVEOPS_ISA {

// In float32 it is 0 below 2^-100, which keeps subnormal numbers out of the sums.
template <class Real>
DRIVEOPS_INLINE Vec<Real> exponential(Vec<Real> exponent) {
  if constexpr (std::is_same_v<Real, double>) {
    return from_lanes<Vec<Real>>([&](int lane) { return std::exp(exponent[lane]); });
  } else {
    constexpr float kLn2 = std::numbers::ln2_v<float>;
    // Adding this rounds to a whole number, and leaves its biased exponent in the low bits.
    constexpr float kShift = (3 << 22) + 127;
    const Vec<Real> power = minimum(exponent * std::numbers::log2e_v<float>, broadcast(128.0F));
    const Vec<Real> shifted = power + kShift;
    const Vec<Real> rest = (power - (shifted - kShift)) * kLn2;
    // Taylor's series in Estrin's scheme, whose chain of dependent steps is short.
    const auto line = [&](float slope, float intercept)
                          DRIVEOPS_INLINE_LAMBDA { return multiply_add(rest, broadcast(slope), broadcast(intercept)); };
    const Vec<Real> square = rest * rest;
    const Vec<Real> high = multiply_add(square, broadcast(1.0F / 720), line(1.0F / 120, 1.0F / 24));
    const Vec<Real> series = multiply_add(square * square, high, multiply_add(square, line(1.0F / 6, 0.5F), rest + 1));
    const auto scale = reinterpret<Vec<Real>>(reinterpret<VectorOf<uint32_t, kLanes<Real>>>(shifted) << 23);
    return power < -100 ? Vec<Real>{} : series * scale;
  }
}

// The points as three planes, and a vector of padding.
template <class Real>
class PointPlanes {
 public:
  PointPlanes(Context& context, const TensorView& points)
      : size_(points.numel() / 3), values_(context, (3 * size_) + kLanes<Real>) {
    if (context.is_planning()) return;
    const TensorView source = points.permuted({3, 0, 1, 2});
    if (size_ > 0) copy_tensor(context, view_of(values_.data(), source.sizes), source);
    store(values_.data() + (3 * size_), Vec<Real>{});
  }

  DRIVEOPS_INLINE const Real* operator[](int axis) const { return values_.data() + (axis * size_); }

 private:
  int64_t size_;
  Scratch<Real> values_;
};

// How a list numbers its voxels.
struct RowOrder {
  int32_t x_step;
  int32_t y_step;
  int32_t origin[3];  // the voxel of row 0

  [[nodiscard]] DRIVEOPS_INLINE int32_t row_at(int32_t x, int32_t y, int32_t z) const {
    return ((x - origin[0]) * x_step) + ((y - origin[1]) * y_step) + (z - origin[2]);
  }
};

// Some voxels of one Gaussian. The rest of the last vector has offsets and weights of 0, and repeats the last row.
template <class Real>
struct alignas(kCacheLineBytes) VoxelList {
  static constexpr int kCapacity = LooseGrid::kTileVoxels;
  static constexpr int kRoom = kCapacity + (2 * kLanes<Real>);

  // Lists the voxels of a window that is not empty, and calls `body()` each time that the list is full or complete.
  // The weights are the exponentials times `scale`.
  template <class Body>
  DRIVEOPS_INLINE void for_each_batch(const Gaussian<Real>& gaussian, Real scale, const VoxelWindow& window,
                                      const LooseGrid& grid, const PointPlanes<Real>& planes, const RowOrder& order,
                                      const Body& body) {
    // Copies, which no store to the list can change.
    const VoxelWindow own = window;
    const Real* const points[3] = {planes[0], planes[1], planes[2]};
    const Vec<Real> mean[3] = {broadcast(gaussian.mean[0]), broadcast(gaussian.mean[1]), broadcast(gaussian.mean[2])};
    const int32_t height = grid.side(2);
    const int32_t y_step = order.y_step;
    int filled = 0;
    const auto flush = [&] {
      count = filled;
      weigh(gaussian, scale);
      body();
      filled = 0;
    };
    for (int32_t z = own.low[2]; z < own.high[2]; z += kLanes<Real>) {
      const int run = minimum(own.high[2] - z, kLanes<Real>);
      for (int32_t x = own.low[0]; x < own.high[0]; ++x) {
        int64_t voxel = grid.voxel_at(x, own.low[1], z);
        int32_t row = order.row_at(x, own.low[1], z);
        for (int32_t y = own.low[1]; y < own.high[1]; ++y, voxel += height, row += y_step) {
          if (filled >= kCapacity) [[unlikely]]
            flush();
#pragma GCC unroll 3
          for (int axis = 0; axis < 3; ++axis) store(offsets[axis] + filled, load(points[axis] + voxel) - mean[axis]);
          const Ints<Real> run_rows = to_ints(lane_indices<Real>()) + row;
          std::memcpy(rows + filled, &run_rows, sizeof(run_rows));
          filled += run;
        }
      }
    }
    flush();
  }

  Real offsets[3][kRoom];  // point - mean
  Real weights[kRoom];
  int32_t rows[kRoom];
  int count;

 private:
  DRIVEOPS_INLINE void weigh(const Gaussian<Real> gaussian, Real scale) {
    const int end = count;
    const Ints<Real> last_row = Ints<Real>{} + rows[end - 1];
    std::memcpy(rows + end, &last_row, sizeof(last_row));
    for (Real* along : offsets) store(along + end, Vec<Real>{});
    // In one loop, too few iterations would overlap.
    for (int first = 0; first < end; first += kLanes<Real>) {
      store(weights + first,
            gaussian.exponent(load(offsets[0] + first), load(offsets[1] + first), load(offsets[2] + first)));
    }
    for (int first = 0; first < end; first += kLanes<Real>)
      store(weights + first, scale * exponential<Real>(load(weights + first)));
    store(weights + end, Vec<Real>{});
  }
};

}  // namespace driveops::DRIVEOPS_ISA
