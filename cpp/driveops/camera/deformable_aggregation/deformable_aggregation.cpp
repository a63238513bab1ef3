#include "driveops/camera/deformable_aggregation/deformable_aggregation.h"

#include <string>

#include "driveops/camera/deformable_aggregation/kernels.h"
#include "driveops/core/checker.h"
#include "driveops/core/memory.h"

namespace driveops {
namespace {

AggregationSizes checked_sizes(const Checker& check, const AggregationInputs& inputs) {
  check.floating("features", inputs.features, {"B", "S", "C"});
  check.indices("spatial_shapes", inputs.spatial_shapes, {"K", "L", 2});
  const Axis batch{"B", inputs.features.sizes[0]};
  const Axis cameras{"K", inputs.spatial_shapes.sizes[0]};
  const Axis levels{"L", inputs.spatial_shapes.sizes[1]};
  check.indices("level_start_index", inputs.level_start_index, {cameras, levels});
  check.floating("sampling_locations", inputs.sampling_locations, {batch, "A", "P", cameras, 2});
  const Axis anchors{"A", inputs.sampling_locations.sizes[1]};
  const Axis points{"P", inputs.sampling_locations.sizes[2]};
  check.floating("weights", inputs.weights, {batch, anchors, points, cameras, levels, "G"});

  const int64_t num_groups = inputs.weights.sizes[5];
  const int64_t num_channels = inputs.features.sizes[2];
  if (num_groups == 0 ? num_channels != 0 : num_channels % num_groups != 0) {
    check.fail("weights", "in a number of groups G that divides C=" + std::to_string(num_channels),
               "G=" + std::to_string(num_groups));
  }
  return {batch.size, anchors.size, points.size, cameras.size, levels.size, num_groups, num_channels};
}

// Owns what AggregationProblem::levels points to. Not on CUDA, where reading the tables would wait for the GPU.
class CheckedLevels : public Scratch<FeatureLevel> {
 public:
  CheckedLevels(Context& context, const Checker& check, const AggregationInputs& inputs)
      : Scratch(context, context.cuda() == nullptr ? inputs.level_start_index.numel() : 0) {
    if (!context.host_can_read()) return;
    FeatureLevel* map = data();
    for (int64_t camera = 0; camera < inputs.spatial_shapes.sizes[0]; ++camera) {
      for (int64_t level = 0; level < inputs.spatial_shapes.sizes[1]; ++level, ++map) {
        *map = {inputs.spatial_shapes.integer_at({camera, level, 0}),
                inputs.spatial_shapes.integer_at({camera, level, 1}),
                inputs.level_start_index.integer_at({camera, level})};
        check_level(check, *map, "features", inputs.features.sizes[1], {{"camera", camera}, {"level", level}});
      }
    }
  }
};

}  // namespace

TensorView deformable_aggregation(Context& context, const AggregationInputs& inputs) {
  const Checker check("deformable_aggregation");
  const AggregationSizes sizes = checked_sizes(check, inputs);
  const CheckedLevels levels(context, check, inputs);

  const TensorView output =
      new_output(context, inputs.features.dtype, {sizes.batch_size, sizes.num_anchors, sizes.num_channels});
  if (output.numel() > 0) {
    DRIVEOPS_KERNEL(context, deformable_aggregation)(context, {inputs, sizes, levels.data()}, output);
  }
  return output;
}

AggregationGradients deformable_aggregation_backward(Context& context, const TensorView& grad_output,
                                                     const AggregationInputs& inputs, AggregationNeeds needs) {
  const Checker check("deformable_aggregation_backward");
  const AggregationSizes sizes = checked_sizes(check, inputs);
  check.floating("grad_output", grad_output,
                 {{"B", sizes.batch_size}, {"A", sizes.num_anchors}, {"C", sizes.num_channels}});
  check.same_dtype("grad_output", grad_output, "features", inputs.features.dtype);
  const CheckedLevels levels(context, check, inputs);

  const AggregationGradients gradients{
      new_gradient(context, inputs.features, needs.features),
      new_gradient(context, inputs.sampling_locations, needs.sampling_locations),
      new_gradient(context, inputs.weights, needs.weights),
  };
  DRIVEOPS_KERNEL(context, deformable_aggregation_backward)(context, {inputs, sizes, levels.data()}, grad_output,
                                                            gradients);
  return gradients;
}

}  // namespace driveops
