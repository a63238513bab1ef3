// Max pooling as a gather through the rulebook, with a thread per element of the result and the argmax saved. The
// backward pass gathers too, through the inverse rulebook, so there are no atomics.
#include "driveops/core/cuda/copy.cuh"
#include "driveops/core/cuda/launch.cuh"
#include "driveops/core/lanewise.h"
#include "driveops/sparse/sparse_max_pool/kernels.h"

namespace driveops::gpu {
namespace {

template <class T>
__global__ void __launch_bounds__(kBlockSize)
    sparse_max_pool_forward_kernel(const T* features, Rulebook rules, int64_t num_channels, T* maxima,
                                   int32_t* argmax) {
  const int64_t output = thread_item() / num_channels;
  if (output >= rules.num_outputs) return;
  const int64_t channel = thread_item() - (output * num_channels);
  RealOf<T> max_value = 0;
  int32_t best_offset = -1;
  for (int32_t kernel_offset = 0; kernel_offset < rules.kernel_volume; ++kernel_offset) {
    const int64_t row = rules.at_offset(kernel_offset)[output];
    if (row < 0) continue;
    const RealOf<T> own = row < rules.num_inputs ? widen(features[(row * num_channels) + channel]) : kNaN<RealOf<T>>;
    if (best_offset >= 0 && !greater_or_nan(own, max_value)) continue;
    max_value = own;
    best_offset = kernel_offset;
  }
  maxima[thread_item()] = narrow<T>(max_value);
  argmax[thread_item()] = best_offset;
}

template <class T>
__global__ void __launch_bounds__(kBlockSize)
    sparse_max_pool_backward_kernel(const T* gradient, Rulebook inverse, const int32_t* argmax, int64_t num_channels,
                                    T* grad_features) {
  const int64_t input = thread_item() / num_channels;
  if (input >= inverse.num_outputs) return;
  const int64_t channel = thread_item() - (input * num_channels);
  RealOf<T> sum = 0;
  for (int32_t kernel_offset = 0; kernel_offset < inverse.kernel_volume; ++kernel_offset) {
    const int64_t row = inverse.at_offset(kernel_offset)[input];
    const int64_t source = (row * num_channels) + channel;
    if (row >= inverse.num_inputs) {
      sum = kNaN<RealOf<T>>;
    } else if (row >= 0 && argmax[source] == kernel_offset) {
      sum += widen(gradient[source]);
    }
  }
  grad_features[thread_item()] = narrow<T>(sum);
}

}  // namespace

DRIVEOPS_CUDA_LAUNCHER void sparse_max_pool_cuda(Context& context, const TensorView& features, const Rulebook& rules,
                                                 const PooledSites& results) {
  const DenseTensor dense(context, features, features.dtype);
  dispatch_floating(features.dtype, [&]<class T>() {
    launch(context, sparse_max_pool_forward_kernel<T>, thread_per_item(results.features.numel()), dense.view().as<T>(),
           rules, features.sizes[1], results.features.as<T>(), results.winners.as<int32_t>());
  });
}

DRIVEOPS_CUDA_LAUNCHER void sparse_max_pool_backward_cuda(Context& context, const TensorView& grad_output,
                                                          const Rulebook& inverse, const int32_t* argmax,
                                                          const TensorView& grad_features) {
  const DenseTensor gradient(context, grad_output, grad_output.dtype);
  dispatch_floating(grad_output.dtype, [&]<class T>() {
    launch(context, sparse_max_pool_backward_kernel<T>, thread_per_item(grad_features.numel()), gradient.view().as<T>(),
           inverse, argmax, grad_output.sizes[1], grad_features.as<T>());
  });
}

}  // namespace driveops::gpu
