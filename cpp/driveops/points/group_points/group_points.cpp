#include "driveops/points/group_points/group_points.h"

#include <algorithm>
#include <span>
#include <string>

#include "driveops/points/cloud_rows.h"
#include "driveops/points/group_points/kernels.h"

namespace driveops {
namespace {

void check_features(const Checker& check, const TensorView& features) {
  if (features.sizes.rank() < 3) {
    check.floating("features", features, {"N", "C"});
  } else {
    check.floating("features", features, {"B", "N", "C"});
  }
  if (Clouds{features, {}}.num_rows() > kMaxRows) {
    check.fail("features", "of under 2^31 - 1 points", features.sizes.to_string());
  }
}

// With an axis of 1 in front unless it `has_batch`, and behind if it is still short.
TensorView with_three_axes(const TensorView& tensor, bool has_batch) {
  TensorView view{tensor.data, tensor.dtype, {1, 1, 1}, {0, 0, 0}};
  for (int axis = 0; axis < tensor.sizes.rank(); ++axis) {
    view.sizes[axis + (has_batch ? 0 : 1)] = tensor.sizes[axis];
    view.strides[axis + (has_batch ? 0 : 1)] = tensor.strides[axis];
  }
  return view;
}

struct Gather {
  GatherProblem problem;
  Dims output_sizes;
};

// `weights` may be null. Only the sizes of `features` are used.
Gather checked_gather(const char* name, const TensorView& features, const TensorView& indices,
                      const TensorView* weights) {
  const Checker check(name);
  check_features(check, features);
  const bool is_batched = features.sizes.rank() == 3;
  const Axis batch{"B", features.sizes[0]};
  const bool has_groups = weights != nullptr || indices.sizes.rank() >= features.sizes.rank();
  if (is_batched) {
    has_groups ? check.indices("indices", indices, {batch, "M", "K"}) : check.indices("indices", indices, {batch, "M"});
  } else {
    has_groups ? check.indices("indices", indices, {"M", "K"}) : check.indices("indices", indices, {"M"});
  }
  const TensorView terms = with_three_axes(indices, is_batched);
  GatherProblem problem{
      name, terms, {}, features.sizes[is_batched ? 1 : 0], features.sizes[is_batched ? 2 : 1], terms.numel(), 1};
  if (weights != nullptr) {
    const Axis rows{"M", terms.sizes[1]};
    const Axis each{"K", terms.sizes[2]};
    is_batched ? check.floating("weights", *weights, {batch, rows, each})
               : check.floating("weights", *weights, {rows, each});
    problem.weights = with_three_axes(*weights, is_batched);
    problem.num_rows = terms.sizes[0] * terms.sizes[1];
    problem.terms_per_row = terms.sizes[2];
  }
  const int channel_axis = indices.sizes.rank() - (weights != nullptr ? 1 : 0);
  Dims sizes(std::span(indices.sizes.data(), channel_axis + 1));
  sizes[channel_axis] = problem.num_channels;
  check.addressable("indices", sizes);
  return {problem, sizes};
}

TensorView forward(Context& context, const Gather& gather, const TensorView& features) {
  const TensorView output = new_output(context, features.dtype, gather.output_sizes);
  if (output.numel() > 0) DRIVEOPS_KERNEL(context, gather_points)(context, gather.problem, features, output);
  return output;
}

TensorView features_gradient(Context& context, const Gather& gather, const TensorView& features,
                             const TensorView& grad_output, bool needed) {
  const Checker check(gather.problem.operator_name);
  if (grad_output.sizes != gather.output_sizes) {
    check.fail("grad_output", gather.output_sizes.to_string(), grad_output.sizes.to_string());
  }
  check.same_dtype("grad_output", grad_output, "features", features.dtype);
  const TensorView gradient = new_gradient(context, features, needed);
  if (gradient.numel() > 0) DRIVEOPS_KERNEL(context, scatter_points)(context, gather.problem, grad_output, gradient);
  return gradient;
}

}  // namespace

void fail_index(const GatherProblem& problem, int64_t index) {
  Checker(problem.operator_name)
      .fail("indices", "from -1 to " + std::to_string(problem.num_points - 1), std::to_string(index));
}

TensorView group_points(Context& context, const TensorView& features, const TensorView& indices) {
  return forward(context, checked_gather("group_points", features, indices, nullptr), features);
}

TensorView group_points_backward(Context& context, const TensorView& grad_output, const TensorView& indices,
                                 const Dims& feature_sizes) {
  const char* name = "group_points_backward";
  Checker(name).integers("features_size", feature_sizes, std::clamp(feature_sizes.rank(), 2, 3), 0, kMaxRows);
  const TensorView features{nullptr, grad_output.dtype, feature_sizes, {}};
  return features_gradient(context, checked_gather(name, features, indices, nullptr), features, grad_output, true);
}

TensorView interpolate_points(Context& context, const InterpolationInputs& inputs) {
  return forward(context, checked_gather("interpolate_points", inputs.features, inputs.indices, &inputs.weights),
                 inputs.features);
}

InterpolationGradients interpolate_points_backward(Context& context, const TensorView& grad_output,
                                                   const InterpolationInputs& inputs, bool needs_features,
                                                   bool needs_weights) {
  const Gather gather = checked_gather("interpolate_points_backward", inputs.features, inputs.indices, &inputs.weights);
  const InterpolationGradients gradients{
      features_gradient(context, gather, inputs.features, grad_output, needs_features),
      new_gradient(context, inputs.weights, needs_weights)};
  if (gradients.weights.numel() > 0)
    DRIVEOPS_KERNEL(context, dot_points)(context, gather.problem, inputs.features, grad_output, gradients.weights);
  return gradients;
}

}  // namespace driveops
