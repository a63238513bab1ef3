// What the CPU kernels of both passes share: the walk over a RoI's samples, and the ring of map rows.
//
// Taps are worked out a vector at a time, as they are needed. That costs less than reading them back from
// a table, and takes no memory however large the RoIs are.
#pragma once

#include <algorithm>
#include <cstdint>

#include "driveops/camera/interpolation.h"
#include "driveops/camera/roi_align_rotated/kernels.h"
#include "driveops/core/cpu/simd.h"

namespace driveops::DRIVEOPS_ISA {

// Consecutive samples of one row of a lattice. Corner i lies on side i % 2 in x and i / 2 in y.
// A sample off the map names valid pixels and the spare bin, which follows the last one.
template <class Real>
struct SampleBatch {
  static constexpr int kSize = 16;

  alignas(kVectorBytes) int32_t columns[2][kSize];
  int32_t slots[2][kSize];  // rows of the ring
  int32_t bins[kSize];
  Real weights[4][kSize];
};

// A ring holds map row y in slot y % size. With as many slots as the map has rows, it is the map.
template <class Real>
class SampleWalk {
 public:
  SampleWalk(const RoiProblem& problem, int64_t ring_size)
      : height_(static_cast<int32_t>(problem.map.sizes[2])),
        width_(static_cast<int32_t>(problem.map.sizes[3])),
        bins_y_(static_cast<int32_t>(problem.crops.sizes[2])),
        bins_x_(static_cast<int32_t>(problem.crops.sizes[3])),
        ring_size_(static_cast<int32_t>(ring_size)) {}

  // Calls `visit(batch, count)` for the samples that may touch `rows`, in an order that does not depend on those.
  // There are at most as many rows as slots. A tap on any other row is moved to the first or last of them.
  template <class Visit>
  DRIVEOPS_INLINE void for_each(const RoiLattice& lattice, Range rows, const Visit& visit) const {
    constexpr int kSize = SampleBatch<Real>::kSize;
    const Window window{-2, static_cast<double>(rows.begin - 2), width_ + 1.0, static_cast<double>(rows.end + 1)};
    const LatticeRun lattice_rows = lattice.rows_in(window);
    const bool clips_columns = lattice.along_row.num_samples > 2 * kSize;
    Row row(lattice, rows, ring_size_);
    SampleBatch<Real> batch;
    for (int64_t index = 0; index < static_cast<int64_t>(lattice_rows.count); ++index) {
      const double steps = lattice_rows.first + static_cast<double>(index);
      row.x = lattice.centre_x + (steps * lattice.along_column.step_x);
      row.y = lattice.centre_y + (steps * lattice.along_column.step_y);
      row.first_bin = Bins(lattice.along_column).at(steps, bins_y_) * bins_x_;
      const LatticeRun columns = clips_columns ? lattice.columns_in(window, row.x, row.y) : lattice.along_row.all();
      const auto count = static_cast<int64_t>(columns.count);
      for (int64_t done = 0; done < count; done += kSize) {
        fill(batch, row, columns.first + static_cast<double>(done));
        visit(batch, static_cast<int>(std::min<int64_t>(count - done, kSize)));
      }
    }
  }

 private:
  // From steps to bins along one axis. Samples lie half a step from any border, so rounding cannot move them.
  struct Bins {
    explicit Bins(const LatticeAxis& axis) : half(axis.num_samples / 2), per_step(1 / axis.samples_per_bin) {}

    [[nodiscard]] DRIVEOPS_INLINE int32_t at(double steps, int32_t num_bins) const {
      return static_cast<int32_t>(clamp_value((steps + half) * per_step, 0.0, num_bins - 1.0));
    }

    double half;
    double per_step;
  };

  struct Row {
    Row(const RoiLattice& lattice, Range rows, int32_t ring_size)
        : step_x(lattice.along_row.step_x),
          step_y(lattice.along_row.step_y),
          bins(lattice.along_row),
          weight(static_cast<Real>(lattice.sample_weight())),
          top(static_cast<int32_t>(rows.begin)),
          bottom(static_cast<int32_t>(rows.end - 1)),
          ring_start(top - (top % ring_size)) {}

    double x = 0;  // of the row's middle
    double y = 0;
    int32_t first_bin = 0;
    double step_x;
    double step_y;
    Bins bins;
    Real weight;
    int32_t top;
    int32_t bottom;
    int32_t ring_start;  // the map row in slot 0, at or above `top`
  };

  // Positions are double until they are rounded once, so a RoI's size does not blur them.
  DRIVEOPS_INLINE void fill(SampleBatch<Real>& __restrict batch, const Row row, double first_steps) const {
    const SampleWalk walk = *this;
    const auto slot_of = [&](int32_t y) DRIVEOPS_INLINE_LAMBDA {
      const int32_t slot = clamp_value(y, row.top, row.bottom) - row.ring_start;
      return slot < walk.ring_size_ ? slot : slot - walk.ring_size_;
    };
#pragma GCC unroll 1
    for (int lane = 0; lane < SampleBatch<Real>::kSize; ++lane) {
      const double steps = first_steps + lane;
      const auto x = edge_clamped_tap(static_cast<Real>(row.x + (steps * row.step_x)), walk.width_);
      const auto y = edge_clamped_tap(static_cast<Real>(row.y + (steps * row.step_y)), walk.height_);
      const int32_t bin = row.first_bin + row.bins.at(steps, walk.bins_x_);
      const int32_t spare_bin = walk.bins_y_ * walk.bins_x_;
      const int32_t bin_if_in_x = x.inside ? bin : spare_bin;
      batch.bins[lane] = y.inside ? bin_if_in_x : spare_bin;
      batch.columns[0][lane] = x.lower;
      batch.columns[1][lane] = x.upper;
      batch.slots[0][lane] = slot_of(y.lower);
      batch.slots[1][lane] = slot_of(y.upper);
      const Real upper_row = (1 - y.fraction) * row.weight;
      const Real lower_row = y.fraction * row.weight;
      batch.weights[0][lane] = upper_row * (1 - x.fraction);
      batch.weights[1][lane] = upper_row * x.fraction;
      batch.weights[2][lane] = lower_row * (1 - x.fraction);
      batch.weights[3][lane] = lower_row * x.fraction;
    }
  }

  int32_t height_;
  int32_t width_;
  int32_t bins_y_;
  int32_t bins_x_;
  int32_t ring_size_;
};

// Channels in one pixel of a ring: so few that the rows under the RoIs at hand stay in the second cache.
#ifndef RC
#define RC 16
#endif
inline constexpr int64_t kRingChannels = RC;

}  // namespace driveops::DRIVEOPS_ISA
