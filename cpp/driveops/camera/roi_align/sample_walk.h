// What the CPU kernels of both passes share: the walk over a RoI's samples, and the ring buffer of map rows.
//
// Taps are worked out a vector at a time, as they are needed. That costs less than reading them back from
// a table, and takes no memory however large the RoIs are.
#pragma once

#include <algorithm>
#include <cstdint>

#include "driveops/camera/interpolation.h"
#include "driveops/camera/roi_align/kernels.h"
#include "driveops/core/cpu/simd.h"

namespace driveops::DRIVEOPS_ISA {

// Channels in one pixel of a ring: enough to repay working out the taps, and so few that the rows under
// the RoIs at hand stay in cache.
inline constexpr int kMaxRingChannels = 32;

// Calls `body.template operator()<kChannels>()` with the channels per pixel of a ring for this map.
template <class Body>
DRIVEOPS_INLINE void dispatch_ring_channels(const TensorView& map, const Body& body) {
  if (map.sizes[1] > kMaxRingChannels / 2) {
    body.template operator()<kMaxRingChannels>();
  } else {
    body.template operator()<kLanes<float>>();
  }
}

// Elements from one slot of a ring to the next. The padding puts them in different sets of the cache.
DRIVEOPS_INLINE int32_t ring_slot_stride(const TensorView& map, int num_channels) {
  return static_cast<int32_t>(map.sizes[3] + 1) * num_channels;
}

// About what either pass costs.
DRIVEOPS_INLINE double sampling_operations(const RoiProblem& problem, const TensorView& written) {
  return (4 * problem.num_samples * static_cast<double>(problem.map.sizes[1] + 16)) +
         static_cast<double>(written.numel());
}

// Consecutive samples of one row of a lattice. Corner i lies on side i % 2 in x and i / 2 in y.
// A sample off the map names valid pixels and the spare bin, which follows the last one.
template <class Real>
struct SampleBatch {
  Ints<Real> columns[2];
  Ints<Real> slots[2];  // rows of the ring
  Ints<Real> bins;
  Vec<Real> weights[4];
};

// Where a batch's corners and bins start, in a ring and in an array of bins that both have kChannels channels.
template <class Real, int kChannels>
struct RingOffsets {
  DRIVEOPS_INLINE RingOffsets(const SampleBatch<Real>& batch, int32_t slot_stride) : bins(batch.bins * kChannels) {
#pragma GCC unroll 4
    for (int corner = 0; corner < 4; ++corner) {
      corners[corner] = (batch.slots[corner / 2] * slot_stride) + (batch.columns[corner % 2] * kChannels);
    }
  }

  Ints<Real> bins;
  Ints<Real> corners[4];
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
    constexpr int kSize = kLanes<Real>;
    const PixelWindow window = PixelWindow::around({0, width_}, rows);
    const LatticeRun lattice_rows = lattice.lines_in(window, lattice.along_column, lattice.along_column.all());
    const bool clips_columns = lattice.along_row.num_samples > kMaxUnclippedSamples;
    Row row(lattice, rows, ring_size_);
    const Bins row_bins(lattice.along_column);
    SampleBatch<Real> batch;
    for (int64_t index = 0; index < static_cast<int64_t>(lattice_rows.count); ++index) {
      const double steps = lattice_rows.first + static_cast<double>(index);
      row.x = lattice.centre_x + (steps * lattice.along_column.step_x);
      row.y = lattice.centre_y + (steps * lattice.along_column.step_y);
      row.first_bin =
          clamp_value(static_cast<int32_t>((steps + row_bins.half) * row_bins.per_step), 0, bins_y_ - 1) * bins_x_;
      LatticeRun columns = lattice.along_row.all();
      if (clips_columns) columns = lattice.samples_in(window, row.x, row.y, columns);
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
  DRIVEOPS_INLINE void fill(SampleBatch<Real>& batch, const Row& row, double first_steps) const {
    using Doubles = VectorOf<double, kLanes<Real>>;
    const Doubles steps = first_steps + __builtin_convertvector(lane_indices<Real>(), Doubles);
    const auto x = edge_clamped_tap(__builtin_convertvector(row.x + (steps * row.step_x), Vec<Real>), width_);
    const auto y = edge_clamped_tap(__builtin_convertvector(row.y + (steps * row.step_y), Vec<Real>), height_);
    const auto bins = __builtin_convertvector((steps + row.bins.half) * row.bins.per_step, Ints<Real>);
    const auto slot_of = [&](Vec<Real> map_row) DRIVEOPS_INLINE_LAMBDA {
      const Ints<Real> slot = clamp_value(to_ints(map_row), row.top, row.bottom) - row.ring_start;
      return slot < ring_size_ ? slot : slot - ring_size_;
    };
    const Vec<Real> upper_row = (1 - y.fraction) * row.weight;
    const Vec<Real> lower_row = y.fraction * row.weight;
    batch = {
        {to_ints(x.lower), to_ints(x.upper)},
        {slot_of(y.lower), slot_of(y.upper)},
        to_ints(x.inside & y.inside) != 0 ? row.first_bin + clamp_value(bins, 0, bins_x_ - 1)
                                          : splat<Ints<Real>>(bins_y_ * bins_x_),
        {upper_row * (1 - x.fraction), upper_row * x.fraction, lower_row * (1 - x.fraction), lower_row * x.fraction}};
  }

  int32_t height_;
  int32_t width_;
  int32_t bins_y_;
  int32_t bins_x_;
  int32_t ring_size_;
};

}  // namespace driveops::DRIVEOPS_ISA
