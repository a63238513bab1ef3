// A task owns a chunk of points in a range of channels. It lists the lines of the volume that its points touch.
// For each vector of channels it transposes those lines into a compact channels-last buffer, and samples from that.
#include <algorithm>
#include <cstring>

#include "driveops/camera/grid_sample_3d/passes.h"
#include "driveops/core/cpu/transpose.h"

namespace driveops::DRIVEOPS_ISA {
namespace {

constexpr int kLineVoxels = 16;      // a cache line of float32
constexpr int64_t kMaxLines = 8192;  // bounds a worker's buffer, at 8 MB
constexpr int64_t kChunkPoints = 8192;

int64_t voxels_of(const TensorView& volume) { return volume.sizes[2] * volume.sizes[3] * volume.sizes[4]; }

// The corners of a vector of points.
template <class Real>
struct TapBlock {
  Ints<Real> voxels[8];  // first in the volume, then in the buffer
  Vec<Real> weights[8];
};

// One worker's state. The line after the volume's last holds zeros, for the corners outside.
template <class T>
class LineSampler {
 public:
  using Real = RealOf<T>;
  static constexpr int kWidth = kLanes<T>;

  LineSampler(const GridPass& pass, TapBlock<Real>* taps, int32_t* table, Vec<T>* buffer)
      : pass_(pass),
        num_voxels_(static_cast<int32_t>(voxels_of(pass.volume))),
        zero_line_(static_cast<int32_t>(ceil_div(num_voxels_, kLineVoxels))),
        taps_(taps),
        shifts_(table),
        lines_(table + zero_line_ + 1),
        buffer_(buffer) {}

  void plan(int64_t batch, Range points) {
    const int64_t num_blocks = ceil_div(points.size(), kWidth);
    std::memset(shifts_, 0, (zero_line_ + 1) * sizeof(int32_t));
    for (int64_t block = 0; block < num_blocks; ++block) {
      place(load_points<Real>(pass_, batch, points.begin + (block * kWidth), points.end), taps_[block]);
    }
    for_each_voxel(num_blocks, [marks = shifts_](int32_t voxel) DRIVEOPS_INLINE_LAMBDA {
      marks[voxel >> 4] = 1;
      return voxel;
    });
    int32_t count = 0;
    for (int32_t line = 0; line < zero_line_; ++line) {
      const int32_t is_touched = shifts_[line];
      lines_[count] = line;
      shifts_[line] = (count - line) * kLineVoxels;
      count += is_touched;
    }
    num_lines_ = count;
    shifts_[zero_line_] = (count - zero_line_) * kLineVoxels;
    buffer_[count * kLineVoxels] = Vec<T>{};
    for_each_voxel(num_blocks,
                   [shifts = shifts_](int32_t voxel) DRIVEOPS_INLINE_LAMBDA { return voxel + shifts[voxel >> 4]; });
  }

  // `planes` is the first of kWidth channels.
  void transpose_lines(const T* planes) const {
    constexpr int kAhead = 8;  // lines
    const int64_t stride = pass_.volume.strides[1];
    for (int32_t index = 0; index < num_lines_; ++index) {
      const int32_t first = lines_[index] * kLineVoxels;
      const T* upcoming = planes + (lines_[std::min(index + kAhead, num_lines_ - 1)] * kLineVoxels);
      Vec<T>* target = buffer_ + (index * kLineVoxels);
      if (first + kLineVoxels > num_voxels_) {
        for (int32_t voxel = first; voxel < num_voxels_; ++voxel)
          *target++ = load_strided(planes + voxel, stride, AllLanes{});
        continue;
      }
      for (int voxel = 0; voxel < kLineVoxels; voxel += kWidth) {
        Vec<T> square[kWidth];
#pragma GCC unroll 16
        for (int channel = 0; channel < kWidth; ++channel) {
          if (voxel == 0) prefetch(upcoming + (channel * stride));
          square[channel] = load(planes + (channel * stride) + first + voxel);
        }
        transpose(square);
#pragma GCC unroll 16
        for (const Vec<T>& channels : square) *target++ = channels;
      }
    }
  }

  // `rows` is the first point of the first of kWidth channels, which lie `stride` apart.
  void sample(T* rows, int64_t stride, int64_t num_points) const {
    const Vec<T>* buffer = buffer_;
    const TapBlock<Real>* taps = taps_;
    for_each_vector<T>(num_points, [&](int64_t first, auto count) DRIVEOPS_INLINE_LAMBDA {
      const TapBlock<Real>& block = taps[first / kWidth];
      Vec<T> square[kWidth];
#pragma GCC unroll 1
      for (int lane = 0; lane < kWidth; ++lane) {
        prefetch(rows + (lane * stride) + first + (3 * kLineVoxels));
        Vec<T> sum = broadcast(block.weights[0][lane]) * buffer[block.voxels[0][lane]];
#pragma GCC unroll 8
        for (int corner = 1; corner < 8; ++corner) {
          sum = multiply_add(broadcast(block.weights[corner][lane]), buffer[block.voxels[corner][lane]], sum);
        }
        square[lane] = sum;
      }
      transpose(square);
#pragma GCC unroll 16
      for (int channel = 0; channel < kWidth; ++channel)
        store(rows + (channel * stride) + first, square[channel], count);
    });
  }

 private:
  DRIVEOPS_INLINE void place(const GridPoint<Vec<T>>& points, TapBlock<Real>& block) const {
    const auto height = static_cast<int32_t>(pass_.volume.sizes[3]);
    const auto width = static_cast<int32_t>(pass_.volume.sizes[4]);
    const Ints<T> first =
        (((to_ints(points.z.lower) * height) + to_ints(points.y.lower)) * width) + to_ints(points.x.lower);
#pragma GCC unroll 8
    for (int corner = 0; corner < 8; ++corner) {
      const int32_t step = ((((corner >> 2) * height) + ((corner >> 1) & 1)) * width) + (corner & 1);
      block.voxels[corner] =
          to_ints(points.inside(corner)) != 0 ? first + step : splat<Ints<T>>(zero_line_ * kLineVoxels);
      block.weights[corner] = points.weight(corner);
    }
  }

  template <class Replace>
  DRIVEOPS_INLINE void for_each_voxel(int64_t num_blocks, const Replace& replace) const {
    for (TapBlock<Real>* block = taps_; block < taps_ + num_blocks; ++block) {
      for (Ints<T>& voxels : block->voxels) {
        for (int lane = 0; lane < kWidth; ++lane) voxels[lane] = replace(voxels[lane]);
      }
    }
  }

  const GridPass& pass_;
  int32_t num_voxels_;
  int32_t zero_line_;
  int32_t num_lines_ = 0;
  TapBlock<Real>* taps_;
  int32_t* shifts_;  // per line of the volume: from a voxel's number there to its number in the buffer
  int32_t* lines_;   // the touched ones, in order
  Vec<T>* buffer_;
};

template <class T>
void sample(const GridPass& pass, const TensorView& output) {
  constexpr int64_t kWidth = kLanes<T>;
  const int64_t num_channels = output.sizes[1];
  const int64_t num_lines = ceil_div(voxels_of(pass.volume), kLineVoxels) + 1;
  const Partition chunks{output.sizes[2], kChunkPoints};
  const int64_t num_chunks = output.sizes[0] * chunks.count();
  // The last range takes the remainder, as a last vector that overlaps the one before.
  const Partition vector_ranges = pass.workers.split(num_channels / kWidth, num_chunks);
  const Workers workers = pass.workers.limited_to(num_chunks * vector_ranges.count());
  const PerWorker<TapBlock<RealOf<T>>> taps(workers, ceil_div(chunks[0].size(), kWidth));
  const PerWorker<int32_t> tables(workers, 2 * num_lines);
  const PerWorker<Vec<T>> buffers(workers, num_lines * kLineVoxels);

  workers.run(num_chunks * vector_ranges.count(), [&](int64_t task, int worker) {
    const int64_t batch = task / vector_ranges.count() / chunks.count();
    const Range points = chunks[task / vector_ranges.count() % chunks.count()];
    const Range vectors = vector_ranges[task % vector_ranges.count()];
    const int64_t end = vectors.end == vector_ranges.total ? num_channels : vectors.end * kWidth;
    LineSampler<T> sampler(pass, taps[worker], tables[worker], buffers[worker]);
    sampler.plan(batch, points);
    for (int64_t next = vectors.begin * kWidth; next < end; next += kWidth) {
      const int64_t channel = std::min(next, end - kWidth);
      sampler.transpose_lines(pass.volume.as<T>() + (batch * pass.volume.strides[0]) +
                              (channel * pass.volume.strides[1]));
      sampler.sample(output.as<T>() + (batch * output.strides[0]) + (channel * output.strides[1]) + points.begin,
                     output.strides[1], points.size());
    }
  });
}

}  // namespace

bool suits_sampling_by_line(const GridPass& pass) {
  const TensorView& volume = pass.volume;
  const int64_t num_lines = ceil_div(voxels_of(volume), kLineVoxels);
  TensorView one_channel = volume;
  one_channel.sizes[0] = one_channel.sizes[1] = 1;
  return one_channel.is_dense() && volume.sizes[1] >= kLanes<float> && num_lines <= kMaxLines &&
         num_lines <= 2 * pass.points.sizes[1];
}

void sample_by_line(const GridPass& pass, const TensorView& output) {
  dispatch_floating(output.dtype, [&]<class T>() { sample<T>(pass, output); });
}

}  // namespace driveops::DRIVEOPS_ISA
