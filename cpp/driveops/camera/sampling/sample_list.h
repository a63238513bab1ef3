// The inner loops of the CPU's bilinear sampler. Samples are listed as a structure of arrays before any is read, so
// that their geometry is vectorized and many rows can be prefetched.
#pragma once

#include <cstdint>

#include "driveops/camera/sampling/sample.h"
#include "driveops/core/cpu/simd.h"
#include "driveops/core/workers.h"

namespace driveops::DRIVEOPS_ISA {

// The rows that a list's samples belong to, equally many to each: [num_queries, num_heads, channels].
template <class Real>
struct ListedRows {
  Real* data;
  int64_t num_queries;
  int64_t pitch;  // from one query to the next; its heads are adjacent
  int64_t num_heads;
};

// Each field of all samples in an array, padded to whole vectors. Rows are addresses here. Samples of one corner
// have only `first`, `inside` and `weight`, and the last two serve as `contributes` and `corners`.
template <class Real>
struct SampleFields {
  using Bits = LaneOf<Mask<Real>>;

  int64_t* first;
  int64_t* down;
  Bits* inside;
  Real* weight;
  Real* fraction_x;
  Real* fraction_y;
  Real* scale_x;
  Real* scale_y;
  Bits* contributes;  // a bit per corner, worked out from the above
  Real* corners;      // [samples, corners]: a factor for each, or a dot product
};

DRIVEOPS_INLINE int64_t padded(int64_t num_samples) { return round_up(num_samples, kLanes<float>); }

struct PrefetchHint {
  const char* positions = nullptr;
  int64_t bytes_each = 0;
};

// A view of a worker's memory.
template <class Real>
class SampleList {
 public:
  // Appends `sample_at(0)` to `sample_at(count - 1)`, which read the map of `level`.
  template <int kCorners = 4, class SampleAt>
  DRIVEOPS_INLINE void append(int64_t count, int64_t level, const SampleAt sample_at) {
    write<kCorners>(size_, 1, count, level, sample_at);
    size_ += count;
  }

  // Appends `sample_at(index, level)` for each level of each index below `count`.
  template <class SampleAt>
  DRIVEOPS_INLINE void append_levels(int64_t count, Range levels, const SampleAt sample_at) {
    for (int64_t level = levels.begin; level < levels.end; ++level) {
      write<4>(size_ + level - levels.begin, levels.size(), count, level,
               [=](int64_t index) DRIVEOPS_INLINE_LAMBDA { return sample_at(index, level); });
    }
    size_ += count * levels.size();
  }

  // Where the next list's positions lie. Samples of one corner have no rows worth prefetching, so `interpolate`
  // prefetches those.
  DRIVEOPS_INLINE void set_prefetch_hint(const void* positions, int64_t bytes_each) {
    prefetch_hint_ = {static_cast<const char*>(positions), bytes_each};
  }

  // Sets each row to the sum of its samples.
  void interpolate(const ListedRows<Real>& rows) const;

  // Sets `weights`, [samples], and for four corners `positions`, [samples, 2], from the gradient of the rows. Both have
  // room for `padded(samples)`.
  void sample_gradients(const ListedRows<const Real>& gradient, Real* weights, Real* positions) const;

  // Scatter-adds the gradient of the rows into the one map, which is of Real: to some of its rows, and of their
  // channels.
  void scatter_add(const ListedRows<const Real>& gradient, Range map_rows, Range channels) const;

 private:
  template <class>
  friend class SampleLists;

  SampleList(const MapRows& maps, int num_corners, char* memory, int64_t capacity);

  template <int kCorners, class SampleAt>
  DRIVEOPS_INLINE void write(int64_t begin, int64_t step, int64_t count, int64_t level,
                             const SampleAt sample_at) const {
    const SampleFields<Real> to = fields_;
    const auto base = reinterpret_cast<intptr_t>(maps_.of_level(level));
    const int64_t row_bytes = row_bytes_;
    DRIVEOPS_IVDEP
    for (int64_t index = 0; index < count; ++index) {
      const Sample<Real> sample = sample_at(index);
      const int64_t slot = begin + (index * step);
      to.first[slot] = base + (sample.first * row_bytes);
      to.inside[slot] = sample.inside;
      to.weight[slot] = sample.weight;
      if constexpr (kCorners == 1) continue;
      to.down[slot] = sample.down * row_bytes;
      to.fraction_x[slot] = sample.fraction_x;
      to.fraction_y[slot] = sample.fraction_y;
      to.scale_x[slot] = sample.scale_x;
      to.scale_y[slot] = sample.scale_y;
    }
  }

  const MapRows& maps_;
  int num_corners_;
  int64_t row_bytes_;
  SampleFields<Real> fields_;
  PrefetchHint prefetch_hint_;
  int64_t size_ = 0;
};

// A list for each worker.
template <class Real>
class SampleLists {
 public:
  // Samples have 4 corners, or only the first.
  SampleLists(const Workers& workers, const MapRows& maps, int num_corners, int64_t capacity);

  // Empty.
  SampleList<Real> operator[](int worker) const { return {maps_, num_corners_, memory_[worker], capacity_}; }

 private:
  MapRows maps_;
  int num_corners_;
  int64_t capacity_;
  PerWorker<char> memory_;
};

}  // namespace driveops::DRIVEOPS_ISA
