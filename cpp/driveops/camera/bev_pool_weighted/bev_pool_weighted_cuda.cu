// Weighted BEV pooling as three scatter-adds: of rows of feats for the result, of rows of the result's gradient for
// that of feats, and of one dot product per point for that of depth.
#include "driveops/camera/bev_pool_weighted/kernels.h"
#include "driveops/core/cuda/copy.cuh"
#include "driveops/core/cuda/elements.cuh"
#include "driveops/core/cuda/scatter_add.cuh"
#include "driveops/core/cuda/tuning.cuh"

namespace driveops::gpu {
namespace {

// Lists the terms of either pass, a thread per point. Forward, one that is not valid adds NaN times the first source,
// to the first cell if it has none.
template <class Real>
__global__ void __launch_bounds__(kBlockSize)
    bev_pool_weighted_indices_kernel(WeightedPoints points, bool backward, uint32_t* rows, Real* weights,
                                     uint32_t* sources) {
  const int64_t index = thread_item();
  if (index >= points.count()) return;
  const WeightedPoint point = points[index];
  const bool counts = backward ? point.valid : point.kept;
  const int64_t cell = point.cell < points.num_cells() ? point.cell : 0;
  rows[index] = counts ? static_cast<uint32_t>(backward ? point.feat : cell) : kNoKey;
  sources[index] = point.valid ? static_cast<uint32_t>(backward ? point.cell : point.feat) : 0;
  weights[index] = point.valid ? points.weight<Real>(point) : NAN;
}

// A team of lanes per point. `grid` is [cells, C].
template <class T, int kWidth>
__global__ void __launch_bounds__(kBlockSize)
    bev_pool_weighted_backward_depth_kernel(WeightedPoints points, TensorView feats, const T* grid, int team_size,
                                            uint32_t* rows, RealOf<T>* dots) {
  const int64_t index = (int64_t{blockIdx.x} * (kBlockSize / team_size)) + (thread_index() / team_size);
  const WeightedPoint point = points[minimum(index, points.count() - 1)];
  const int64_t num_channels = feats.sizes[1];
  RealOf<T> dot = 0;
  for (int64_t channel = thread_index() % team_size * kWidth; point.valid && channel < num_channels;
       channel += team_size * kWidth) {
    dot = add_dot(dot, load_pack<kWidth>(feats.as<T>() + (point.feat * feats.strides[0]) + channel),
                  load_pack<kWidth>(grid + (point.cell * num_channels) + channel));
  }
  dot = warp_reduce_sum(dot, team_size);
  if (index >= points.count() || thread_index() % team_size != 0) return;
  rows[index] = point.valid ? static_cast<uint32_t>(point.depth) : kNoKey;
  dots[index] = dot;
}

void scatter_add(Context& context, const WeightedPoints& points, bool backward, const TensorView& sources,
                 const TensorView& target) {
  const RowScatterAdd scatter(context, backward ? "bev_pool_weighted_backward" : "bev_pool_weighted", target,
                              points.count(), RowScatterAdd::Fields::kWeightsAndSources);
  dispatch_real(target.dtype, [&]<class Real>() {
    launch(context, bev_pool_weighted_indices_kernel<Real>, thread_per_item(points.count()), points, backward,
           scatter.rows(), scatter.weights<Real>(), scatter.sources());
  });
  scatter.run(sources);
}

void backward_depth(Context& context, const WeightedPoints& points, const TensorView& feats, const TensorView& grid,
                    const TensorView& grad_depth) {
  const Accumulator sums(context, grad_depth, Layout::kContiguous, real_dtype(feats.dtype));
  const ScratchTensor dots(context, sums.view().dtype, {points.count(), 1});
  const RowScatterAdd scatter(context, "bev_pool_weighted_backward", as_target(sums.view(), 1), points.count(),
                              RowScatterAdd::Fields::kRowsOnly);
  dispatch_packs(feats.dtype, is_packable(feats, 1) && is_packable(grid, 1), [&]<class T, int kWidth>() {
    const int team_size =
        team_size_for(ceil_div(feats.sizes[1] / kWidth, tuned("bev_pool_weighted_lane_packs")), kWarpSize);
    launch(context, bev_pool_weighted_backward_depth_kernel<T, kWidth>, thread_per_item(points.count() * team_size),
           points, feats, grid.as<T>(), team_size, scatter.rows(), dots.view().as<RealOf<T>>());
  });
  scatter.add(dots.view());
  sums.finish();
}

}  // namespace

DRIVEOPS_CUDA_LAUNCHER void bev_pool_weighted_cuda(Context& context, const WeightedPoolInputs& inputs,
                                                   const TensorView& output) {
  const WeightedPoints points(inputs, output);
  if (inputs.feats.numel() > 0) {
    scatter_add(context, points, false, DenseRows(context, inputs.feats).view(), output.flattened(2));
    if (!context.is_planning()) return;  // a plan covers no rows too
  }
  // Without rows no point is valid, and each needs one to multiply by NaN.
  const ScratchTensor any_row(context, output.dtype, {1, output.sizes[1]});
  scatter_add(context, points, false, any_row.view(), output.flattened(2));
}

DRIVEOPS_CUDA_LAUNCHER void bev_pool_weighted_backward_cuda(Context& context, const WeightedPoolInputs& inputs,
                                                            const TensorView& grad_output,
                                                            const WeightedPoolGradients& gradients) {
  if (grad_output.numel() == 0) {
    clear_tensor(context, gradients.feats);
    clear_tensor(context, gradients.depth);
    return;
  }
  const WeightedPoints points(inputs, grad_output);
  const DenseTensor dense(context, grad_output, grad_output.dtype, Layout::kChannelsLast);
  const TensorView grid = as_rows(dense.view(), grad_output.sizes[1]);
  if (gradients.depth.numel() > 0)
    backward_depth(context, points, DenseRows(context, inputs.feats).view(), grid, gradients.depth);
  if (gradients.feats.numel() > 0) scatter_add(context, points, true, grid, as_target(gradients.feats, grid.sizes[1]));
}

}  // namespace driveops::gpu
