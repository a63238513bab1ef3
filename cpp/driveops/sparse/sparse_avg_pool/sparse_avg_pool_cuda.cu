// Average pooling as a gather through the rulebook, with a thread per element of the result. The backward pass gathers
// too, through the inverse rulebook, so there are no atomics.
#include "driveops/core/cuda/copy.cuh"
#include "driveops/core/cuda/launch.cuh"
#include "driveops/sparse/sparse_avg_pool/kernels.h"

namespace driveops::gpu {
namespace {

template <class T>
__global__ void __launch_bounds__(kBlockSize)
    sparse_avg_pool_forward_kernel(const T* features, Rulebook rules, int64_t num_channels, T* means) {
  const int64_t output = thread_item() / num_channels;
  if (output >= rules.num_outputs) return;
  const int64_t channel = thread_item() - (output * num_channels);
  RealOf<T> sum = 0;
  int32_t count = 0;
  for (int32_t kernel_offset = 0; kernel_offset < rules.kernel_volume; ++kernel_offset) {
    const int64_t row = rules.at_offset(kernel_offset)[output];
    if (row < 0) continue;
    sum += row < rules.num_inputs ? widen(features[(row * num_channels) + channel]) : kNaN<RealOf<T>>;
    ++count;
  }
  means[thread_item()] = narrow<T>(sum / static_cast<RealOf<T>>(maximum(count, 1)));
}

template <class Real>
__global__ void __launch_bounds__(kBlockSize) sparse_avg_pool_backward_shares_kernel(Rulebook rules, Real* shares) {
  if (thread_item() < rules.num_outputs) shares[thread_item()] = share_of<Real>(rules, thread_item());
}

template <class T>
__global__ void __launch_bounds__(kBlockSize)
    sparse_avg_pool_backward_kernel(const T* gradient, Rulebook inverse, const RealOf<T>* shares, int64_t num_channels,
                                    T* grad_features) {
  const int64_t input = thread_item() / num_channels;
  if (input >= inverse.num_outputs) return;
  const int64_t channel = thread_item() - (input * num_channels);
  RealOf<T> sum = 0;
  for (int32_t kernel_offset = 0; kernel_offset < inverse.kernel_volume; ++kernel_offset) {
    const int64_t row = inverse.at_offset(kernel_offset)[input];
    if (row < 0) continue;
    sum += row < inverse.num_inputs ? shares[row] * widen(gradient[(row * num_channels) + channel]) : kNaN<RealOf<T>>;
  }
  grad_features[thread_item()] = narrow<T>(sum);
}

}  // namespace

DRIVEOPS_CUDA_LAUNCHER void sparse_avg_pool_cuda(Context& context, const TensorView& features, const Rulebook& rules,
                                                 const TensorView& means) {
  const DenseTensor dense(context, features, features.dtype);
  dispatch_floating(features.dtype, [&]<class T>() {
    launch(context, sparse_avg_pool_forward_kernel<T>, thread_per_item(means.numel()), dense.view().as<T>(), rules,
           features.sizes[1], means.as<T>());
  });
}

DRIVEOPS_CUDA_LAUNCHER void sparse_avg_pool_backward_cuda(Context& context, const TensorView& grad_output,
                                                          const Rulebook& rules, const Rulebook& inverse,
                                                          const TensorView& grad_features) {
  const DenseTensor gradient(context, grad_output, grad_output.dtype);
  dispatch_floating(grad_output.dtype, [&]<class T>() {
    const Scratch<RealOf<T>> shares(context, rules.num_outputs);
    launch(context, sparse_avg_pool_backward_shares_kernel<RealOf<T>>, thread_per_item(rules.num_outputs), rules,
           shares.data());
    launch(context, sparse_avg_pool_backward_kernel<T>, thread_per_item(grad_features.numel()), gradient.view().as<T>(),
           inverse, shares.data(), grad_output.sizes[1], grad_features.as<T>());
  });
}

}  // namespace driveops::gpu
