#include "driveops/camera/bev_pool_weighted/bev_pool_weighted.h"

#include <string>

#include "driveops/camera/bev_pool_weighted/kernels.h"
#include "driveops/core/checker.h"
#include "driveops/core/memory.h"

namespace driveops {
namespace {

void check_inputs(const Checker& check, const WeightedPoolInputs& inputs) {
  check.floating("feats", inputs.feats, {"M", "C"});
  check.floating("depth", inputs.depth, {"P"});
  check.indices("feat_index", inputs.feat_index, {"R"});
  const Axis points{"R", inputs.feat_index.sizes[0]};
  check.indices("depth_index", inputs.depth_index, {points});
  check.indices("cell_index", inputs.cell_index, {points});
}

}  // namespace

void refuse_point(const char* operator_name, const WeightedPoolInputs& inputs, int64_t num_cells, int64_t index) {
  if (const int64_t cell = inputs.cell_index.integer_at({index}); cell >= num_cells) {
    Checker(operator_name)
        .fail("cell_index", "for this grid_size, of " + std::to_string(num_cells) + " cells and with -1 outside it",
              std::to_string(cell) + " for point " + std::to_string(index));
  }
  const bool in_feats = in_range(inputs.feat_index.integer_at({index}), inputs.feats.sizes[0]);
  const int64_t size = (in_feats ? inputs.depth : inputs.feats).sizes[0];
  const int64_t value = (in_feats ? inputs.depth_index : inputs.feat_index).integer_at({index});
  Checker(operator_name)
      .fail(in_feats ? "depth_index" : "feat_index", "at least 0 and under " + std::to_string(size),
            std::to_string(value) + " for point " + std::to_string(index));
}

TensorView bev_pool_weighted(Context& context, const WeightedPoolInputs& inputs, const Dims& grid_size) {
  const Checker check("bev_pool_weighted");
  check_inputs(check, inputs);
  check.integers("grid_size", grid_size, 4, 0);
  const Dims sizes{grid_size[0], inputs.feats.sizes[1], grid_size[1], grid_size[2], grid_size[3]};
  check.addressable("grid_size", sizes);

  const TensorView output = new_output(context, inputs.feats.dtype, sizes);
  if (output.numel() > 0) DRIVEOPS_KERNEL(context, bev_pool_weighted)(context, inputs, output);
  return output;
}

WeightedPoolGradients bev_pool_weighted_backward(Context& context, const TensorView& grad_output,
                                                 const WeightedPoolInputs& inputs, bool needs_feats, bool needs_depth) {
  const Checker check("bev_pool_weighted_backward");
  check_inputs(check, inputs);
  check.floating("grad_output", grad_output, {"B", {"C", inputs.feats.sizes[1]}, "D", "H", "W"});
  check.same_dtype("grad_output", grad_output, "feats", inputs.feats.dtype);

  const WeightedPoolGradients gradients{new_gradient(context, inputs.feats, needs_feats),
                                        new_gradient(context, inputs.depth, needs_depth)};
  DRIVEOPS_KERNEL(context, bev_pool_weighted_backward)(context, inputs, grad_output, gradients);
  return gradients;
}

}  // namespace driveops
