// RoI align's gradient as a scatter-add without atomics. A task owns a band of rows of one image in a block of
// channels. It sums channels last in a ring buffer of rows, and writes each row once, when the RoIs have moved past it.
// Every pixel sums in the RoIs' sorted order, whatever the bands. A maximum's gradient is masked by its argmax.
#include <algorithm>
#include <cstring>
#include <optional>

#include "driveops/camera/roi_align/sample_walk.h"
#include "driveops/core/cpu/copy.h"
#include "driveops/core/cpu/rows.h"
#include "driveops/core/cpu/stream.h"
#include "driveops/core/cpu/transpose.h"
#include "driveops/core/workers.h"

namespace driveops::DRIVEOPS_ISA {
namespace {

constexpr int64_t kMaxRingBytes = 4 << 20;

// Transposes a slot of a ring into the `num_channels` planes of a row, whose cache lines it streams out whole.
template <int kChannels, class T>
[[gnu::noinline]] void stream_row(T* row, int64_t channel_stride, int64_t num_channels, int64_t width,
                                  const RealOf<T>* slot) {
  constexpr int kSide = kLanes<T>;
  constexpr int kLine = kCacheLineBytes / sizeof(T);
  for (int64_t column = 0; column < width; column += kLine) {
    for (int64_t first = 0; first < num_channels; first += kSide) {
      alignas(kCacheLineBytes) T lines[kSide][kLine];
#pragma GCC unroll 2
      for (int part = 0; part < kLine; part += kSide) {
        Vec<T> tile[kSide];
        load_transposed(tile, slot + ((column + part) * kChannels) + first, kChannels);
#pragma GCC unroll 16
        for (int channel = 0; channel < kSide; ++channel) store(lines[channel] + part, tile[channel]);
      }
      for (int channel = 0; channel < minimum<int64_t>(kSide, num_channels - first); ++channel) {
        T* line = row + ((first + channel) * channel_stride) + column;
        stream_bytes(__builtin_assume_aligned(line, kCacheLineBytes), lines[channel], kCacheLineBytes);
      }
    }
  }
}

// The same for a row whose pixels hold their channels together.
template <int kChannels, class T>
void stream_pixels(T* row, int64_t pixel_stride, int64_t width, const RealOf<T>* slot) {
  for (int64_t column = 0; column < width; ++column) {
    alignas(kCacheLineBytes) T pixel[kChannels];
    for (int first = 0; first < kChannels; first += kLanes<T>)
      store(pixel + first, load(slot + (column * kChannels) + first));
    stream_bytes(__builtin_assume_aligned(row + (column * pixel_stride), kCacheLineBytes), pixel, sizeof(pixel));
  }
}

// The sums for some consecutive rows of a band.
template <class T, int kChannels>
class GradientRing {
 public:
  using Real = RealOf<T>;

  GradientRing(Real* slots, int64_t size, const TensorView& map, int64_t image, Range channels, Range band)
      : slots_(slots),
        size_(size),
        map_(map),
        target_(map.as<T>() + (image * map.strides[0]) + (channels.begin * map.strides[1])),
        num_channels_(channels.size()),
        band_(band),
        live_{band.begin - 1, band.begin - 1} {}

  // Makes `rows` the ones to sum in. Their start never moves up.
  void advance(Range rows) {
    for (; live_.begin < rows.begin; ++live_.begin) write(live_.begin);
    for (live_.end = std::max(live_.end, live_.begin); live_.end < rows.end; ++live_.end) {
      std::memset(slot(live_.end), 0, ring_slot_stride(map_, kChannels) * sizeof(Real));
    }
  }

  void finish() {
    advance({band_.end, band_.end});
    finish_streaming();
  }

 private:
  [[nodiscard]] Real* slot(int64_t row) const { return slots_ + (row % size_ * ring_slot_stride(map_, kChannels)); }

  void write(int64_t row) const {
    if (row < band_.begin || row >= band_.end) return;
    T* first = target_ + (row * map_.strides[2]);
    const MatrixView target(first, map_.strides[3], map_.strides[1]);
    const int64_t width = map_.sizes[3];
    const bool streams = is_streamed(map_);
    const auto are_whole_lines = [&](int64_t elements) {
      return (reinterpret_cast<uintptr_t>(first) | (elements * sizeof(T))) % kCacheLineBytes == 0;
    };
    if (row >= live_.end) {
      (streams ? stream_zero_matrix : clear_matrix)(target, width, num_channels_);
    } else if (streams && map_.strides[3] == 1 && are_whole_lines(width)) {
      stream_row<kChannels>(first, map_.strides[1], num_channels_, width, slot(row));
    } else if (streams && map_.strides[1] == 1 && are_whole_lines(map_.strides[3] | kChannels) &&
               num_channels_ == kChannels) {
      stream_pixels<kChannels>(first, map_.strides[3], width, slot(row));
    } else {
      (streams ? stream_matrix : copy_matrix)(target, {slot(row), kChannels, 1}, width, num_channels_);
    }
  }

  Real* slots_;
  int64_t size_;
  const TensorView& map_;
  T* target_;
  int64_t num_channels_;
  Range band_;
  Range live_;
};

// One RoI's gradient and argmax in a block of channels, as [bins + 1, kChannels]. The spare bin has zeros.
template <class T, int kChannels>
struct CropGradient {
  RealOf<T>* values;
  int32_t* argmax;
  // Those of the next RoI, which lie anywhere, to prefetch
  const T* next_values;
  const int32_t* next_argmax;
  int64_t samples_per_bin;
};

template <bool kIsMax, class T, int kChannels, class Real>
[[gnu::noinline]] void scatter_bins(const SampleBatch<Real>& batch, const CropGradient<T, kChannels> crop, Real* ring,
                                    int64_t slot_stride) {
  constexpr int kVectors = kChannels / kLanes<Real>;
  int32_t sample = 0;  // in its bin
  for (int64_t first = 0, size = batch.size, run_size = batch.run_size; first < size; first += run_size) {
    const int64_t bin = batch.bins[first] * int64_t{kChannels};
    prefetch_row(crop.next_values + bin, kChannels);
    if constexpr (kIsMax) prefetch_row(crop.next_argmax + bin, kChannels);
    Vec<Real> gradient[kVectors];
#pragma GCC unroll 16
    for (int vector = 0; vector < kVectors; ++vector)
      gradient[vector] = load(crop.values + bin + (vector * kLanes<Real>));
    for (int64_t index = first; index < first + run_size; ++index) {
      Vec<Real> share[kVectors];
#pragma GCC unroll 16
      for (int vector = 0; vector < kVectors; ++vector) {
        share[vector] = gradient[vector];
        if constexpr (kIsMax)
          share[vector] =
              load_ints<Real>(crop.argmax + bin + (vector * kLanes<Real>), AllLanes{}) == sample ? share[vector] : 0;
      }
      sample = sample + 1 < crop.samples_per_bin ? sample + 1 : 0;
      Real* corners[4];
#pragma GCC unroll 4
      for (int corner = 0; corner < 4; ++corner)
        corners[corner] = batch.corner(index, corner, ring, slot_stride, kChannels);
#pragma GCC unroll 4
      for (int corner = 0; corner < 4; ++corner) {
        const Real weight = batch.weights[corner][index];
        if (kIsMax && weight == 0) continue;
#pragma GCC unroll 16
        for (int vector = 0; vector < kVectors; ++vector)
          accumulate(corners[corner] + (vector * kLanes<Real>), broadcast(weight), share[vector]);
      }
    }
  }
}

// Bands are as tall as the threads and the ring's memory allow, since a RoI is walked once for each that it meets.
Partition cut_into_bands(const Workers& workers, const RoiProblem& problem, int64_t num_blocks, int64_t slot_bytes) {
  const int64_t height = problem.map.sizes[2];
  const int64_t balanced = std::max<int64_t>(workers.split(height, 4 * problem.map.sizes[0] * num_blocks).step, 16);
  const int64_t affordable = std::max<int64_t>(kMaxRingBytes / slot_bytes, 1);
  return {height, problem.max_rows <= affordable ? balanced : std::min(balanced, affordable)};
}

// The crops and their argmax are contiguous.
template <class T, int kChannels>
void scatter_rois(const Workers& all_workers, const RoiProblem& problem) {
  const TensorView& grad_crops = problem.crops;
  using Real = RealOf<T>;
  const TensorView& map = problem.map;
  const int64_t num_bins = grad_crops.strides[1];
  const int32_t slot_stride = ring_slot_stride(map, kChannels);
  const Partition blocks{map.sizes[1], kChannels};
  const Partition bands = cut_into_bands(all_workers, problem, blocks.count(), slot_stride * sizeof(Real));
  const int64_t num_tasks = map.sizes[0] * blocks.count() * bands.count();
  // A row above and one below the band take the taps that belong to other bands.
  const int64_t ring_size = std::min(problem.max_rows, bands.step + 2);
  const Workers workers = all_workers.limited_to(num_tasks);
  const SampleWalk<Real> walk(problem, ring_size);
  const PerWorker<Real> rings(workers, ring_size * slot_stride);
  const int64_t crop_size = (num_bins + 1) * kChannels;
  const int32_t* argmax = problem.argmax != nullptr ? problem.argmax->as<int32_t>() : nullptr;
  const PerWorker<Real> gradients(workers, crop_size);
  const PerWorker<int32_t> winners(workers, argmax != nullptr ? crop_size : 0);

  workers.run(num_tasks, [&](int64_t task, int worker) {
    const Range band = bands[task % bands.count()];
    const Range channels = blocks[task / bands.count() % blocks.count()];
    const int64_t image = task / bands.count() / blocks.count();
    GradientRing<T, kChannels> ring(rings[worker], ring_size, map, image, channels, band);
    CropGradient<T, kChannels> crop{gradients[worker], winners[worker], nullptr, nullptr, 0};
    std::memset(crop.values, 0, crop_size * sizeof(Real));
    if (argmax != nullptr) std::memset(crop.argmax, 0, crop_size * sizeof(int32_t));
    const auto start_of = [&](const PlacedRoi& roi) {
      return (roi.index * grad_crops.strides[0]) + (channels.begin * num_bins);
    };
    const auto scatter =
        argmax != nullptr ? scatter_bins<true, T, kChannels, Real> : scatter_bins<false, T, kChannels, Real>;
    for (int64_t index = problem.image_starts[image]; index < problem.image_starts[image + 1]; ++index) {
      const PlacedRoi& roi = problem.rois[index];
      if (roi.rows.begin >= band.end) break;
      if (roi.rows.end <= band.begin) continue;
      const Range rows{std::max(roi.rows.begin, band.begin - 1), std::min(roi.rows.end, band.end + 1)};
      const int64_t next = start_of(problem.rois[std::min(index + 1, problem.image_starts[image + 1] - 1)]);
      load_channels_last<kChannels>(crop.values, grad_crops.as<T>() + start_of(roi), num_bins, num_bins,
                                    channels.size());
      crop.next_values = grad_crops.as<T>() + next;
      if (argmax != nullptr) {
        copy_matrix({crop.argmax, DType::kInt32, kChannels, 1}, {argmax + start_of(roi), DType::kInt32, 1, num_bins},
                    num_bins, channels.size());
        crop.next_argmax = argmax + next;
        crop.samples_per_bin =
            static_cast<int64_t>(roi.lattice.along_row.samples_per_bin * roi.lattice.along_column.samples_per_bin);
      }
      ring.advance(rows);
      const auto weight = static_cast<Real>(argmax != nullptr ? 1 : roi.lattice.sample_weight());
      walk.for_each(roi, rows, weight,
                    [&](const SampleBatch<Real>& batch) { scatter(batch, crop, rings[worker], slot_stride); });
    }
    ring.finish();
  });
}

}  // namespace

void roi_align_backward_cpu(Context& context, const RoiProblem& problem) {
  if (problem.crops.numel() == 0) {
    clear_tensor(context, problem.map);
    return;
  }
  const DenseTensor grad_crops(context, problem.crops, problem.crops.dtype);
  std::optional<DenseTensor> argmax;
  if (problem.argmax != nullptr) argmax.emplace(context, *problem.argmax, DType::kInt32);
  RoiProblem dense = problem;
  dense.crops = grad_crops.view();
  dense.argmax = argmax ? &argmax->view() : nullptr;
  const Workers workers(context, sampling_operations(problem, problem.map));
  dispatch_floating(problem.map.dtype, [&]<class T>() {
    dispatch_ring_channels(problem.map, [&]<int kChannels>() { scatter_rois<T, kChannels>(workers, dense); });
  });
}

}  // namespace driveops::DRIVEOPS_ISA
