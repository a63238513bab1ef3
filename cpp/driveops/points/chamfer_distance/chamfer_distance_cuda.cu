// What follows the searches. A block reduces one side of one cloud. A side's gradient is each row's own term, and a
// scatter-add of the terms of the other side's rows.
#include "driveops/core/cuda/block_sums.cuh"
#include "driveops/core/cuda/copy.cuh"
#include "driveops/core/cuda/scatter_add.cuh"
#include "driveops/points/chamfer_distance/kernels.h"

namespace driveops::gpu {
namespace {

template <class Real>
using Sides = BasicSides<Real, DenseTensor, CloudTable>;

struct Total {
  double sum = 0;
  double count = 0;
};

// Only thread 0 gets it.
__device__ __forceinline__ Total block_total(Total own) {
  double values[] = {own.sum, own.count};
  block_reduce_sums<kBlockSize>(values, 2);
  return {values[0], values[1]};
}

template <class Real>
__global__ void __launch_bounds__(kBlockSize)
    chamfer_distance_forward_kernel(Direction<Real> direction, const Real* squared_distances, AnyArray means) {
  const int64_t cloud = blockIdx.x;
  const Range rows = direction.from.clouds[cloud];
  Total own;
  for (int64_t row = rows.begin + thread_index(); row < rows.end; row += kBlockSize) {
    if (direction.is_point(squared_distances, row))
      own = {own.sum + squared_distances[direction.from.first + row], own.count + 1};
  }
  const Total total = block_total(own);
  const bool has_bad_counts = direction.from.clouds.has_bad_counts() || direction.to.clouds.has_bad_counts();
  if (thread_index() == 0)
    means.set((2 * cloud) + direction.from.index,
              has_bad_counts ? kNaN<double> : total.sum / maximum(total.count, 1.0));
}

// `factors` is [B, 2]: twice the upstream gradient, over the number of rows in its mean.
template <class Real>
__global__ void __launch_bounds__(kBlockSize)
    chamfer_distance_backward_factors_kernel(Direction<Real> direction, AnyTensor<2> grad_output, AnyTensor<1> argmax,
                                             Real* factors) {
  const int64_t cloud = blockIdx.x;
  const Range rows = direction.from.clouds[cloud];
  Total own;
  for (int64_t row = rows.begin + thread_index(); row < rows.end; row += kBlockSize)
    own.count += direction.nearest(argmax, cloud, row) >= 0 ? 1 : 0;
  const auto count = static_cast<Real>(maximum(block_total(own).count, 1.0));
  if (thread_index() == 0)
    factors[(2 * cloud) + direction.from.index] = 2 * grad_output.real_at<Real>(cloud, direction.from.index) / count;
}

// A thread per element of `terms`, which is as the side that the direction comes from. With `nearest_rows`, they are
// the terms of the side that it goes to.
template <class Real>
__global__ void __launch_bounds__(kBlockSize)
    chamfer_distance_backward_terms_kernel(Direction<Real> direction, AnyTensor<1> argmax, const Real* factors,
                                           Real* terms, uint32_t* nearest_rows) {
  const Side<Real>& from = direction.from;
  const int64_t row = thread_item() / from.num_columns;
  const int64_t column = thread_item() % from.num_columns;
  if (row >= from.clouds.num_rows) return;
  const int64_t cloud = from.clouds.cloud_of(row);
  const int64_t nearest = from.clouds.has_bad_counts() ? -1 : direction.nearest(argmax, cloud, row);
  const Real term =
      nearest < 0 ? 0 : factors[(2 * cloud) + from.index] * (from.row(row)[column] - direction.to.row(nearest)[column]);
  terms[thread_item()] = nearest_rows == nullptr ? term : -term;
  if (nearest_rows != nullptr && column == 0) nearest_rows[row] = nearest < 0 ? kNoKey : static_cast<uint32_t>(nearest);
}

template <class Real>
void write_gradient(Context& context, const Direction<Real>& own, const Direction<Real>& other,
                    const AnyTensor<1>& argmax, const Real* factors, const TensorView& gradient) {
  const int64_t num_columns = own.from.num_columns;
  const DenseStandIn sums(context, gradient, kDTypeOf<Real>, Layout::kContiguous);
  launch(context, chamfer_distance_backward_terms_kernel<Real>, thread_per_item(gradient.numel()), own, argmax, factors,
         sums.view().as<Real>(), nullptr);
  if (const int64_t num_terms = other.from.clouds.num_rows; num_terms > 0) {
    const ScratchTensor terms(context, kDTypeOf<Real>, {num_terms, num_columns});
    const RowScatterAdd scatter(context, "chamfer_distance_backward", as_target(sums.view(), num_columns), num_terms,
                                RowScatterAdd::Fields::kRowsOnly);
    launch(context, chamfer_distance_backward_terms_kernel<Real>, thread_per_item(terms.view().numel()), other, argmax,
           factors, terms.view().as<Real>(), scatter.rows());
    scatter.add(terms.view());
  }
  if (sums.is_scratch()) copy_tensor(context, gradient, sums.view());
}

}  // namespace

DRIVEOPS_CUDA_LAUNCHER void chamfer_distance_cuda(Context& context, const ChamferInputs& inputs,
                                                  const TensorView& squared_distances, const TensorView& output) {
  dispatch_real(squared_distances.dtype, [&]<class Real>() {
    const Sides<Real> sides(context, inputs);
    for (int side = 0; side < 2; ++side) {
      launch(context, chamfer_distance_forward_kernel<Real>, {inputs.points.num_clouds()}, sides.from(side),
             squared_distances.as<Real>(), AnyArray(output));
    }
  });
}

DRIVEOPS_CUDA_LAUNCHER void chamfer_distance_backward_cuda(Context& context, const ChamferInputs& inputs, DType real,
                                                           const TensorView& grad_output, const TensorView& argmax,
                                                           const ChamferGradients& gradients) {
  dispatch_real(real, [&]<class Real>() {
    const Sides<Real> sides(context, inputs);
    const AnyTensor<1> nearest(argmax);
    const Scratch<Real> factors(context, grad_output.numel());
    for (int side = 0; side < 2; ++side) {
      launch(context, chamfer_distance_backward_factors_kernel<Real>, {inputs.points.num_clouds()}, sides.from(side),
             AnyTensor<2>(grad_output), nearest, factors.data());
    }
    for (int side = 0; side < 2; ++side) {
      const TensorView& gradient = side == 0 ? gradients.points : gradients.targets;
      if (gradient.numel() > 0)
        write_gradient(context, sides.from(side), sides.from(1 - side), nearest, factors.data(), gradient);
    }
  });
}

}  // namespace driveops::gpu
