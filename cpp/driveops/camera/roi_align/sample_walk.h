// What the CPU kernels of both passes share: the walk over a RoI's samples, and the ring buffer of map rows.
//
// Taps are worked out a batch at a time, as they are needed. That costs about as much as reading them back from
// a table, and takes no memory however large the RoIs are.
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstring>

#include "driveops/camera/interpolation.h"
#include "driveops/camera/roi_align/kernels.h"
#include "driveops/core/cpu/copy.h"
#include "driveops/core/cpu/pairs.h"
#include "driveops/core/cpu/simd.h"
#include "driveops/core/cpu/transpose.h"
#include "driveops/core/function_ref.h"
#include "driveops/core/memory.h"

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

// Transposes `count` elements of each of `num_channels` channels into `target`, [count, kChannels].
template <int kChannels, class T>
[[gnu::noinline]] void load_channels_last(RealOf<T>* target, const T* source, int64_t channel_stride, int64_t count,
                                          int64_t num_channels) {
  constexpr int64_t kSide = kLanes<T>;
  if (std::min(count, num_channels) < kSide)
    return copy_matrix({target, kChannels, 1}, {source, 1, channel_stride}, count, num_channels);
  // The last tiles overlap their neighbours.
  for (int64_t next_channel = 0; next_channel < num_channels; next_channel += kSide) {
    const int64_t channel = std::min(next_channel, num_channels - kSide);
    for (int64_t next = 0; next < count; next += kSide) {
      const int64_t first = std::min(next, count - kSide);
      Vec<T> tile[kSide];
      load_transposed(tile, source + (channel * channel_stride) + first, channel_stride);
#pragma GCC unroll 16
      for (int row = 0; row < kSide; ++row) store(target + ((first + row) * kChannels) + channel, tile[row]);
    }
  }
}

// About what either pass costs.
DRIVEOPS_INLINE double sampling_operations(const RoiProblem& problem, const TensorView& written) {
  return (4 * problem.num_samples * static_cast<double>(problem.map.sizes[1] + 16)) +
         static_cast<double>(written.numel());
}

// Some samples of a lattice. Corner i lies on side i % 2 in x and i / 2 in y.
// A sample off the map names valid pixels and the spare bin, which follows the last one.
template <class Real>
struct alignas(kCacheLineBytes) SampleBatch {
  static constexpr int kMaxSize = kMaxStripSamples;
  static constexpr int kCapacity = kMaxSize + 16;  // with a vector to spare

  template <class T>
  [[nodiscard]] DRIVEOPS_INLINE T* corner(int64_t index, int corner, T* pixels, int64_t slot_stride,
                                          int64_t column_stride) const {
    return (pixels + (slots[corner / 2][index] * slot_stride)) + (columns[corner % 2][index] * column_stride);
  }

  Real x[kCapacity];
  Real y[kCapacity];
  int32_t bins[kCapacity];
  int32_t columns[2][kCapacity];
  int32_t slots[2][kCapacity];  // rows of the ring
  Real weights[4][kCapacity];
  int size;
  int run_size;  // the batch consists of runs of this many samples that share a bin
};

// A ring holds map row y in slot y % size. With as many slots as the map has rows, it is the map.
template <class Real>
class SampleWalk {
 public:
  using Batch = SampleBatch<Real>;

  SampleWalk(const RoiProblem& problem, int64_t ring_size)
      : height_(static_cast<int32_t>(problem.map.sizes[2])),
        width_(static_cast<int32_t>(problem.map.sizes[3])),
        bins_y_(static_cast<int32_t>(problem.crops.sizes[2])),
        bins_x_(static_cast<int32_t>(problem.crops.sizes[3])),
        ring_size_(static_cast<int32_t>(ring_size)) {}

  // Calls `visit(batch)` for the samples that may touch `rows`, in an order that does not depend on those.
  // Each has this `weight`. Batches of a RoI with short strips hold whole bins, one after the other.
  // There are at most as many rows as slots. A tap on any other row is moved to the first or last of them.
  void for_each(const PlacedRoi& roi, Range rows, Real weight, FunctionRef<void(const Batch&)> visit) const {
    const RoiLattice& lattice = roi.lattice;
    const LatticeAxis& across = lattice.along_row;
    const LatticeAxis& down = lattice.along_column;
    if (across.num_samples == 0 || down.num_samples == 0) return;
    const PixelWindow window = PixelWindow::around({0, width_}, rows);
    const bool is_small = has_short_strips(lattice);
    const bool is_whole = is_small && down.num_samples <= kMaxUnclippedSamples && rows.size() == roi.rows.size();
    const LatticeRun lines = is_whole ? down.all() : lattice.lines_in(window, down, down.all());
    Batch batch;
    Strip strip;
    batch.size = 0;
    const auto flush = [&] {
      batch.run_size = find_taps(batch, weight, rows) ? strip.run_size : 1;
      visit(batch);
      batch.size = 0;
    };
    const auto append = [&](double steps, int32_t bin_row) DRIVEOPS_INLINE_LAMBDA {
      if (batch.size + strip.size > Batch::kMaxSize) flush();
      strip.append_to(batch, lattice, steps, bin_row * bins_x_);
    };
    const Bins row_bins(down, bins_y_);
    if (is_small && lines.count > 0) {
      strip.set_to_bins(lattice, bins_x_);
      const int32_t last = row_bins.at(lines.first + lines.count - 1);
      for (int32_t row = row_bins.at(lines.first); row <= last; ++row) append(down.in_bin(row).first, row);
    }
    for (int64_t index = 0; !is_small && index < static_cast<int64_t>(lines.count); ++index) {
      const double steps = lines.first + static_cast<double>(index);
      LatticeRun run = across.all();
      if (run.count > kMaxUnclippedSamples) {
        run = lattice.samples_in(window, lattice.centre_x + (steps * down.step_x),
                                 lattice.centre_y + (steps * down.step_y), run);
      }
      for (; run.count > 0; run = {run.first + Strip::kMaxSize, run.count - Strip::kMaxSize}) {
        strip.set_to_run(across, Bins(across, bins_x_), run);
        append(steps, row_bins.at(steps));
      }
    }
    flush();
  }

 private:
  static constexpr int kDoubles = kLanes<double>;

  template <class Lane, class V>
  DRIVEOPS_INLINE static void put(Lane* target, V values) {
    std::memcpy(target, &values, sizeof(values));
  }

  // From steps to bins along one axis. Samples lie half a step from any border, so rounding cannot move them.
  struct Bins {
    Bins(const LatticeAxis& axis, int32_t count)
        : half(axis.num_samples / 2), per_step(1 / axis.samples_per_bin), last(count - 1) {}

    template <class Value>
    [[nodiscard]] DRIVEOPS_INLINE Value unrounded(Value steps) const {
      return clamp_value((steps + half) * per_step, 0, last);
    }
    [[nodiscard]] DRIVEOPS_INLINE int32_t at(double steps) const { return static_cast<int32_t>(unrounded(steps)); }

    double half;
    double per_step;
    double last;
  };

  // Samples of one row of bins, each relative to the middle of its row of the lattice. Rows and bins count from
  // the strip's first.
  struct Strip {
    static constexpr int kMaxSize = kMaxStripSamples;

    // All of them, bin by bin, and row by row in each.
    DRIVEOPS_INLINE void set_to_bins(const RoiLattice& lattice, int32_t num_bins) {
      const LatticeAxis& across = lattice.along_row;
      const LatticeAxis& down = lattice.along_column;
      const auto num_columns = static_cast<int>(across.samples_per_bin);
      const auto num_rows = static_cast<int>(down.samples_per_bin);
      run_size = num_columns * num_rows;
      size = num_bins * run_size;
      for (int row = 0; row < num_rows; ++row) {
        for (int column = 0; column < num_columns; ++column) {
          double steps = across.all().first + column;
          for (int bin = 0, index = (row * num_columns) + column; bin < num_bins; ++bin, index += run_size) {
            x[index] = steps * across.step_x;
            y[index] = steps * across.step_y;
            rows[index] = row;
            bins[index] = bin;
            steps += across.samples_per_bin;
          }
        }
      }
      store(x + size, Vec<double>{});
      store(y + size, Vec<double>{});
      store(rows + size, Vec<double>{});
      put(bins + size, Ints<double>{});
    }

    // The first ones of a run in one row.
    DRIVEOPS_INLINE void set_to_run(const LatticeAxis& across, const Bins& column_bins, LatticeRun run) {
      size = static_cast<int>(minimum<double>(run.count, kMaxSize));
      Vec<double> steps = run.first + from_lanes<Vec<double>>([](int lane) { return static_cast<double>(lane); });
      for (int first = 0; first < size; first += kDoubles, steps += kDoubles) {
        store(x + first, steps * across.step_x);
        store(y + first, steps * across.step_y);
        store(rows + first, Vec<double>{});
        put(bins + first, to_ints(column_bins.unrounded(steps)));
      }
    }

    // Positions are double until they are rounded once, so a RoI's size does not blur them.
    DRIVEOPS_INLINE void append_to(Batch& batch, const RoiLattice lattice, double first_steps,
                                   int32_t first_bin) const {
      using Reals = VectorOf<Real, kDoubles>;
      const int64_t start = batch.size;
      for (int64_t first = 0, end = size; first < end; first += kDoubles) {
        const Vec<double> steps = first_steps + load(rows + first);
        const Vec<double> row_x = lattice.centre_x + (steps * lattice.along_column.step_x);
        const Vec<double> row_y = lattice.centre_y + (steps * lattice.along_column.step_y);
        put(batch.x + start + first, __builtin_convertvector(row_x + load(x + first), Reals));
        put(batch.y + start + first, __builtin_convertvector(row_y + load(y + first), Reals));
        put(batch.bins + start + first, first_bin + load_word<Ints<double>>(bins + first));
      }
      batch.size += size;
    }

    alignas(kCacheLineBytes) double x[kMaxSize + kDoubles];
    alignas(kCacheLineBytes) double y[kMaxSize + kDoubles];
    alignas(kCacheLineBytes) double rows[kMaxSize + kDoubles];
    int32_t bins[kMaxSize + kDoubles];
    int size = 0;
    int run_size = 1;
  };

  // From the samples' positions, in a loop of its own so that the long chains of many vectors overlap.
  // Returns whether all of them lie on the map.
  [[gnu::noinline]] bool find_taps(Batch& batch, Real weight, Range rows) const {
    const SampleWalk walk = *this;  // which the stores cannot change
    const auto top = splat<Ints<Real>>(static_cast<int32_t>(rows.begin));
    const auto bottom = splat<Ints<Real>>(static_cast<int32_t>(rows.end - 1));
    const int32_t ring_start = top[0] - (top[0] % ring_size_);  // the map row in slot 0
    const auto slot_of = [&](Vec<Real> map_row) DRIVEOPS_INLINE_LAMBDA {
      const Ints<Real> slot = minimum(maximum(to_ints(map_row), top), bottom) - ring_start;
      return slot - ((slot >= walk.ring_size_) & walk.ring_size_);
    };
    store(batch.x + batch.size, Vec<Real>{});
    store(batch.y + batch.size, Vec<Real>{});
    put(batch.bins + batch.size, Ints<Real>{});
    Mask<Real> is_any_outside{};
    for (int64_t first = 0, size = batch.size; first < size; first += kLanes<Real>) {
      const auto x = edge_clamped_tap(load(batch.x + first), walk.width_);
      const auto y = edge_clamped_tap(load(batch.y + first), walk.height_);
      put(batch.columns[0] + first, to_ints(x.lower));
      put(batch.columns[1] + first, to_ints(x.upper));
      put(batch.slots[0] + first, slot_of(y.lower));
      put(batch.slots[1] + first, slot_of(y.upper));
      const Mask<Real> is_inside = x.inside & y.inside;
      is_any_outside |= ~is_inside;
      put(batch.bins + first,
          to_ints(is_inside) != 0 ? load_word<Ints<Real>>(batch.bins + first) : walk.bins_y_ * walk.bins_x_);
      const Vec<Real> upper_row = (1 - y.fraction) * weight;
      const Vec<Real> lower_row = y.fraction * weight;
      store(batch.weights[0] + first, upper_row * (1 - x.fraction));
      store(batch.weights[1] + first, upper_row * x.fraction);
      store(batch.weights[2] + first, lower_row * (1 - x.fraction));
      store(batch.weights[3] + first, lower_row * x.fraction);
    }
    return movemask(is_any_outside) == 0;
  }

  int32_t height_;
  int32_t width_;
  int32_t bins_y_;
  int32_t bins_x_;
  int32_t ring_size_;
};

}  // namespace driveops::DRIVEOPS_ISA
