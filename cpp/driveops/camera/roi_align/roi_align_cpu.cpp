// RoI align as a bilinear gather, vectorized over channels. A task owns some RoIs of one image in a block of channels.
// It reads the map in place, or transposes its rows into a ring buffer just ahead of the RoIs, which are sorted from
// the top. Upright RoIs are rotated ones at an angle of 0.
#include <algorithm>
#include <cstring>

#include "driveops/camera/roi_align/sample_walk.h"
#include "driveops/core/cpu/copy.h"
#include "driveops/core/cpu/rows.h"
#include "driveops/core/cpu/stream.h"
#include "driveops/core/cpu/transpose.h"
#include "driveops/core/workers.h"

namespace driveops::DRIVEOPS_ISA {
namespace {

// How far prefetches lead: those of rows for a ring, and those of pixels that are read in place.
constexpr int64_t kRowsAhead = 2;
constexpr int64_t kSamplesAhead = 8;
constexpr int64_t kInPlaceChannels = 256;
constexpr int64_t kMaxRingElements = 1 << 24;  // 64 MB for each worker

// Elements from one slot, column and channel to the next.
template <class Stride>
struct PixelStrides {
  int64_t slot;
  int64_t column;
  Stride channel;
};

// Adds the run of samples from `first` on to kVectors of its bin. It calls `between(index)` for each sample.
template <int kVectors, class T, class Stride, class Count, class Between, class Real = RealOf<T>>
DRIVEOPS_INLINE void add_run(const SampleBatch<Real>& batch, int64_t first, int64_t run_size, const T* pixels,
                             PixelStrides<Stride> strides, Count count, Real* sum, const Between& between) {
  Vec<T> sides[2][kVectors] = {};
  for (int64_t index = first; index < first + run_size; ++index) {
    between(index);
#pragma GCC unroll 4
    for (int corner = 0; corner < 4; ++corner) {
      const T* pixel = batch.corner(index, corner, pixels, strides.slot, strides.column);
      const Vec<T> weight = broadcast(batch.weights[corner][index]);
#pragma GCC unroll 16
      for (int vector = 0; vector < kVectors; ++vector) {
        Vec<T>& side = sides[corner % 2][vector];
        side = multiply_add(weight, load_channels(pixel, strides.channel, vector * kLanes<T>, count), side);
      }
    }
  }
#pragma GCC unroll 16
  for (int vector = 0; vector < kVectors; ++vector, sum += kLanes<T>)
    store(sum, load(sum) + (sides[0][vector] + sides[1][vector]));
}

// `pixels` is the first of `num_channels` channels of one image of `map`, and `sums` is [bins + 1, pitch].
template <class T, class Stride, class Real = RealOf<T>>
[[gnu::noinline]] void sum_from_map(const SampleBatch<Real>& batch, const TensorView& map, const T* pixels,
                                    Stride channel_stride, int64_t num_channels, Real* sums, int64_t pitch) {
  const PixelStrides<Stride> strides{map.strides[2], map.strides[3], channel_stride};
  const int64_t step = map.strides[1];
  for (int64_t first = 0, size = batch.size, run_size = batch.run_size; first < size; first += run_size) {
    Real* sum = sums + (batch.bins[first] * pitch);
    for_each_span<T>(num_channels, [&]<int kVectors>(int64_t channel, auto count) DRIVEOPS_INLINE_LAMBDA {
      const T* span = pixels + (channel * step);
      const auto prefetch_later = [&](int64_t index) DRIVEOPS_INLINE_LAMBDA {
        if constexpr (std::is_same_v<Stride, UnitStride>) {
          if (index + kSamplesAhead >= size) return;
#pragma GCC unroll 4
          for (int corner = 0; corner < 4; ++corner) {
            const T* pixel = batch.corner(index + kSamplesAhead, corner, span, strides.slot, strides.column);
            for (int element = 0; element < kVectors * kLanes<T>; element += kCacheLineBytes / sizeof(T))
              prefetch(pixel + element);
          }
        }
      };
      add_run<kVectors>(batch, first, run_size, span, strides, count, sum + channel, prefetch_later);
    });
  }
}

// Prefetches the rows of a block of channels two cache lines at a time, so that they arrive while a loop computes.
// A processor drops most of a burst of prefetches, or stalls on it.
template <class T, int kChannels>
class RowPrefetcher {
 public:
  RowPrefetcher() = default;
  RowPrefetcher(const T* pixels, const TensorView& map, int64_t num_channels)
      : pixels_(pixels), map_(&map), last_channel_(num_channels - 1) {}

  // What it has already prefetched of these rows is skipped.
  DRIVEOPS_INLINE void aim_at(Range rows) {
    end_run_ = rows.end * kChannels;
    if (next_run_ > rows.begin * kChannels) return;
    next_run_ = rows.begin * kChannels;
    next_ = end_;
  }

  DRIVEOPS_INLINE void step() {
    if (next_ >= end_) [[unlikely]] {
      if (next_run_ >= end_run_) return;
      next_ = pixels_ + (next_run_ / kChannels * map_->strides[2]) +
              (minimum(next_run_ % kChannels, last_channel_) * map_->strides[1]);
      end_ = next_ + map_->sizes[3];
      ++next_run_;
    }
    prefetch(next_);
    prefetch(next_ + kLine);
    next_ += 2 * kLine;
  }

 private:
  static constexpr int64_t kLine = kCacheLineBytes / sizeof(T);

  const T* pixels_ = nullptr;
  const TensorView* map_ = nullptr;
  int64_t last_channel_ = 0;
  int64_t next_run_ = 0;  // a run is one channel of one row
  int64_t end_run_ = 0;
  const T* next_ = nullptr;
  const T* end_ = nullptr;
};

// `sums` is [bins + 1, kChannels].
template <int kChannels, class T, class Real>
[[gnu::noinline]] void sum_from_ring(const SampleBatch<Real>& batch, const Real* ring, int64_t slot_stride, Real* sums,
                                     RowPrefetcher<T, kChannels>& prefetcher) {
  constexpr int kVectors = std::min(kChannels / kLanes<Real>, 4);
  RowPrefetcher<T, kChannels> ahead = prefetcher;  // in registers
  for (int64_t first = 0, size = batch.size, run_size = batch.run_size; first < size; first += run_size) {
    Real* sum = sums + (batch.bins[first] * int64_t{kChannels});
    for (int channel = 0; channel < kChannels; channel += kVectors * kLanes<Real>) {
      add_run<kVectors>(batch, first, run_size, ring + channel, PixelStrides<UnitStride>{slot_stride, kChannels, {}},
                        AllLanes{}, sum + channel, [&](int64_t) DRIVEOPS_INLINE_LAMBDA { ahead.step(); });
    }
  }
  prefetcher = ahead;
}

// Transposes `sums`, [bins, pitch], into `crop`, [channels, bins], and clears them. Both have room for whole tiles.
template <class T>
[[gnu::noinline]] void take_sums(T* crop, RealOf<T>* sums, int64_t pitch, int64_t num_bins, int64_t num_channels) {
  constexpr int kSide = kLanes<T>;
  // The last tile comes first, since its rows run over into the next channel.
  for (int64_t channel = 0; channel < num_channels; channel += kSide) {
    for (int64_t bin = (num_bins - 1) / kSide * kSide; bin >= 0; bin -= kSide) {
      RealOf<T>* source = sums + (bin * pitch) + channel;
      Vec<T> tile[kSide];
      load_transposed(tile, source, pitch);
#pragma GCC unroll 16
      for (int row = 0; row < kSide; ++row) {
        store(source + (row * pitch), Vec<T>{});
        store(crop + ((channel + row) * num_bins) + bin, tile[row]);
      }
    }
  }
}

template <class T>
class Cropper {
 public:
  using Real = RealOf<T>;

  Cropper(const Workers& workers, const RoiProblem& problem, int64_t block_channels, int64_t max_roi_ranges)
      : problem_(problem),
        blocks_{problem.map.sizes[1], block_channels},
        num_bins_(problem.crops.sizes[2] * problem.crops.sizes[3]),
        roi_ranges_(std::min(workers.split(problem.crops.sizes[0], blocks_.count()).count(), max_roi_ranges)),
        workers_(workers.limited_to(blocks_.count() * roi_ranges_)),
        sums_(workers_, num_sums()),
        staged_(workers_, num_sums()) {}

  [[nodiscard]] const Workers& workers() const { return workers_; }

  // Elements from one bin's sums to the next. Long rows are padded, to put them in different sets of the cache.
  [[nodiscard]] int64_t pitch() const { return blocks_.step + (blocks_.step > kMaxRingChannels ? 16 : 0); }

  // Writes all crops. `start(channels, worker)` begins a task, and returns the function `(roi, sums)` that adds
  // the samples of each of its RoIs, in sorted order, to cleared bins.
  template <class Start>
  void run(const Start& start) const {
    const TensorView& crops = problem_.crops;
    const Partition ranges{crops.sizes[0], ceil_div(crops.sizes[0], roi_ranges_)};
    const bool streams = is_streamed(crops);
    workers_.map_pages(crops);
    workers_.run(ranges.count() * blocks_.count(), [&](int64_t task, int worker) {
      const Range rois = ranges[task / blocks_.count()];
      const Range channels = blocks_[task % blocks_.count()];
      Real* sums = sums_[worker];
      std::memset(sums, 0, num_sums() * sizeof(Real));
      auto sum_roi = start(channels, worker);  // NOLINT(misc-const-correctness): some keep state
      for (int64_t index = rois.begin; index < rois.end; ++index) {
        const PlacedRoi& roi = problem_.rois[index];
        T* target = crops.as<T>() + (roi.index * crops.strides[0]) + (channels.begin * num_bins_);
        if (!streams) prefetch_row(target, num_bins_ * channels.size());
        sum_roi(roi, sums);
        take_sums(staged_[worker], sums, pitch(), num_bins_, channels.size());
        write_bytes(target, staged_[worker], num_bins_ * channels.size() * sizeof(T), streams);
      }
      finish_streaming();
    });
  }

 private:
  [[nodiscard]] int64_t num_sums() const { return round_up(num_bins_ + 1, kLanes<T>) * pitch(); }

  const RoiProblem& problem_;
  Partition blocks_;
  int64_t num_bins_;
  int64_t roi_ranges_;
  Workers workers_;
  PerWorker<Real> sums_;
  PerWorker<T> staged_;
};

// Reads the map where it lies: for channels-last maps, and for samples too few to repay a transposition.
template <class T>
void crop_in_place(const Workers& workers, const RoiProblem& problem) {
  const TensorView& map = problem.map;
  // Strided channels each have cache lines of their own, which must last from one sample to the next.
  const int64_t block_channels =
      std::min(round_up(map.sizes[1], kLanes<T>), map.strides[1] == 1 ? kInPlaceChannels : kLanes<T>);
  const SampleWalk<RealOf<T>> walk(problem, map.sizes[2]);
  const Cropper<T> cropper(workers, problem, block_channels, problem.crops.sizes[0]);
  dispatch_stride(map.strides[1], map.sizes[1], [&](auto stride) {
    cropper.run([&](Range channels, int) {
      return [&, channels](const PlacedRoi& roi, RealOf<T>* sums) {
        const T* data = map.as<T>() + (roi.image * map.strides[0]) + (channels.begin * map.strides[1]);
        walk.for_each(roi, roi.rows, static_cast<RealOf<T>>(roi.lattice.sample_weight()), [&](const auto& batch) {
          sum_from_map(batch, map, data, stride, channels.size(), sums, cropper.pitch());
        });
      };
    });
  });
}

// Transposes each row of the map into a ring, just before the first RoI that reads it.
template <class T, int kChannels>
class MapRing {
 public:
  using Real = RealOf<T>;

  MapRing(const TensorView& map, Range channels, Real* slots, int64_t size, const SampleWalk<Real>& walk)
      : map_(map), channels_(channels), slots_(slots), size_(size), walk_(walk) {}

  void operator()(const PlacedRoi& roi, Real* sums) {
    const T* pixels = map_.as<T>() + (roi.image * map_.strides[0]) + (channels_.begin * map_.strides[1]);
    if (roi.image != image_) {
      image_ = roi.image;
      next_row_ = 0;
      prefetcher_ = {pixels, map_, channels_.size()};
    }
    const int64_t slot_stride = ring_slot_stride(map_, kChannels);
    for (next_row_ = std::max(next_row_, roi.first_live_row); next_row_ < roi.rows.end; ++next_row_)
      load_row(slots_ + (next_row_ % size_ * slot_stride), pixels + (next_row_ * map_.strides[2]));
    prefetcher_.aim_at({next_row_, std::min(next_row_ + kRowsAhead, map_.sizes[2])});
    walk_.for_each(
        roi, roi.rows, static_cast<RealOf<T>>(roi.lattice.sample_weight()),
        [&](const SampleBatch<Real>& batch) { sum_from_ring(batch, slots_, slot_stride, sums, prefetcher_); });
  }

 private:
  void load_row(Real* slot, const T* row) const {
    if (map_.strides[3] == 1)
      return load_channels_last<kChannels>(slot, row, map_.strides[1], map_.sizes[3], channels_.size());
    copy_matrix({slot, kChannels, 1}, {row, map_.strides[3], map_.strides[1]}, map_.sizes[3], channels_.size());
  }

  const TensorView& map_;
  Range channels_;
  Real* slots_;
  int64_t size_;
  const SampleWalk<Real>& walk_;
  int64_t image_ = -1;
  int64_t next_row_ = 0;
  RowPrefetcher<T, kChannels> prefetcher_;
};

template <class T, int kChannels>
void crop_through_ring(const Workers& workers, const RoiProblem& problem) {
  using Real = RealOf<T>;
  const TensorView& map = problem.map;
  const int64_t ring_size = problem.max_rows;
  const int32_t slot_stride = ring_slot_stride(map, kChannels);
  const SampleWalk<Real> walk(problem, ring_size);
  // Neighbouring ranges of RoIs both transpose a ring's height of rows. Short ones are only for idle workers.
  const int64_t num_ranges =
      std::clamp(ceil_div(workers.count(), ceil_div(map.sizes[1], kChannels)),
                 map.sizes[0] * ceil_div(map.sizes[2], 4 * ring_size), map.sizes[0] * (map.sizes[2] / ring_size));
  const Cropper<T> cropper(workers, problem, kChannels, num_ranges);
  const PerWorker<Real> rings(cropper.workers(), ring_size * slot_stride);
  cropper.run([&](Range channels, int worker) {
    Real* ring = rings[worker];
    if (channels.size() < kChannels) std::memset(ring, 0, ring_size * slot_stride * sizeof(Real));
    return MapRing<T, kChannels>(map, channels, ring, ring_size, walk);
  });
}

bool suits_ring(const RoiProblem& problem) {
  // A strided sample costs about as much as transposing this many pixels.
  constexpr double kPixelsPerSample = 16;
  const TensorView& map = problem.map;
  const auto num_pixels = static_cast<double>(map.sizes[0] * map.sizes[2] * map.sizes[3]);
  return map.strides[1] != 1 && map.sizes[1] >= 4 && problem.num_samples * kPixelsPerSample > num_pixels &&
         problem.max_rows * ring_slot_stride(map, kMaxRingChannels) <= kMaxRingElements;
}

}  // namespace

void roi_align_cpu(Context& context, const RoiProblem& problem) {
  const TensorView& map = problem.map;
  if (map.numel() == 0) {
    clear_tensor(context, problem.crops);
    return;
  }
  const Workers workers(context, sampling_operations(problem, problem.crops));
  dispatch_floating(map.dtype, [&]<class T>() {
    const auto through_ring = [&](const RoiProblem& placed) {
      dispatch_ring_channels(map, [&]<int kChannels>() { crop_through_ring<T, kChannels>(workers, placed); });
    };
    if (!context.is_planning()) return suits_ring(problem) ? through_ring(problem) : crop_in_place<T>(workers, problem);
    // The RoIs choose the path and the ring's height, and a lower ring may have more workers.
    crop_in_place<T>(workers, problem);
    for (RoiProblem each = problem; each.max_rows <= map.sizes[2] && suits_ring(each); ++each.max_rows)
      through_ring(each);
  });
}

}  // namespace driveops::DRIVEOPS_ISA
