#include "driveops/camera/multi_view_sample/multi_view_sample.h"

#include "bindings/torch/torch_context.h"

namespace driveops::torch_binding {
namespace {

// The maps up to the first None. The schema has a place for each, since torch.func does not look into a list.
template <class... Later>
Maps maps_of(const TorchContext& context, const Tensor& first, const Later&... later) {
  static_assert(1 + sizeof...(later) == Maps::kMostCount);
  Maps maps{{context.view(first)}};
  for (const OptionalTensor* map : {&later...}) {
    if (!*map) break;
    maps.views[maps.count++] = context.view(**map);
  }
  return maps;
}

template <class... Later>
Tensor forward(const Tensor& first, const Later&... later, const Tensor& sampling_locations, const Tensor& weights) {
  TorchContext context("multi_view_sample", first);
  multi_view_sample(context,
                    {maps_of(context, first, later...), context.view(sampling_locations), context.view(weights)});
  return context.output();
}

template <class... Later>
auto backward(const Tensor& grad_output, const Tensor& first, const Later&... later, const Tensor& sampling_locations,
              const Tensor& weights, int64_t needs_feature_maps, bool needs_sampling_locations, bool needs_weights,
              bool deterministic) {
  TorchContext context("multi_view_sample_backward", grad_output, deterministic);
  multi_view_sample_backward(
      context, context.view(grad_output),
      {maps_of(context, first, later...), context.view(sampling_locations), context.view(weights)},
      {needs_sampling_locations, needs_weights, needs_feature_maps});
  return context.outputs<2 + Maps::kMostCount>();
}

using Map = OptionalTensor;
constexpr auto kForward = &forward<Map, Map, Map, Map, Map, Map, Map>;
constexpr auto kBackward = &backward<Map, Map, Map, Map, Map, Map, Map>;

}  // namespace

DRIVEOPS_REGISTER_KERNELS(library) {
  library.impl("multi_view_sample", boxed<kForward>);
  library.impl("_multi_view_sample_backward", boxed<kBackward>);
}

}  // namespace driveops::torch_binding
