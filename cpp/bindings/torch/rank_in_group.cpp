#include "driveops/points/rank_in_group/rank_in_group.h"

#include "bindings/torch/torch_context.h"

namespace driveops::torch_binding {
namespace {

Tensor run_rank_in_group(const Tensor& groups) {
  TorchContext context("rank_in_group", groups);
  rank_in_group(context, context.view(groups));
  return context.output();
}

}  // namespace

DRIVEOPS_REGISTER_KERNELS(library) { library.impl("rank_in_group", boxed<&run_rank_in_group>); }

}  // namespace driveops::torch_binding
