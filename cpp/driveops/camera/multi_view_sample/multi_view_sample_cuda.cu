// Multi-view sampling by the bilinear sampler. A thread per point then sums the gradient of its location over the
// levels.
#include "driveops/camera/multi_view_sample/kernels.h"
#include "driveops/camera/sampling/sampler.cuh"

namespace driveops::gpu {
namespace {

template <class Real>
__global__ void __launch_bounds__(kBlockSize)
    multi_view_sample_backward_locations_kernel(const Real* grads, int64_t num_levels, int64_t num_points,
                                                AnyArray gradient) {
  if (thread_item() < num_points) sum_over_levels(grads, num_levels, thread_item(), gradient);
}

// Calls `body(sampler)`.
template <class Real, class Body>
void with_sampler(Context& context, const MultiViewInputs& inputs, const Body& body) {
  const DenseTensor locations(context, inputs.sampling_locations, kDTypeOf<Real>);
  const DenseTensor weights(context, inputs.weights, kDTypeOf<Real>);
  body(Sampler(context, MultiViewLocator<Real>(inputs.feature_maps, locations.view(), weights.view()),
               shape_of(inputs)));
}

}  // namespace

DRIVEOPS_CUDA_LAUNCHER void multi_view_sample_cuda(Context& context, const MultiViewInputs& inputs,
                                                   const TensorView& output) {
  dispatch_real(output.dtype, [&]<class Real>() {
    with_sampler<Real>(context, inputs, [&](const auto& sampler) { sampler.forward(inputs.feature_maps, output); });
  });
}

DRIVEOPS_CUDA_LAUNCHER void multi_view_sample_backward_cuda(Context& context, const MultiViewInputs& inputs,
                                                            const MultiViewBackward& pass) {
  dispatch_real(pass.grad_output.dtype, [&]<class Real>() {
    with_sampler<Real>(context, inputs, [&](const auto& sampler) {
      sampler.backward("multi_view_sample_backward", inputs.feature_maps, pass.grad_output, pass.gradients);
    });
    const int64_t num_points = pass.grad_locations.numel() / 3;
    launch(context, multi_view_sample_backward_locations_kernel<Real>, thread_per_item(num_points),
           pass.gradients.positions.as<Real>(), inputs.feature_maps.count, num_points, AnyArray(pass.grad_locations));
  });
}

}  // namespace driveops::gpu
