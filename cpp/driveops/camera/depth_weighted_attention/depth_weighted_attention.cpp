#include "driveops/camera/depth_weighted_attention/depth_weighted_attention.h"

#include "driveops/camera/depth_weighted_attention/kernels.h"
#include "driveops/core/checker.h"
#include "driveops/core/memory.h"

namespace driveops {
namespace {

SamplingShape checked_shape(const Context& context, const Checker& check, const DepthAttentionInputs& inputs) {
  check.floating("value", inputs.value, {"B", "S", "M", "D"});
  const Axis batch{"B", inputs.value.sizes[0]};
  const Axis pixels{"S", inputs.value.sizes[1]};
  const Axis heads{"M", inputs.value.sizes[2]};
  check.floating("depth", inputs.depth, {batch, pixels, "M", "Z"});
  if (inputs.depth.sizes[2] != 1 && inputs.depth.sizes[2] != heads.size) {
    check.fail("depth", "of 1 or M=" + std::to_string(heads.size) + " heads", inputs.depth.sizes.to_string());
  }
  if (inputs.depth.sizes[3] > kMaxExactSide) {
    check.fail("depth", "of at most " + std::to_string(kMaxExactSide) + " bins", inputs.depth.sizes.to_string());
  }
  check.indices("spatial_shapes", inputs.spatial_shapes, {"L", 2});
  const Axis levels{"L", inputs.spatial_shapes.sizes[0]};
  check.indices("level_start_index", inputs.level_start_index, {levels});
  check.floating("sampling_locations", inputs.sampling_locations, {batch, "Q", heads, levels, "P", 3});
  const Axis queries{"Q", inputs.sampling_locations.sizes[1]};
  const Axis points{"P", inputs.sampling_locations.sizes[4]};
  check.floating("weights", inputs.weights, {batch, queries, heads, levels, points});

  if (context.host_can_read()) {
    const HeadMaps maps = head_maps_of(inputs);
    for (int64_t level = 0; level < levels.size; ++level) {
      check_level(check, maps.level(level), "value", pixels.size, {{"level", level}});
    }
  }
  return {batch.size, queries.size, heads.size, levels.size, points.size, inputs.value.sizes[3]};
}

}  // namespace

TensorView depth_weighted_attention(Context& context, const DepthAttentionInputs& inputs) {
  const SamplingShape shape = checked_shape(context, Checker("depth_weighted_attention"), inputs);
  const TensorView output = new_output(context, inputs.value.dtype,
                                       {shape.batch_size, shape.num_queries, shape.num_heads * shape.num_channels});
  if (output.numel() > 0) DRIVEOPS_KERNEL(context, depth_weighted_attention)(context, {inputs, shape}, output);
  return output;
}

DepthAttentionGradients depth_weighted_attention_backward(Context& context, const TensorView& grad_output,
                                                          const DepthAttentionInputs& inputs,
                                                          DepthAttentionNeeds needs) {
  const Checker check("depth_weighted_attention_backward");
  const SamplingShape shape = checked_shape(context, check, inputs);
  check.floating("grad_output", grad_output,
                 {{"B", shape.batch_size}, {"Q", shape.num_queries}, {"M*D", shape.num_heads * shape.num_channels}});
  check.same_dtype("grad_output", grad_output, "value", inputs.value.dtype);

  const DepthAttentionGradients gradients{
      new_gradient(context, inputs.value, needs.value),
      new_gradient(context, inputs.depth, needs.depth),
      new_gradient(context, inputs.sampling_locations, needs.sampling_locations),
      new_gradient(context, inputs.weights, needs.weights),
  };
  DRIVEOPS_KERNEL(context, depth_weighted_attention_backward)(context, {inputs, shape}, grad_output, gradients);
  return gradients;
}

}  // namespace driveops
