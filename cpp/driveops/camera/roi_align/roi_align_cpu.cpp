// RoI align as a bilinear gather, vectorized over channels. A task owns some RoIs of one image in a block of channels.
// It reads the map in place, or transposes its rows into a ring buffer just ahead of the RoIs, which are sorted from
// the top. Upright RoIs are rotated ones at an angle of 0.
#include <algorithm>
#include <cstring>

#include "driveops/camera/roi_align/sample_walk.h"
#include "driveops/core/cpu/copy.h"
#include "driveops/core/cpu/rows.h"
#include "driveops/core/workers.h"

namespace driveops::DRIVEOPS_ISA {
namespace {

constexpr int64_t kInPlaceChannels = 256;
constexpr int64_t kMaxRingElements = 1 << 24;  // 64 MB for each worker

template <class T, class Stride, class Real = RealOf<T>>
DRIVEOPS_INLINE void add_sample(const SampleBatch<Real>& batch, int lane, const T* const (&corners)[4],
                                Stride channel_stride, int64_t num_channels, Real* sum) {
  const Vec<T> weights[4] = {broadcast(batch.weights[0][lane]), broadcast(batch.weights[1][lane]),
                             broadcast(batch.weights[2][lane]), broadcast(batch.weights[3][lane])};
  for_each_vector<T>(num_channels, [&](int64_t first, auto count) DRIVEOPS_INLINE_LAMBDA {
    store(sum + first, load(sum + first) + weighted_sum_rows(corners, weights, channel_stride, first, count));
  });
}

// `pixels` is the first of `num_channels` channels of one image of `map`, and `sums` is [bins + 1, pitch].
template <class T, class Stride, class Real = RealOf<T>>
void sum_from_map(const SampleWalk<Real>& walk, const PlacedRoi& roi, const TensorView& map, const T* pixels,
                  Stride channel_stride, int64_t num_channels, Real* sums, int64_t pitch) {
  const int64_t row_stride = map.strides[2];
  const int64_t column_stride = map.strides[3];
  walk.for_each(roi.lattice, roi.rows, [=](const SampleBatch<Real>& batch, int size) DRIVEOPS_INLINE_LAMBDA {
    for (int lane = 0; lane < size; ++lane) {
      const auto pixel = [&](int corner) DRIVEOPS_INLINE_LAMBDA {
        return pixels + (batch.slots[corner / 2][lane] * row_stride) +
               (batch.columns[corner % 2][lane] * column_stride);
      };
      const T* const corners[4] = {pixel(0), pixel(1), pixel(2), pixel(3)};
      add_sample(batch, lane, corners, channel_stride, num_channels, sums + (batch.bins[lane] * pitch));
    }
  });
}

// `sums` is [bins + 1, kChannels].
template <int kChannels, class Real>
void sum_from_ring(const SampleWalk<Real>& walk, const PlacedRoi& roi, const Real* ring, int32_t slot_stride,
                   Real* sums) {
  walk.for_each(roi.lattice, roi.rows, [=](const SampleBatch<Real>& batch, int size) DRIVEOPS_INLINE_LAMBDA {
    const RingOffsets<Real, kChannels> offsets(batch, slot_stride);
    for (int lane = 0; lane < size; ++lane) {
      const Real* const corners[4] = {ring + offsets.corners[0][lane], ring + offsets.corners[1][lane],
                                      ring + offsets.corners[2][lane], ring + offsets.corners[3][lane]};
      add_sample(batch, lane, corners, UnitStride{}, kChannels, sums + offsets.bins[lane]);
    }
  });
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
        sums_(workers_, (num_bins_ + 1) * block_channels) {}

  [[nodiscard]] const Workers& workers() const { return workers_; }

  // Writes all crops. `start(channels, worker)` begins a task, and returns the function `(roi, sums)` that adds
  // the samples of each of its RoIs, in sorted order, to cleared bins.
  template <class Start>
  void run(const Start& start) const {
    const TensorView& crops = problem_.crops;
    const Partition ranges{crops.sizes[0], ceil_div(crops.sizes[0], roi_ranges_)};
    workers_.map_pages(crops);
    workers_.run(ranges.count() * blocks_.count(), [&](int64_t task, int worker) {
      const Range rois = ranges[task / blocks_.count()];
      const Range channels = blocks_[task % blocks_.count()];
      Real* sums = sums_[worker];
      auto sum_roi = start(channels, worker);  // NOLINT(misc-const-correctness): some keep state
      for (int64_t index = rois.begin; index < rois.end; ++index) {
        const PlacedRoi& roi = problem_.rois[index];
        std::memset(sums, 0, (num_bins_ + 1) * blocks_.step * sizeof(Real));
        const T* target = crops.as<T>() + (roi.index * crops.strides[0]) + (channels.begin * num_bins_);
        prefetch_row(target, num_bins_ * channels.size());
        sum_roi(roi, sums);
        copy_matrix({target, 1, num_bins_}, {sums, blocks_.step, 1}, num_bins_, channels.size());
      }
    });
  }

 private:
  const RoiProblem& problem_;
  Partition blocks_;
  int64_t num_bins_;
  int64_t roi_ranges_;
  Workers workers_;
  PerWorker<Real> sums_;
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
        sum_from_map(walk, roi, map, data, stride, channels.size(), sums, block_channels);
      };
    });
  });
}

// Transposes each row of the map into a ring, just before the first RoI that reads it.
template <class T, int kChannels>
void crop_through_ring(const Workers& workers, const RoiProblem& problem) {
  using Real = RealOf<T>;
  const TensorView& map = problem.map;
  const int64_t ring_size = problem.max_rows;
  const int32_t slot_stride = ring_slot_stride(map, kChannels);
  const SampleWalk<Real> walk(problem, ring_size);
  // Ranges of RoIs closer together than the ring is tall would transpose mostly the same rows.
  const Cropper<T> cropper(workers, problem, kChannels, map.sizes[0] * ceil_div(map.sizes[2], 4 * ring_size));
  const PerWorker<Real> rings(cropper.workers(), ring_size * slot_stride);
  cropper.run([&](Range channels, int worker) {
    Real* ring = rings[worker];
    if (channels.size() < kChannels) std::memset(ring, 0, ring_size * slot_stride * sizeof(Real));
    return [&, channels, ring, image = int64_t{-1}, next_row = int64_t{0}](const PlacedRoi& roi, Real* sums) mutable {
      next_row = roi.image == image ? std::max(next_row, roi.rows.begin) : roi.rows.begin;
      image = roi.image;
      for (; next_row < roi.rows.end; ++next_row) {
        const T* row =
            map.as<T>() + (image * map.strides[0]) + (channels.begin * map.strides[1]) + (next_row * map.strides[2]);
        copy_matrix({ring + (next_row % ring_size * slot_stride), kChannels, 1}, {row, map.strides[3], map.strides[1]},
                    map.sizes[3], channels.size());
      }
      sum_from_ring<kChannels>(walk, roi, ring, slot_stride, sums);
    };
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
