// The gradients of frustum pooling, as a gather along each pixel's ray. A task owns columns of pixels. Those of one
// column mostly meet the same cells, which stay in the cache.
#include <cstring>

#include "driveops/camera/lift_splat/kernels.h"
#include "driveops/core/cpu/copy.h"
#include "driveops/core/cpu/rows.h"
#include "driveops/core/cpu/transpose.h"
#include "driveops/core/workers.h"

namespace driveops::DRIVEOPS_ISA {
namespace {

// One pixel through all depths, with its features and their gradient in registers. `grid` is [cells, C].
// `grad_feats` may be null. So may `dots`, which gets a vector for each depth whose lanes sum to its gradient.
template <class T, class Index, class Real = RealOf<T>>
DRIVEOPS_INLINE void backward_ray(const FrustumSizes& sizes, const T* grid, const T* feats, const Index* cells,
                                  const Real* depth, T* grad_feats, Vec<T>* dots) {
  if (dots != nullptr) std::memset(dots, 0, round_up(sizes.num_depths, kLanes<T>) * sizeof(Vec<T>));
  for_each_span<T>(sizes.num_channels, [&]<int kVectors>(int64_t first, auto count) DRIVEOPS_INLINE_LAMBDA {
    Vec<T> own[kVectors];
    Vec<T> sums[kVectors] = {};
#pragma GCC unroll 4
    for (int vector = 0; vector < kVectors; ++vector) own[vector] = load(feats + first + (vector * kLanes<T>), count);
    for (int64_t bin = 0; bin < sizes.num_depths; ++bin) {
      if (!in_range(cells[bin], sizes.num_cells)) continue;
      const T* gradient = grid + (cells[bin] * sizes.num_channels) + first;
      Vec<T> dot = dots != nullptr ? dots[bin] : Vec<T>{};
#pragma GCC unroll 4
      for (int vector = 0; vector < kVectors; ++vector) {
        const Vec<T> upstream = load(gradient + (vector * kLanes<T>), count);
        dot = multiply_add(upstream, own[vector], dot);
        sums[vector] = multiply_add(broadcast(depth[bin]), upstream, sums[vector]);
      }
      if (dots != nullptr) dots[bin] = dot;
    }
#pragma GCC unroll 4
    for (int vector = 0; vector < kVectors; ++vector) {
      if (grad_feats != nullptr) store(grad_feats + first + (vector * kLanes<T>), sums[vector], count);
    }
  });
}

// All are contiguous. A gradient that is not needed is null.
template <class T, class Index>
struct Rays {
  const T* grid;           // [B, cells, C]
  const T* feats;          // [pixels, C], like its gradient
  const Index* cells;      // [pixels, D]
  const RealOf<T>* depth;  // the same, like its gradient
  T* grad_feats;
  RealOf<T>* grad_depth;
};

// Prefetches the gradient's rows for some depths of a column. Its top, middle and bottom pixels meet most of them.
template <class T, class Index>
DRIVEOPS_INLINE void prefetch_cells(const FrustumSizes& sizes, const T* grid, const Index* top, Range bins) {
  const int64_t step = sizes.width * sizes.num_depths;
  for (int64_t bin = bins.begin; bin < bins.end; ++bin) {
    for (int64_t half = 0; half < 3; ++half) {
      const Index cell = top[(half * (sizes.height - 1) / 2 * step) + bin];
      if (in_range(cell, sizes.num_cells)) prefetch_row(grid + (cell * sizes.num_channels), sizes.num_channels);
    }
  }
}

template <class T, class Index>
void backward_rays(Context& context, const FrustumSizes sizes, const Rays<T, Index> rays) {
  const int64_t num_columns = sizes.num_images() * sizes.width;
  const Workers workers = Workers(context, sizes.operations()).limited_to(num_columns);
  const PerWorker<Vec<T>> all_dots(workers, round_up(sizes.num_depths, kLanes<T>));
  // Each pixel prefetches a share of the next column, if the gradient outgrows the L2 cache and that is little work.
  const bool looks_ahead = sizes.num_cells * sizes.num_channels > (1 << 19) && sizes.height >= 8;
  const Partition shares{sizes.num_depths, ceil_div(sizes.num_depths, maximum<int64_t>(sizes.height, 1))};
  workers.run_ranges(num_columns, [&, sizes, rays](Range columns, int worker) {
    Vec<T>* dots = rays.grad_depth != nullptr ? all_dots[worker] : nullptr;
    for (int64_t column = columns.begin; column < columns.end; ++column) {
      const int64_t image = column / sizes.width;
      const T* grid = rays.grid + (image / sizes.num_cameras * sizes.num_cells * sizes.num_channels);
      for (int64_t y = 0; y < sizes.height; ++y) {
        const int64_t pixel = (((image * sizes.height) + y) * sizes.width) + (column % sizes.width);
        const int64_t row = pixel * sizes.num_channels;
        const int64_t ray = pixel * sizes.num_depths;
        if (y + 1 < sizes.height) {
          prefetch_row(rays.feats + row + (sizes.width * sizes.num_channels), sizes.num_channels);
          prefetch_row(rays.cells + ray + (sizes.width * sizes.num_depths), sizes.num_depths);
          prefetch_row(rays.depth + ray + (sizes.width * sizes.num_depths), sizes.num_depths);
        }
        if (looks_ahead && (column % sizes.width) + 1 < sizes.width) {
          prefetch_cells(sizes, grid, rays.cells + ((pixel - (y * sizes.width) + 1) * sizes.num_depths), shares[y]);
        }
        backward_ray(sizes, grid, rays.feats + row, rays.cells + ray, rays.depth + ray,
                     rays.grad_feats != nullptr ? rays.grad_feats + row : nullptr, dots);
        if (dots == nullptr) continue;
        for_each_vector<T>(sizes.num_depths, [&](int64_t bin, auto count) DRIVEOPS_INLINE_LAMBDA {
          store(rays.grad_depth + ray + bin, reduce_sum_each(dots + bin), count);
        });
      }
    }
  });
}

TensorView depth_last(const TensorView& points) { return points.permuted({0, 1, 3, 4, 2}); }

}  // namespace

void frustum_pool_backward_cpu(Context& context, const FrustumProblem& problem, const TensorView& grad_output,
                               const FrustumGradients& gradients) {
  const DType real = real_dtype(problem.feats.dtype);
  const bool needs_depth = gradients.depth.numel() > 0;
  const DenseTensor grid(context, grad_output, grad_output.dtype, Layout::kChannelsLast);
  const DenseTensor feats(context, problem.feats, problem.feats.dtype);
  const DenseTensor cells(context, depth_last(problem.cells), problem.cells.dtype);
  const DenseTensor depth(context, depth_last(problem.depth), real);
  const ScratchTensor grad_depth(context, real, needs_depth ? depth.view().sizes : Dims{0});
  dispatch_floating(problem.feats.dtype, [&]<class T>() {
    dispatch_index(problem.cells.dtype, [&]<class Index>() {
      backward_rays<T, Index>(
          context, problem.sizes,
          {grid.view().as<T>(), feats.view().as<T>(), cells.view().as<Index>(), depth.view().as<RealOf<T>>(),
           gradients.feats.numel() > 0 ? gradients.feats.as<T>() : nullptr, grad_depth.view().as<RealOf<T>>()});
    });
  });
  if (needs_depth) copy_tensor(context, depth_last(gradients.depth), grad_depth.view());
}

}  // namespace driveops::DRIVEOPS_ISA
