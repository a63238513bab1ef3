#include "driveops/camera/multi_view_sample/multi_view_sample.h"

#include <string>

#include "driveops/camera/feature_level.h"
#include "driveops/camera/multi_view_sample/kernels.h"
#include "driveops/core/checker.h"
#include "driveops/core/memory.h"

namespace driveops {
namespace {

// Those of the result.
Dims checked_sizes(const Checker& check, const MultiViewInputs& inputs) {
  const Maps& maps = inputs.feature_maps;
  check.integer("the number of feature_maps", maps.count, 1, Maps::kMostCount);
  const TensorView& first = maps.views[0];
  check.floating("feature_map_0", first, {"B", "V", "H", "W", "C"});
  const Axis batch{"B", first.sizes[0]};
  for (int level = 0; level < maps.count; ++level) {
    const std::string name = "feature_map_" + std::to_string(level);
    const TensorView& map = maps.views[level];
    check.floating(name.c_str(), map, {batch, {"V", first.sizes[1]}, "H", "W", {"C", first.sizes[4]}});
    check.same_dtype(name.c_str(), map, "feature_map_0", first.dtype);
    check_exact_sides(check, name.c_str(), map.sizes, map.sizes[2], map.sizes[3]);
  }
  check.floating("sampling_locations", inputs.sampling_locations, {batch, "Q", "P", 3});
  const Axis queries{"Q", inputs.sampling_locations.sizes[1]};
  const Axis points{"P", inputs.sampling_locations.sizes[2]};
  check.floating("weights", inputs.weights, {batch, queries, points, {"L", maps.count}});
  return {batch.size, queries.size, points.size, first.sizes[4]};
}

}  // namespace

TensorView multi_view_sample(Context& context, const MultiViewInputs& inputs) {
  const Dims sizes = checked_sizes(Checker("multi_view_sample"), inputs);
  const TensorView output = new_output(context, inputs.feature_maps.views[0].dtype, sizes);
  if (output.numel() > 0) DRIVEOPS_KERNEL(context, multi_view_sample)(context, inputs, output);
  return output;
}

MultiViewInputs multi_view_sample_backward(Context& context, const TensorView& grad_output,
                                           const MultiViewInputs& inputs, MultiViewNeeds needs) {
  const Checker check("multi_view_sample_backward");
  const Dims sizes = checked_sizes(check, inputs);
  const Maps& maps = inputs.feature_maps;
  check.floating("grad_output", grad_output, {{"B", sizes[0]}, {"Q", sizes[1]}, {"P", sizes[2]}, {"C", sizes[3]}});
  check.same_dtype("grad_output", grad_output, "feature_map_0", maps.views[0].dtype);

  MultiViewInputs gradients{{{}, maps.count},
                            new_gradient(context, inputs.sampling_locations, needs.sampling_locations),
                            new_gradient(context, inputs.weights, needs.weights)};
  for (int level = 0; level < Maps::kMostCount; ++level) {
    const bool needed = level < maps.count && ((needs.feature_maps >> level) & 1) != 0;
    gradients.feature_maps.views[level] = new_gradient(context, maps.views[needed ? level : 0], needed);
  }
  const ScratchTensor grads(context, real_dtype(grad_output.dtype),
                            {needs.sampling_locations ? inputs.weights.numel() : 0, 2});
  DRIVEOPS_KERNEL(context, multi_view_sample_backward)(
      context, inputs,
      {grad_output, {gradients.feature_maps, gradients.weights, grads.view()}, gradients.sampling_locations});
  return gradients;
}

}  // namespace driveops
