#include "driveops/points/chamfer_distance/chamfer_distance.h"

#include "bindings/torch/torch_context.h"

namespace driveops::torch_binding {
namespace {

ChamferInputs chamfer_inputs(const TorchContext& context, const Tensor& points, const Tensor& targets,
                             const OptionalTensor& point_counts, const OptionalTensor& target_counts) {
  return {{context.view(points), context.view(point_counts)}, {context.view(targets), context.view(target_counts)}};
}

auto forward(const Tensor& points, const Tensor& targets, const OptionalTensor& point_counts,
             const OptionalTensor& target_counts) {
  TorchContext context("chamfer_distance", points);
  chamfer_distance(context, chamfer_inputs(context, points, targets, point_counts, target_counts));
  return context.outputs<2>();
}

auto backward(const Tensor& grad_output, const Tensor& points, const Tensor& targets,
              const OptionalTensor& point_counts, const OptionalTensor& target_counts, const Tensor& argmax,
              bool needs_points, bool needs_targets, bool deterministic) {
  TorchContext context("chamfer_distance_backward", grad_output, deterministic);
  chamfer_distance_backward(context, context.view(grad_output),
                            chamfer_inputs(context, points, targets, point_counts, target_counts), context.view(argmax),
                            needs_points, needs_targets);
  return context.outputs<2>();
}

}  // namespace

DRIVEOPS_REGISTER_KERNELS(library) {
  library.impl("chamfer_distance", boxed<&forward>);
  library.impl("_chamfer_distance_backward", boxed<&backward>);
}

}  // namespace driveops::torch_binding
