#include "driveops/camera/attention/attention.h"

#include "driveops/camera/attention/kernels.h"
#include "driveops/core/checker.h"
#include "driveops/core/memory.h"

namespace driveops {
namespace {

SamplingShape checked_shape(const Context& context, const Checker& check, const AttentionInputs& inputs) {
  check.floating("value", inputs.value, {"B", "S", "M", "D"});
  check.indices("spatial_shapes", inputs.spatial_shapes, {"L", 2});
  const Axis batch{"B", inputs.value.sizes[0]};
  const Axis heads{"M", inputs.value.sizes[2]};
  const Axis levels{"L", inputs.spatial_shapes.sizes[0]};
  check.indices("level_start_index", inputs.level_start_index, {levels});
  const auto check_locations = inputs.kind == Attention::kDeformable ? &Checker::floating : &Checker::indices;
  (check.*check_locations)("sampling_locations", inputs.sampling_locations, {batch, "Q", heads, levels, "P", 2});
  const Axis queries{"Q", inputs.sampling_locations.sizes[1]};
  const Axis points{"P", inputs.sampling_locations.sizes[4]};
  check.floating("weights", inputs.weights, {batch, queries, heads, levels, points});

  if (context.host_can_read()) {
    const HeadMaps maps(inputs);
    for (int64_t level = 0; level < levels.size; ++level) {
      check_level(check, maps.level(level), "value", inputs.value.sizes[1], {{"level", level}});
    }
  }
  return {batch.size, queries.size, heads.size, levels.size, points.size, inputs.value.sizes[3]};
}

}  // namespace

TensorView attention(Context& context, const AttentionInputs& inputs) {
  const SamplingShape shape = checked_shape(context, Checker(name_of(inputs.kind)), inputs);
  const TensorView output = new_output(context, inputs.value.dtype,
                                       {shape.batch_size, shape.num_queries, shape.num_heads * shape.num_channels});
  if (output.numel() > 0) DRIVEOPS_KERNEL(context, attention)(context, {inputs, shape}, output);
  return output;
}

AttentionGradients attention_backward(Context& context, const TensorView& grad_output, const AttentionInputs& inputs,
                                      AttentionNeeds needs) {
  const Checker check(name_of(inputs.kind, true));
  const SamplingShape shape = checked_shape(context, check, inputs);
  check.floating("grad_output", grad_output,
                 {{"B", shape.batch_size}, {"Q", shape.num_queries}, {"M*D", shape.num_heads * shape.num_channels}});
  check.same_dtype("grad_output", grad_output, "value", inputs.value.dtype);

  const AttentionGradients gradients{
      new_gradient(context, inputs.value, needs.value),
      new_gradient(context, inputs.sampling_locations,
                   needs.sampling_locations && inputs.kind == Attention::kDeformable),
      new_gradient(context, inputs.weights, needs.weights),
  };
  DRIVEOPS_KERNEL(context, attention_backward)(context, {inputs, shape}, grad_output,
                                               {{{gradients.value}}, gradients.weights, gradients.sampling_locations});
  return gradients;
}

}  // namespace driveops
