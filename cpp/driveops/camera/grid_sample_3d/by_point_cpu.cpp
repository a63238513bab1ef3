// Trilinear gather and scatter-add on a volume with any strides, one point at a time and vectorized over channels.
#include <algorithm>

#include "driveops/camera/grid_sample_3d/passes.h"
#include "driveops/core/cpu/rows.h"
#include "driveops/core/cpu/scatter_add.h"
#include "driveops/core/cpu/stream.h"

namespace driveops::DRIVEOPS_ISA {
namespace {

constexpr int64_t kTileBytes = 128 << 10;
constexpr int64_t kPointsPerBlock = 64;

// The corners of a point that lie inside the volume.
template <class T>
struct InsideCorners {
  const T* rows[8];
  RealOf<T> weights[8];
  uint8_t corner_indices[8];
  int count;
};

template <class T, class Real = RealOf<T>>
GridPoint<Real> point_at(const GridPass& pass, int64_t batch, int64_t point) {
  return {pass.points.as<Real>() + (((batch * pass.points.sizes[1]) + point) * 3), pass.volume.sizes, pass.options,
          pass.use};
}

// Of a vector of points.
template <class T>
void list_corners(const GridPoint<Vec<T>>& points, const T* volume, const Dims& strides, InsideCorners<T>* target) {
  Vec<T> weights[8];
  int64_t steps[8];
  Mask<T> inside{};
#pragma GCC unroll 8
  for (int corner = 0; corner < 8; ++corner) {
    weights[corner] = points.weight(corner);
    steps[corner] = ((corner >> 2) * strides[2]) + (((corner >> 1) & 1) * strides[3]) + ((corner & 1) * strides[4]);
    inside |= points.inside(corner) & (1 << corner);
  }
  const Ints<T> lower[3] = {to_ints(points.z.lower), to_ints(points.y.lower), to_ints(points.x.lower)};
  for (int lane = 0; lane < kLanes<T>; ++lane) {
    const int64_t origin =
        (lower[0][lane] * strides[2]) + (lower[1][lane] * strides[3]) + (lower[2][lane] * strides[4]);
    InsideCorners<T>& corners = target[lane];
    int count = 0;
    for (auto rest = static_cast<unsigned>(inside[lane]); rest != 0; rest &= rest - 1) {
      const int corner = __builtin_ctz(rest);
      corners.rows[count] = volume + (origin + steps[corner]);
      corners.weights[count] = weights[corner][lane];
      corners.corner_indices[count++] = corner;
    }
    corners.count = count;
  }
}

// Calls `visit(batch, points, corners, worker)` for blocks of points. It lists a whole block's corners first,
// so that the visitor can prefetch.
template <class T, class Visit>
void for_each_block(const GridPass& pass, const Visit& visit) {
  const Partition blocks{pass.points.sizes[1], kPointsPerBlock};
  pass.workers.run(pass.points.sizes[0] * blocks.count(), [&](int64_t task, int worker) {
    const int64_t batch = task / blocks.count();
    const Range points = blocks[task % blocks.count()];
    const T* volume = pass.volume.as<T>() + (batch * pass.volume.strides[0]);
    InsideCorners<T> block[kPointsPerBlock];
    for (int64_t first = points.begin; first < points.end; first += kLanes<T>) {
      list_corners(load_points<RealOf<T>>(pass, batch, first, points.end), volume, pass.volume.strides,
                   block + (first - points.begin));
    }
    visit(batch, points, block, worker);
  });
}

template <class T, class Stride>
DRIVEOPS_INLINE void prefetch_ahead(const InsideCorners<T>* block, int64_t index, int64_t count, Stride /*stride*/,
                                    int64_t num_channels) {
  if constexpr (std::is_same_v<Stride, UnitStride>) {
    const InsideCorners<T>& corners = block[std::min(index + 4, count - 1)];
    for (int corner = 0; corner < corners.count; ++corner) prefetch_row(corners.rows[corner], num_channels);
  }
}

template <class T, class Stride>
void sample(const GridPass& pass, Stride stride, const TensorView& output) {
  const int64_t num_channels = output.sizes[1];
  const int64_t pitch = round_up(num_channels, kLanes<T>);
  const PerWorker<RealOf<T>> results(pass.workers, std::min(kPointsPerBlock, output.sizes[2]) * pitch);
  const bool has_whole_lines = output.strides[1] * sizeof(T) % kCacheLineBytes == 0;
  const auto write = is_streamed(output) && has_whole_lines ? stream_matrix : copy_matrix;
  for_each_block<T>(pass, [&](int64_t batch, Range points, const InsideCorners<T>* block, int worker) {
    RealOf<T>* rows = results[worker];
    for (int64_t index = 0; index < points.size(); ++index) {
      prefetch_ahead(block, index, points.size(), stride, num_channels);
      const InsideCorners<T>& corners = block[index];
      for_each_span<T>(num_channels, [&]<int kVectors>(int64_t first, auto count) DRIVEOPS_INLINE_LAMBDA {
        Vec<T> sums[kVectors] = {};
        for (int corner = 0; corner < corners.count; ++corner) {
          const Vec<T> weight = broadcast(corners.weights[corner]);
          for (int vector = 0; vector < kVectors; ++vector) {
            const Vec<T> values = load_channels(corners.rows[corner], stride, first + (vector * kLanes<T>), count);
            sums[vector] = multiply_add(weight, values, sums[vector]);
          }
        }
        for (int vector = 0; vector < kVectors; ++vector) {
          store(rows + (index * pitch) + first + (vector * kLanes<T>), sums[vector]);
        }
      });
    }
    write({output.as<T>() + (batch * output.strides[0]) + points.begin, 1, output.strides[1]}, {rows, pitch, 1},
          points.size(), num_channels);
  });
}

template <class T, class Stride>
void backward_points(const GridPass& pass, Stride stride, const TensorView& grad_output, RealOf<T>* grad_points) {
  using Real = RealOf<T>;
  const int64_t num_channels = grad_output.sizes[1];
  for_each_block<T>(pass, [&](int64_t batch, Range points, const InsideCorners<T>* block, int) {
    Real dots[8][kPointsPerBlock] = {};
    for (int64_t index = 0; index < points.size(); ++index) {
      prefetch_ahead(block, index, points.size(), stride, num_channels);
      const InsideCorners<T>& corners = block[index];
      const int64_t point_index = (batch * grad_output.sizes[2]) + points.begin + index;
      const T* upstream = grad_output.as<T>() + (point_index * num_channels);
      for (int corner = 0; corner < corners.count; ++corner) {
        Vec<T> dot{};
        for_each_vector<T>(num_channels, [&](int64_t first, auto count) DRIVEOPS_INLINE_LAMBDA {
          dot = multiply_add(load(upstream + first, count), load_channels(corners.rows[corner], stride, first, count),
                             dot);
        });
        dots[corners.corner_indices[corner]][index] = reduce_sum(dot);
      }
    }
    for (int64_t first = points.begin; first < points.end; first += kLanes<T>) {
      const auto point = load_points<Real>(pass, batch, first, points.end);
      Vec<T> corners[8];
      for (int corner = 0; corner < 8; ++corner) corners[corner] = load(&dots[corner][first - points.begin]);
      Vec<T> grads[3] = {};
      add_trilinear_gradients(corners, {point.x.fraction, point.y.fraction, point.z.fraction}, broadcast(Real{1}),
                              grads);
      Real* target = grad_points + (((batch * grad_output.sizes[2]) + first) * 3);
      for (int lane = 0; lane < std::min<int64_t>(kLanes<T>, points.end - first); ++lane) {
        *target++ = grads[0][lane] * point.x.grad_scale[lane];
        *target++ = grads[1][lane] * point.y.grad_scale[lane];
        *target++ = grads[2][lane] * point.z.grad_scale[lane];
      }
    }
  });
}

template <class T>
void scatter(const GridPass& pass, const TensorView& grad_output) {
  using Real = RealOf<T>;
  const int64_t num_channels = grad_output.sizes[1];
  const int64_t num_points = grad_output.sizes[2];
  const Dims voxel_strides = dense_strides(pass.volume.sizes);
  const auto list_terms = [&](int64_t point_index, const auto& emit) DRIVEOPS_INLINE_LAMBDA {
    const int64_t batch = point_index / num_points;
    const auto point = point_at<T>(pass, batch, point_index % num_points);
#pragma GCC unroll 8
    for (int corner = 0; corner < 8; ++corner) {
      if (point.inside(corner)) emit(batch, point.offset(corner, voxel_strides), point_index, point.weight(corner));
    }
  };
  const auto add = [num_channels, rows = grad_output.as<T>()](auto term, auto upcoming,
                                                              Real* sum) DRIVEOPS_INLINE_LAMBDA {
    for_each_vector<T>(num_channels, [&](int64_t first, auto count) DRIVEOPS_INLINE_LAMBDA {
      prefetch(rows + (upcoming.source * num_channels) + first);
      accumulate(sum + first, broadcast(term.weight), load(rows + (term.source * num_channels) + first, count));
    });
  };
  RowScatterAdd<T, Real>(pass.workers, pass.volume.flattened(2).permuted({0, 2, 1}), kTileBytes)
      .run(grad_output.sizes[0] * num_points, list_terms, add);
}

}  // namespace

void sample_by_point(const GridPass& pass, const TensorView& output) {
  dispatch_floating(output.dtype, [&]<class T>() {
    dispatch_stride(pass.volume.strides[1], output.sizes[1], [&](auto stride) { sample<T>(pass, stride, output); });
  });
}

void backward_points_by_point(const GridPass& pass, const TensorView& grad_output, const TensorView& grad_points) {
  dispatch_floating(grad_output.dtype, [&]<class T>() {
    dispatch_stride(pass.volume.strides[1], grad_output.sizes[1],
                    [&](auto stride) { backward_points<T>(pass, stride, grad_output, grad_points.as<RealOf<T>>()); });
  });
}

void scatter_by_point(const GridPass& pass, const TensorView& grad_output) {
  dispatch_floating(grad_output.dtype, [&]<class T>() { scatter<T>(pass, grad_output); });
}

}  // namespace driveops::DRIVEOPS_ISA
