// Trilinear gather and scatter-add on a channels-first volume whose cache lines many points share. A task owns a chunk
// of points in a range of channels. For each vector of channels it sweeps the touched lines once, and transposes them
// through a ring buffer.
#include <algorithm>
#include <cstring>

#include "driveops/camera/grid_sample_3d/line_plan.h"
#include "driveops/core/cpu/copy.h"
#include "driveops/core/cpu/transpose.h"

namespace driveops::DRIVEOPS_ISA {
namespace {

constexpr int kLinesAhead = 8;

// One vector of channels of one volume, and what a sweep over it needs.
template <class T>
struct SweepTask {
  LineSweep<RealOf<T>> sweep;
  T* planes;
  int64_t plane_stride;
  int64_t num_voxels;
  Vec<T>* ring;
  int32_t ring_lines;
  T* rows;  // the chunk's first point in the first channel, of the result or of its gradient
  int64_t row_stride;
  int64_t num_points;
  Vec<T>* points;  // those rows channels last

  [[nodiscard]] Vec<T>* ring_line(int32_t line) const { return ring + ((line & (ring_lines - 1)) * kLineVoxels); }
  [[nodiscard]] Vec<T>& outside() const { return ring[ring_lines * kLineVoxels]; }
  [[nodiscard]] MatrixView channels_last(const Vec<T>* vectors) const {
    return {vectors, kDTypeOf<RealOf<T>>, kLanes<T>, 1};
  }
};

template <class T>
DRIVEOPS_INLINE void read_line(const SweepTask<T>& task, int32_t line) {
  const int32_t first = task.sweep.first_voxels[line];
  Vec<T>* target = task.ring_line(line);
  if (first + kLineVoxels > task.num_voxels) {
    copy_matrix(task.channels_last(target), {task.planes + first, 1, task.plane_stride}, task.num_voxels - first,
                kLanes<T>);
    return;
  }
  const int32_t ahead = task.sweep.first_voxels[std::min(line + kLinesAhead, task.sweep.num_lines - 1)] - first;
  for (int voxel = 0; voxel < kLineVoxels; voxel += kLanes<T>) {
    Vec<T> square[kLanes<T>];
#pragma GCC unroll 16
    for (int channel = 0; channel < kLanes<T>; ++channel) {
      const T* source = task.planes + (channel * task.plane_stride) + first + voxel;
      if (voxel == 0) prefetch(source + ahead);
      square[channel] = load(source);
    }
    transpose(square);
#pragma GCC unroll 16
    for (const Vec<T>& channels : square) *target++ = channels;
  }
}

template <class T>
void sample_sweep(const SweepTask<T> task) {
  std::memset(task.points, 0, task.num_points * sizeof(Vec<T>));
  task.outside() = Vec<T>{};
  const auto* quad = task.sweep.quads;
  for (int32_t line = 0; line < task.sweep.num_lines; ++line) {
    read_line(task, line);
    for (const auto* end = task.sweep.quads + task.sweep.quad_ends[line]; quad < end; ++quad) {
      Vec<T> sum = task.points[quad->point];
#pragma GCC unroll 4
      for (int corner = 0; corner < 4; ++corner) {
        sum = multiply_add(broadcast(quad->weights[corner]), task.ring[quad->voxels[corner]], sum);
      }
      task.points[quad->point] = sum;
    }
  }
  copy_matrix({task.rows, 1, task.row_stride}, task.channels_last(task.points), task.num_points, kLanes<T>);
}

template <class T>
void scatter_sweep(const SweepTask<T> task) {
  copy_matrix(task.channels_last(task.points), {task.rows, 1, task.row_stride}, task.num_points, kLanes<T>);
  std::memset(static_cast<void*>(task.planes), 0, kLanes<T> * task.plane_stride * sizeof(T));
  const auto write_line = [&](int32_t line) {
    const int32_t first = task.sweep.first_voxels[line];
    copy_matrix({task.planes + first, 1, task.plane_stride}, task.channels_last(task.ring_line(line)),
                std::min<int64_t>(task.num_voxels - first, kLineVoxels), kLanes<T>);
  };
  task.outside() = Vec<T>{};
  const auto* quad = task.sweep.quads;
  for (int32_t line = 0; line < task.sweep.num_lines; ++line) {
    if (line >= task.ring_lines) write_line(line - task.ring_lines);
    std::memset(task.ring_line(line), 0, kLineVoxels * sizeof(Vec<T>));
    for (const auto* end = task.sweep.quads + task.sweep.quad_ends[line]; quad < end; ++quad) {
      const Vec<T> gradient = task.points[quad->point];
#pragma GCC unroll 4
      for (int corner = 0; corner < 4; ++corner) {
        Vec<T>& sum = task.ring[quad->voxels[corner]];
        sum = multiply_add(broadcast(quad->weights[corner]), gradient, sum);
      }
    }
  }
  for (int32_t line = std::max(task.sweep.num_lines - task.ring_lines, 0); line < task.sweep.num_lines; ++line)
    write_line(line);
}

// `rows` is [N, C, points].
template <class T>
void run_sweeps(const GridPass& pass, const TensorView& rows, void (*run_sweep)(SweepTask<T>)) {
  const TensorView& volume = pass.volume;
  const int64_t num_channels = volume.sizes[1];
  const int64_t num_chunks = volume.sizes[0] * ceil_div(rows.sizes[2], kLineChunkPoints);
  // The last range takes the remainder, as a last vector that overlaps the one before.
  const Partition vector_ranges = pass.workers.split(num_channels / kLanes<T>, num_chunks);
  const Workers workers = pass.workers.limited_to(num_chunks * vector_ranges.count());
  const LinePlanner<RealOf<T>> planner(workers, pass);
  const Partition& chunks = planner.chunks();
  const PerWorker<Vec<T>> rings(workers, planner.ring_voxels() + 1);
  const PerWorker<Vec<T>> transposed(workers, chunks[0].size());

  workers.run(num_chunks * vector_ranges.count(), [&](int64_t task, int worker) {
    const int64_t batch = task / vector_ranges.count() / chunks.count();
    const Range points = chunks[task / vector_ranges.count() % chunks.count()];
    const Range vectors = vector_ranges[task % vector_ranges.count()];
    const int64_t end = vectors.end == vector_ranges.total ? num_channels : vectors.end * kLanes<T>;
    const auto sweep = planner.plan(batch, points, worker);
    for (int64_t next = vectors.begin * kLanes<T>; next < end; next += kLanes<T>) {
      const int64_t channel = std::min(next, end - kLanes<T>);
      run_sweep({.sweep = sweep,
                 .planes = volume.as<T>() + (batch * volume.strides[0]) + (channel * volume.strides[1]),
                 .plane_stride = volume.strides[1],
                 .num_voxels = voxels_of(volume),
                 .ring = rings[worker],
                 .ring_lines = planner.ring_lines(),
                 .rows = rows.as<T>() + (batch * rows.strides[0]) + (channel * rows.strides[1]) + points.begin,
                 .row_stride = rows.strides[1],
                 .num_points = points.size(),
                 .points = transposed[worker]});
    }
  });
}

}  // namespace

int64_t min_points_by_line(const TensorView& volume) {
  return std::max<int64_t>(ceil_div(voxels_of(volume) / kLineVoxels, 2), 1);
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
