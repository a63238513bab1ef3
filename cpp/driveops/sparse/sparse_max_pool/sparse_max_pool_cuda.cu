// A thread per element of the result. The backward pass gathers too, through the inverse rules.
#include "driveops/core/cuda/copy.cuh"
#include "driveops/core/cuda/launch.cuh"
#include "driveops/core/lanewise.h"
#include "driveops/sparse/sparse_max_pool/kernels.h"

namespace driveops::gpu {
namespace {

template <class T>
__global__ void __launch_bounds__(kBlockSize)
    pool(const T* features, Rules rules, int64_t num_channels, T* maxima, int32_t* winners) {
  const int64_t output = thread_item() / num_channels;
  if (output >= rules.num_outputs) return;
  const int64_t channel = thread_item() - (output * num_channels);
  RealOf<T> most = 0;
  int32_t winner = -1;
  for (int32_t tap = 0; tap < rules.num_taps; ++tap) {
    const int64_t row = rules.of_tap(tap)[output];
    if (row < 0) continue;
    const RealOf<T> own =
        row < rules.num_inputs ? widen(features[(row * num_channels) + channel]) : kNotANumber<RealOf<T>>;
    if (winner >= 0 && !exceeds(own, most)) continue;
    most = own;
    winner = tap;
  }
  maxima[thread_item()] = narrow<T>(most);
  winners[thread_item()] = winner;
}

template <class T>
__global__ void __launch_bounds__(kBlockSize)
    collect(const T* gradient, Rules inverse, const int32_t* winners, int64_t num_channels, T* grad_features) {
  const int64_t input = thread_item() / num_channels;
  if (input >= inverse.num_outputs) return;
  const int64_t channel = thread_item() - (input * num_channels);
  RealOf<T> sum = 0;
  for (int32_t tap = 0; tap < inverse.num_taps; ++tap) {
    const int64_t row = inverse.of_tap(tap)[input];
    const int64_t source = (row * num_channels) + channel;
    if (row >= inverse.num_inputs) {
      sum = kNotANumber<RealOf<T>>;
    } else if (row >= 0 && winners[source] == tap) {
      sum += widen(gradient[source]);
    }
  }
  grad_features[thread_item()] = narrow<T>(sum);
}

}  // namespace

DRIVEOPS_CUDA_LAUNCHER void sparse_max_pool_cuda(Context& context, const TensorView& features, const Rules& rules,
                                                 const PooledSites& results) {
  const DenseTensor dense(context, features, features.dtype);
  dispatch_floating(features.dtype, [&]<class T>() {
    launch(context, pool<T>, thread_per_item(results.features.numel()), dense.view().as<T>(), rules, features.sizes[1],
           results.features.as<T>(), results.winners.as<int32_t>());
  });
}

DRIVEOPS_CUDA_LAUNCHER void sparse_max_pool_backward_cuda(Context& context, const TensorView& grad_output,
                                                          const Rules& inverse, const int32_t* winners,
                                                          const TensorView& grad_features) {
  const DenseTensor gradient(context, grad_output, grad_output.dtype);
  dispatch_floating(grad_output.dtype, [&]<class T>() {
    launch(context, collect<T>, thread_per_item(grad_features.numel()), gradient.view().as<T>(), inverse, winners,
           grad_output.sizes[1], grad_features.as<T>());
  });
}

}  // namespace driveops::gpu
