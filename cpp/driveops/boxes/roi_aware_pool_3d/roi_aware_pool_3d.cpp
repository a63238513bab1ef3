#include "driveops/boxes/roi_aware_pool_3d/roi_aware_pool_3d.h"

#include <algorithm>
#include <limits>

#include "driveops/boxes/roi_aware_pool_3d/kernels.h"
#include "driveops/core/checker.h"
#include "driveops/core/memory.h"

namespace driveops {
namespace {

constexpr int64_t kMaxOutputSide = 1024;  // cells and points have 32-bit indices
constexpr int64_t kMaxPoints = std::numeric_limits<int32_t>::max();

RoiAwareProblem checked_problem(const Checker& check, const RoiAwareInputs& inputs) {
  check.floating("features", inputs.features, {"B", "N", "C"});
  const Axis batch{"B", inputs.features.sizes[0]};
  const int64_t num_points = inputs.features.sizes[1];
  if (num_points > kMaxPoints) check.fail("features", "of under 2^31 points", inputs.features.sizes.to_string());
  check.floating("points", inputs.points, {batch, {"N", num_points}, 3});
  check.floating("boxes", inputs.boxes, {batch, "M", 7});
  check.integers("output_size", inputs.output_size, 3, 1, kMaxOutputSide);
  check.integer("mode", static_cast<int64_t>(inputs.mode), 0, 1);
  const bool is_limited = inputs.max_points != kUnlimited;
  if (is_limited) check.integer("max_points", inputs.max_points, 0);
  const Dims& cells = inputs.output_size;
  return {inputs.features,
          {inputs.points, inputs.boxes, inputs.from_bottom},
          {{static_cast<int32_t>(cells[0]), static_cast<int32_t>(cells[1]), static_cast<int32_t>(cells[2])}},
          inputs.mode,
          static_cast<int32_t>(is_limited ? std::min(inputs.max_points, kMaxPoints) : kMaxPoints),
          inputs.open_sides};
}

}  // namespace

TensorView roi_aware_pool_3d(Context& context, const RoiAwareInputs& inputs) {
  const Checker check("roi_aware_pool_3d");
  const RoiAwareProblem problem = checked_problem(check, inputs);
  const Dims& cells = inputs.output_size;
  const Dims sizes{inputs.boxes.sizes[0],   inputs.boxes.sizes[1], cells[0], cells[1], cells[2],
                   inputs.features.sizes[2]};
  check.addressable("output_size", sizes);

  const TensorView output = new_output(context, inputs.features.dtype, sizes);
  if (output.numel() > 0) DRIVEOPS_KERNEL(context, roi_aware_pool_3d)(context, problem, output);
  return output;
}

TensorView roi_aware_pool_3d_backward(Context& context, const TensorView& grad_output, const RoiAwareInputs& inputs) {
  const Checker check("roi_aware_pool_3d_backward");
  const RoiAwareProblem problem = checked_problem(check, inputs);
  const Dims& cells = inputs.output_size;
  check.floating("grad_output", grad_output,
                 {{"B", inputs.boxes.sizes[0]},
                  {"M", inputs.boxes.sizes[1]},
                  {"X", cells[0]},
                  {"Y", cells[1]},
                  {"Z", cells[2]},
                  {"C", inputs.features.sizes[2]}});
  check.same_dtype("grad_output", grad_output, "features", inputs.features.dtype);

  const TensorView grad_features = new_output(context, inputs.features.dtype, inputs.features.sizes);
  if (grad_features.numel() > 0)
    DRIVEOPS_KERNEL(context, roi_aware_pool_3d_backward)(context, problem, grad_output, grad_features);
  return grad_features;
}

}  // namespace driveops
