// Multi-view sampling by the bilinear sampler. The gradient of a location is then summed over the levels.
#include "driveops/camera/multi_view_sample/kernels.h"
#include "driveops/camera/sampling/sampler.h"
#include "driveops/core/cpu/copy.h"

namespace driveops::DRIVEOPS_ISA {
namespace {

// Calls `body(sampler)`.
template <class Real, class Body>
void with_sampler(Context& context, const MultiViewInputs& inputs, const Body& body) {
  const DenseTensor locations(context, inputs.sampling_locations, kDTypeOf<Real>);
  const DenseTensor weights(context, inputs.weights, kDTypeOf<Real>);
  const MultiViewLocator<Real> locator(inputs.feature_maps, locations.view(), weights.view());
  const auto lister = [&](const SampleBlock& block, SampleList<Real>& list) {
    list.append_levels(block.queries.size(), block.levels,
                       [locator, block](int64_t index, int64_t level) DRIVEOPS_INLINE_LAMBDA {
                         return locator.at({block.batch, block.queries.begin + index, 0, level, 0});
                       });
  };
  body(Sampler<Real>{context, shape_of(inputs), locator.kCorners, lister});
}

}  // namespace

void multi_view_sample_cpu(Context& context, const MultiViewInputs& inputs, const TensorView& output) {
  dispatch_real(output.dtype, [&]<class Real>() {
    with_sampler<Real>(context, inputs,
                       [&](const Sampler<Real>& sampler) { sampler.forward(inputs.feature_maps, output); });
  });
}

void multi_view_sample_backward_cpu(Context& context, const MultiViewInputs& inputs, const MultiViewBackward& pass) {
  dispatch_real(pass.grad_output.dtype, [&]<class Real>() {
    with_sampler<Real>(context, inputs, [&](const Sampler<Real>& sampler) {
      sampler.backward(inputs.feature_maps, pass.grad_output, pass.gradients);
    });
    const AnyArray gradient(pass.grad_locations);
    const TensorView& grads = pass.gradients.positions;
    Workers(context, static_cast<double>(grads.numel()))
        .run_ranges(pass.grad_locations.numel() / 3, [&](Range points, int) {
          for (int64_t point = points.begin; point < points.end; ++point) {
            sum_over_levels(grads.as<Real>(), inputs.feature_maps.count, point, gradient);
          }
        });
  });
}

}  // namespace driveops::DRIVEOPS_ISA
