// RoI align's gradient as a scatter-add without atomics. A task owns a band of rows of one image in a block of
// channels. It sums channels last in a ring buffer of rows, and writes each row once, when the RoIs have moved past it.
// Every pixel sums in the RoIs' sorted order, whatever the bands.
#include <algorithm>
#include <cstring>

#include "driveops/camera/roi_align/sample_walk.h"
#include "driveops/core/cpu/copy.h"
#include "driveops/core/cpu/rows.h"
#include "driveops/core/workers.h"

namespace driveops::DRIVEOPS_ISA {
namespace {

constexpr int64_t kMaxRingBytes = 4 << 20;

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

  void finish() { advance({band_.end, band_.end}); }

 private:
  [[nodiscard]] Real* slot(int64_t row) const { return slots_ + (row % size_ * ring_slot_stride(map_, kChannels)); }

  void write(int64_t row) const {
    if (row < band_.begin || row >= band_.end) return;
    const MatrixView target(target_ + (row * map_.strides[2]), map_.strides[3], map_.strides[1]);
    if (row < live_.end) {
      copy_matrix(target, {slot(row), kChannels, 1}, map_.sizes[3], num_channels_);
    } else {
      clear_matrix(target, map_.sizes[3], num_channels_);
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

// `gradients` is [bins + 1, kChannels], with zeros in the spare bin.
template <int kChannels, class Real>
void scatter_bins(const SampleWalk<Real>& walk, const RoiLattice& lattice, Range rows, const Real* gradients,
                  Real* ring, int32_t slot_stride) {
  walk.for_each(lattice, rows, [=](const SampleBatch<Real>& batch, int size) DRIVEOPS_INLINE_LAMBDA {
    const RingOffsets<Real, kChannels> offsets(batch, slot_stride);
    for (int lane = 0; lane < size; ++lane) {
      for (int first = 0; first < kChannels; first += kLanes<Real>) {
        const Vec<Real> gradient = load(gradients + offsets.bins[lane] + first);
#pragma GCC unroll 4
        for (int corner = 0; corner < 4; ++corner) {
          accumulate(ring + offsets.corners[corner][lane] + first, broadcast(batch.weights[corner][lane]), gradient);
        }
      }
    }
  });
}

// Bands are as tall as the threads and the ring's memory allow, since a RoI is walked once for each that it meets.
Partition cut_into_bands(const Workers& workers, const RoiProblem& problem, int64_t num_blocks, int64_t slot_bytes) {
  const int64_t height = problem.map.sizes[2];
  const int64_t balanced = std::max<int64_t>(workers.split(height, problem.map.sizes[0] * num_blocks).step, 16);
  const int64_t affordable = std::max<int64_t>(kMaxRingBytes / slot_bytes, 1);
  return {height, problem.max_rows <= affordable ? balanced : std::min(balanced, affordable)};
}

template <class T, int kChannels>
void scatter_rois(const Workers& all_workers, const RoiProblem& problem,
                  const TensorView& grad_crops /* contiguous */) {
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
  const PerWorker<Real> bins(workers, (num_bins + 1) * kChannels);

  workers.run(num_tasks, [&](int64_t task, int worker) {
    const Range band = bands[task % bands.count()];
    const Range channels = blocks[task / bands.count() % blocks.count()];
    const int64_t image = task / bands.count() / blocks.count();
    GradientRing<T, kChannels> ring(rings[worker], ring_size, map, image, channels, band);
    Real* gradients = bins[worker];
    for (int64_t index = problem.image_starts[image]; index < problem.image_starts[image + 1]; ++index) {
      const PlacedRoi& roi = problem.rois[index];
      if (roi.rows.begin >= band.end) break;
      if (roi.rows.end <= band.begin) continue;
      const Range rows{std::max(roi.rows.begin, band.begin - 1), std::min(roi.rows.end, band.end + 1)};
      const T* source = grad_crops.as<T>() + (roi.index * grad_crops.strides[0]) + (channels.begin * num_bins);
      const int64_t first_unset_bin = channels.size() == kChannels ? num_bins : 0;
      std::memset(gradients + (first_unset_bin * kChannels), 0,
                  (num_bins + 1 - first_unset_bin) * kChannels * sizeof(Real));
      copy_matrix({gradients, kChannels, 1}, {source, 1, num_bins}, num_bins, channels.size());
      // The next RoI's gradient lies anywhere.
      const PlacedRoi& next = problem.rois[std::min(index + 1, problem.image_starts[image + 1] - 1)];
      prefetch_row(source + ((next.index - roi.index) * grad_crops.strides[0]), num_bins * channels.size());
      ring.advance(rows);
      scatter_bins<kChannels>(walk, roi.lattice, rows, gradients, rings[worker], slot_stride);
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
  const Workers workers(context, sampling_operations(problem, problem.map));
  dispatch_floating(problem.map.dtype, [&]<class T>() {
    dispatch_ring_channels(problem.map,
                           [&]<int kChannels>() { scatter_rois<T, kChannels>(workers, problem, grad_crops.view()); });
  });
}

}  // namespace driveops::DRIVEOPS_ISA
