#include "driveops/boxes/linear_assignment/linear_assignment.h"

#include "bindings/torch/torch_context.h"

namespace driveops::torch_binding {
namespace {

Tensor run_linear_assignment(const Tensor& cost, const OptionalTensor& counts) {
  TorchContext context("linear_assignment", cost);
  linear_assignment(context, context.view(cost), context.view(counts));
  return context.output();
}

}  // namespace

DRIVEOPS_REGISTER_KERNELS(library) { library.impl("linear_assignment", boxed<&run_linear_assignment>); }

}  // namespace driveops::torch_binding
