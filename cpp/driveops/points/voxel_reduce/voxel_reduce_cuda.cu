// A scatter-reduce. Sum and mean are a scatter-add. The maximum is an atomic argmax: a compare-and-swap loop on the row
// index, with ties to the lowest row, so it is deterministic. The backward pass is a gather.
#include "driveops/core/cuda/copy.cuh"
#include "driveops/core/cuda/scatter_add.cuh"
#include "driveops/points/voxel_reduce/kernels.h"

namespace driveops::gpu {
namespace {

struct PointToVoxel {
  explicit PointToVoxel(const ReductionProblem& problem)
      : indices(problem.indices),
        rows_per_cloud(problem.indices.sizes[1]),
        num_rows(problem.num_rows),
        num_voxels(problem.num_voxels) {}

  AnyTensor<2> indices;
  uint32_t rows_per_cloud;
  int64_t num_rows;
  int64_t num_voxels;

  // kNoKey for a point that is dropped.
  [[nodiscard]] __device__ __forceinline__ uint32_t voxel_of(uint32_t row) const {
    const int64_t voxel = indices.integer_at(row / rows_per_cloud, row % rows_per_cloud);
    return in_range(voxel, num_voxels) ? static_cast<uint32_t>(voxel) : kNoKey;
  }
};

// A thread per point: its voxel, and a histogram of those. `voxels` or `counts` may be null.
__global__ void __launch_bounds__(kBlockSize)
    voxel_reduce_forward_index_kernel(PointToVoxel mapping, uint32_t* voxels, int32_t* counts) {
  const int64_t row = thread_item();
  if (row >= mapping.num_rows) return;
  const uint32_t voxel = mapping.voxel_of(row);
  if (voxels != nullptr) voxels[row] = voxel;
  if (counts != nullptr && voxel != kNoKey) atomicAdd(&counts[voxel], 1);
}

// The sums are still in float32 or more, so the mean is rounded to its type once.
__global__ void __launch_bounds__(kBlockSize)
    voxel_reduce_forward_mean_kernel(AnyArray sums, const int32_t* counts, int64_t num_voxels, int64_t num_channels,
                                     AnyArray means) {
  const int64_t voxel = thread_item() / num_channels;
  if (voxel >= num_voxels) return;
  const int32_t count = maximum(counts[voxel], 1);
  if (sums.dtype == DType::kFloat64) {
    means.set(thread_item(), sums.at<double>(thread_item()) / count);
  } else {
    means.set(thread_item(), sums.at<float>(thread_item()) / static_cast<float>(count));
  }
}

// A thread per element of the features. `argmax` is [V, C] and starts as -1.
template <class T>
__global__ void __launch_bounds__(kBlockSize)
    voxel_reduce_forward_argmax_kernel(PointToVoxel mapping, const T* features, int64_t num_channels, int32_t* argmax) {
  const int64_t row = thread_item() / num_channels;
  const uint32_t voxel = row < mapping.num_rows ? mapping.voxel_of(row) : kNoKey;
  if (voxel == kNoKey) return;
  const int64_t channel = thread_item() - (row * num_channels);
  const RealOf<T> own = widen(features[thread_item()]);
  const auto beats = [&](int32_t current) {
    if (current < 0) return true;
    const RealOf<T> current_value = widen(features[(current * num_channels) + channel]);
    return row < current ? !greater_or_nan(current_value, own) : greater_or_nan(own, current_value);
  };
  int32_t* address = argmax + (voxel * num_channels) + channel;
  for (int32_t current = *address; beats(current);) {  // a stale value only costs one more iteration
    const int32_t found = atomicCAS(address, current, static_cast<int32_t>(row));
    if (found == current) break;
    current = found;
  }
}

template <class T>
__global__ void __launch_bounds__(kBlockSize)
    voxel_reduce_forward_gather_max_kernel(const T* features, const int32_t* argmax, int64_t count,
                                           int64_t num_channels, T* maxima) {
  const int64_t element = thread_item();
  if (element >= count) return;
  maxima[element] = argmax[element] < 0 ? T{} : features[(argmax[element] * num_channels) + (element % num_channels)];
}

template <class T>
__global__ void __launch_bounds__(kBlockSize)
    voxel_reduce_backward_kernel(PointToVoxel mapping, const T* gradient, const int32_t* record, int64_t num_channels,
                                 Reduction mode, T* grad_features) {
  const int64_t row = thread_item() / num_channels;
  if (row >= mapping.num_rows) return;
  const uint32_t voxel = mapping.voxel_of(row);
  const int64_t source = thread_item() + ((voxel - row) * num_channels);
  RealOf<T> value = 0;
  if (voxel != kNoKey && (mode != Reduction::kMax || record[source] == row)) {
    value = widen(gradient[source]);
    if (mode == Reduction::kMean) value /= static_cast<RealOf<T>>(record[voxel]);
  }
  grad_features[thread_item()] = narrow<T>(value);
}

void scatter_max(Context& context, const ReductionProblem& problem, const TensorView& features,
                 const ReducedVoxels& results) {
  auto* argmax = results.record.as<int32_t>();
  memset_async(context, argmax, results.record.numel() * static_cast<int64_t>(sizeof(int32_t)), 0xff);
  dispatch_floating(features.dtype, [&]<class T>() {
    launch(context, voxel_reduce_forward_argmax_kernel<T>, thread_per_item(features.numel()), PointToVoxel(problem),
           features.as<T>(), problem.num_channels, argmax);
    launch(context, voxel_reduce_forward_gather_max_kernel<T>, thread_per_item(results.features.numel()),
           features.as<T>(), argmax, results.features.numel(), problem.num_channels, results.features.as<T>());
  });
}

void scatter_sum(Context& context, const ReductionProblem& problem, const TensorView& features,
                 const ReducedVoxels& results) {
  const bool is_mean = problem.mode == Reduction::kMean;
  int32_t* counts = is_mean ? results.record.as<int32_t>() : nullptr;
  clear_tensor(context, results.record);
  if (problem.num_channels == 0) {
    return launch(context, voxel_reduce_forward_index_kernel, thread_per_item(problem.num_rows), PointToVoxel(problem),
                  nullptr, counts);
  }
  const Accumulator sums(context, results.features);
  const RowScatterAdd scatter(context, "voxel_reduce", as_target(sums.view(), problem.num_channels), problem.num_rows,
                              RowScatterAdd::Fields::kRowsOnly);
  launch(context, voxel_reduce_forward_index_kernel, thread_per_item(problem.num_rows), PointToVoxel(problem),
         scatter.rows(), counts);
  scatter.add(as_rows(features, problem.num_channels));
  if (!is_mean) return sums.finish();
  launch(context, voxel_reduce_forward_mean_kernel, thread_per_item(results.features.numel()), AnyArray(sums.view()),
         counts, problem.num_voxels, problem.num_channels, AnyArray(results.features));
}

}  // namespace

DRIVEOPS_CUDA_LAUNCHER void voxel_reduce_cuda(Context& context, const ReductionProblem& problem,
                                              const TensorView& features, const ReducedVoxels& results) {
  const DenseTensor dense(context, features, features.dtype);
  (problem.mode == Reduction::kMax ? scatter_max : scatter_sum)(context, problem, dense.view(), results);
}

DRIVEOPS_CUDA_LAUNCHER void voxel_reduce_backward_cuda(Context& context, const ReductionProblem& problem,
                                                       const TensorView& grad_output, const int32_t* record,
                                                       const TensorView& grad_features) {
  const DenseTensor gradient(context, grad_output, grad_output.dtype);
  dispatch_floating(grad_output.dtype, [&]<class T>() {
    launch(context, voxel_reduce_backward_kernel<T>, thread_per_item(grad_features.numel()), PointToVoxel(problem),
           gradient.view().as<T>(), record, problem.num_channels, problem.mode, grad_features.as<T>());
  });
}

}  // namespace driveops::gpu
