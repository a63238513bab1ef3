// Trilinear gather and scatter-add on a channels-first volume whose cache lines many points share. A task owns a chunk
// of points in a vector of channels. It sweeps the touched lines once, and transposes them through a ring buffer.
#include <algorithm>
#include <array>
#include <cstring>

#include "driveops/camera/grid_sample_3d/line_plan.h"
#include "driveops/core/cpu/copy.h"
#include "driveops/core/cpu/pairs.h"
#include "driveops/core/cpu/stream.h"
#include "driveops/core/cpu/transpose.h"

namespace driveops::DRIVEOPS_ISA {
namespace {

constexpr int kLinesAhead = 128 / kLanes<float>;  // in each channel

template <class T>
constexpr int kLineVoxels = kCacheLineBytes / sizeof(T);
template <class T>
constexpr int kStepLines = kStepVoxels / kLineVoxels<T>;

// A vector of channels that each have elements of their own: planes of the volume, or rows of points.
template <class T>
struct Channels {
  T* data;
  int64_t stride;
  int64_t size;
  bool streams;  // whether they are written with non-temporal stores. Then each begins on a cache line

  // Transposes a cache line of each, from element `first` on, and prefetches the one at `upcoming`.
  DRIVEOPS_INLINE void read_line(int64_t first, int64_t upcoming, Vec<T>* target) const {
    if (first + kLineVoxels<T> > size) {
      copy_matrix(channels_last(target), {data + first, 1, stride}, size - first, kLanes<T>);
      return;
    }
#pragma GCC unroll 2
    for (int part = 0; part < kLineVoxels<T>; part += kLanes<T>) {
      Vec<T> square[kLanes<T>];
#pragma GCC unroll 16
      for (int channel = 0; channel < kLanes<T>; ++channel) {
        // The channels' lines often share a set of L1, which has too few ways for 16.
        if (part == 0) __builtin_prefetch(data + (channel * stride) + upcoming, 0, kLanes<T> > 8 ? 2 : 3);
        square[channel] = load(data + (channel * stride) + first + part);
      }
      transpose(square);
#pragma GCC unroll 16
      for (const Vec<T>& channels : square) *target++ = channels;
    }
  }

  // The reverse, from the vectors `source(0)`, `source(1)` and so on.
  template <class Source>
  DRIVEOPS_INLINE void write_line(int64_t first, const Source& source) const {
    if (first + kLineVoxels<T> > size) {
      Vec<T> rest[kLineVoxels<T>];
      for (int index = 0; index < size - first; ++index) rest[index] = source(index);
      copy_matrix({data + first, 1, stride}, channels_last(rest), size - first, kLanes<T>);
      return;
    }
    alignas(kCacheLineBytes) T lines[kLanes<T>][kLineVoxels<T>];
#pragma GCC unroll 2
    for (int part = 0; part < kLineVoxels<T>; part += kLanes<T>) {
      Vec<T> square[kLanes<T>];
#pragma GCC unroll 16
      for (int index = 0; index < kLanes<T>; ++index) square[index] = source(part + index);
      transpose(square);
#pragma GCC unroll 16
      for (int channel = 0; channel < kLanes<T>; ++channel) store(&lines[channel][part], square[channel]);
    }
    write_bytes(first,
                [&](int channel, int part) DRIVEOPS_INLINE_LAMBDA { return load_word<Vec<T>>(&lines[channel][part]); });
  }

  // Whole lines.
  DRIVEOPS_INLINE void clear(int64_t begin, int64_t end) const {
    for (int64_t first = begin; first < end; first += kLineVoxels<T>) {
      write_bytes(first, [](int, int) DRIVEOPS_INLINE_LAMBDA { return Vec<T>{}; });
    }
  }

 private:
  DRIVEOPS_INLINE static MatrixView channels_last(const Vec<T>* vectors) {
    return {vectors, kDTypeOf<RealOf<T>>, kLanes<T>, 1};
  }

  // One line after another, each from the vectors `bytes(channel, element)`.
  template <class Bytes>
  DRIVEOPS_INLINE void write_bytes(int64_t first, const Bytes& bytes) const {
#pragma GCC unroll 16
    for (int channel = 0; channel < kLanes<T>; ++channel) {
      T* line = data + (channel * stride) + first;
      if (streams) {
        for (int part = 0; part < kLineVoxels<T>; part += kVectorBytes / sizeof(T))
          stream(line + part, bytes(channel, part));
      } else {
        __builtin_prefetch(line + (4 * kLineVoxels<T>), 1);
        for (int part = 0; part < kLineVoxels<T>; part += kVectorBytes / sizeof(T)) {
          const Vec<T> vector = bytes(channel, part);
          std::memcpy(static_cast<void*>(line + part), &vector, sizeof(vector));
        }
      }
    }
  }
};

template <class T>
struct SweepTask {
  LineSweep<RealOf<T>> sweep;
  Channels<T> planes;
  Channels<T> rows;  // the chunk's points in the result, or in its gradient
  Vec<T>* ring;
  int32_t ring_lines;
  Vec<T>* values;  // one for each quad and one more, or one for each point

  [[nodiscard]] Vec<T>* ring_line(int32_t line) const { return ring + ((line & (ring_lines - 1)) * kLineVoxels<T>); }
  [[nodiscard]] Vec<T>& outside() const { return ring[ring_lines * kLineVoxels<T>]; }
};

template <int kLane>
struct OneOfFour {
  static constexpr int source(int lane, int /*lanes*/) { return (lane & ~3) + kLane; }
};

// Loads bound the loop over quads, so one load and four shuffles beat four broadcasts.
template <class Real>
DRIVEOPS_INLINE std::array<Vec<Real>, 4> broadcast_weights(const Quad<Real>& quad) {
#ifdef __AVX2__
  if constexpr (std::is_same_v<Real, float>) {
#ifdef __AVX512F__
    const Vec<Real> all = _mm512_broadcast_f32x4(_mm_loadu_ps(quad.weights));
#else
    const Vec<Real> all = _mm256_broadcast_ps(reinterpret_cast<const __m128*>(quad.weights));
#endif
    return {shuffle<OneOfFour<0>>(all, all), shuffle<OneOfFour<1>>(all, all), shuffle<OneOfFour<2>>(all, all),
            shuffle<OneOfFour<3>>(all, all)};
  }
#endif
  return {broadcast(quad.weights[0]), broadcast(quad.weights[1]), broadcast(quad.weights[2]),
          broadcast(quad.weights[3])};
}

template <class T>
void sample_sweep(const SweepTask<T> task) {
  const auto& sweep = task.sweep;
  const auto first_voxel = [&](int32_t line) DRIVEOPS_INLINE_LAMBDA {
    return sweep.first_voxels[std::min(line, sweep.num_lines - 1)];
  };
  task.outside() = Vec<T>{};
  const auto* quad = sweep.quads;
  Vec<T>* value = task.values;
  // Where points are dense the memory would idle, so each quad prefetches a line of one channel still further ahead.
  uint32_t prefetched = 0;
  for (int32_t line = 0; line < sweep.num_lines;) {
    for (const int32_t end = std::min(line + kStepLines<T>, sweep.num_lines); line < end; ++line) {
      task.planes.read_line(sweep.first_voxels[line], first_voxel(line + kLinesAhead), task.ring_line(line));
    }
    prefetched = std::max<uint32_t>(prefetched, (line + kLinesAhead) * kLanes<T>);
    for (const auto* end = sweep.quads + sweep.quad_ends[line - 1]; quad < end; ++quad, ++prefetched) {
      prefetch(task.planes.data + (prefetched % kLanes<T> * task.planes.stride) + first_voxel(prefetched / kLanes<T>));
      const auto weights = broadcast_weights(*quad);
      Vec<T> sum{};
#pragma GCC unroll 4
      for (int corner = 0; corner < 4; ++corner) {
        sum = multiply_add(weights[corner], task.ring[quad->voxels[corner]], sum);
      }
      *value++ = sum;
    }
  }
  *value = Vec<T>{};
  for (int64_t first = 0; first < task.rows.size; first += kLineVoxels<T>) {
    const uint16_t* slots = sweep.slots + (2 * first);
    task.rows.write_line(first, [&](int64_t point) DRIVEOPS_INLINE_LAMBDA {
      return task.values[slots[2 * point]] + task.values[slots[(2 * point) + 1]];
    });
  }
}

// A large gradient is written once and never read: the lines between the touched ones are streamed as zeros.
template <class T>
void scatter_sweep(const SweepTask<T> task) {
  const auto& sweep = task.sweep;
  const auto& planes = task.planes;
  for (int64_t first = 0; first < task.rows.size; first += kLineVoxels<T>) {
    task.rows.read_line(first, first + (4 * kLineVoxels<T>), task.values + first);
  }
  if (!planes.streams) std::memset(static_cast<void*>(planes.data), 0, kLanes<T> * planes.stride * sizeof(T));
  task.outside() = Vec<T>{};
  const T* next_rows = task.rows.data + (kLanes<T> * task.rows.stride);
  int32_t num_summed = 0;
  int32_t num_written = 0;
  int64_t voxels_written = 0;
  for (int32_t line = 0; num_written < sweep.num_lines;) {
    const int32_t end = std::min(line + kStepLines<T>, sweep.num_lines);
    for (; num_written < (line < end ? end - task.ring_lines : end); ++num_written) {
      const int32_t first = sweep.first_voxels[num_written];
      if (planes.streams) planes.clear(voxels_written, first);
      const Vec<T>* sums = task.ring_line(num_written);
      planes.write_line(first, [&](int voxel) DRIVEOPS_INLINE_LAMBDA { return sums[voxel]; });
      voxels_written = first + kLineVoxels<T>;
    }
    for (; line < end; ++line) {
#pragma GCC unroll 32
      for (int voxel = 0; voxel < kLineVoxels<T>; ++voxel) task.ring_line(line)[voxel] = Vec<T>{};
    }
    for (const int32_t quad_end = sweep.quad_ends[end - 1]; num_summed < quad_end; ++num_summed) {
      prefetch(next_rows + (num_summed * kLanes<T>));
      const auto& quad = sweep.quads[num_summed];
      const auto weights = broadcast_weights(quad);
      const Vec<T> gradient = task.values[sweep.points[num_summed]];
#pragma GCC unroll 4
      for (int corner = 0; corner < 4; ++corner) {
        Vec<T>& sum = task.ring[quad.voxels[corner]];
        sum = multiply_add(weights[corner], gradient, sum);
      }
    }
  }
  if (planes.streams) planes.clear(voxels_written, planes.size);
}

template <class T>
bool streams_lines(const TensorView& tensor) {
  return is_streamed(tensor) && tensor.strides[1] % kLineVoxels<T> == 0 &&
         reinterpret_cast<uintptr_t>(tensor.data) % kCacheLineBytes == 0;
}

// `rows` is [N, C, points].
template <class T>
void run_sweeps(const GridPass& pass, const TensorView& rows, void (*run_sweep)(SweepTask<T>)) {
  const TensorView& volume = pass.volume;
  const int64_t num_channels = volume.sizes[1];
  const int64_t num_vectors = num_channels / kLanes<T>;
  const int64_t num_tasks = volume.sizes[0] * ceil_div(rows.sizes[2], kLineChunkPoints) * num_vectors;
  const Workers workers = pass.workers.limited_to(num_tasks);
  const LinePlanner<RealOf<T>> planner(workers, pass);
  const Partition& chunks = planner.chunks();
  const PerWorker<Vec<T>> rings(workers, planner.ring_voxels() + 1);
  const PerWorker<Vec<T>> values(workers, (2 * chunks[0].size()) + 1);

  workers.run(num_tasks, [&](int64_t task, int worker) {
    const int64_t chunk = task / num_vectors;
    const int64_t batch = chunk / chunks.count();
    const Range points = chunks[chunk % chunks.count()];
    // The last task takes the remainder, as a vector that overlaps its own.
    const int64_t begin = task % num_vectors * kLanes<T>;
    const int64_t end = begin + (2 * kLanes<T>) > num_channels ? num_channels : begin + kLanes<T>;
    for (int64_t next = begin; next < end; next += kLanes<T>) {
      const int64_t channel = std::min(next, end - kLanes<T>);
      const auto channels_of = [&](const TensorView& tensor, Range elements) {
        return Channels<T>{
            tensor.as<T>() + (batch * tensor.strides[0]) + (channel * tensor.strides[1]) + elements.begin,
            tensor.strides[1], elements.size(), streams_lines<T>(tensor)};
      };
      run_sweep({planner.plan(chunk, worker), channels_of(volume, {0, voxels_of(volume)}), channels_of(rows, points),
                 rings[worker], planner.ring_lines(), values[worker]});
    }
    finish_streaming();
  });
}

}  // namespace

int64_t min_points_by_line(const TensorView& volume) {
  return std::max<int64_t>(ceil_div(voxels_of(volume) / kLineVoxels<float>, 2), 1);
}

bool suits_sampling_by_line(const GridPass& pass) {
  const TensorView& volume = pass.volume;
  TensorView one_channel = volume;
  one_channel.sizes[0] = one_channel.sizes[1] = 1;
  // Each chunk goes through a table of all lines.
  const bool lines_are_shared = min_points_by_line(volume) <= std::min(pass.points.sizes[1], +kLineChunkPoints);
  return one_channel.is_dense() && volume.sizes[1] >= kLanes<float> && volume.sizes[4] <= kMaxLineRowVoxels &&
         lines_are_shared;
}

bool suits_scattering_by_line(const GridPass& pass) {
  return suits_sampling_by_line(pass) && pass.volume.is_dense() && pass.points.sizes[1] <= kLineChunkPoints;
}

void sample_by_line(const GridPass& pass, const TensorView& output) {
  dispatch_floating(output.dtype, [&]<class T>() { run_sweeps<T>(pass, output, sample_sweep<T>); });
}

void scatter_by_line(const GridPass& pass, const TensorView& grad_output) {
  dispatch_floating(grad_output.dtype, [&]<class T>() { run_sweeps<T>(pass, grad_output, scatter_sweep<T>); });
}

}  // namespace driveops::DRIVEOPS_ISA
