#include "driveops/camera/bev_pool_weighted/bev_pool_weighted.h"

#include "bindings/torch/torch_context.h"

namespace driveops::torch_binding {
namespace {

Tensor forward(const Tensor& feats, const Tensor& depth, const Tensor& feat_index, const Tensor& depth_index,
               const Tensor& cell_index, const Integers& grid_size, bool deterministic, bool checks_cells) {
  TorchContext context("bev_pool_weighted", feats, deterministic);
  bev_pool_weighted(context,
                    {context.view(feats), context.view(depth), context.view(feat_index), context.view(depth_index),
                     context.view(cell_index), checks_cells},
                    Dims(grid_size));
  return context.output();
}

auto backward(const Tensor& grad_output, const Tensor& feats, const Tensor& depth, const Tensor& feat_index,
              const Tensor& depth_index, const Tensor& cell_index, bool needs_feats, bool needs_depth,
              bool deterministic) {
  TorchContext context("bev_pool_weighted_backward", grad_output, deterministic);
  bev_pool_weighted_backward(context, context.view(grad_output),
                             {context.view(feats), context.view(depth), context.view(feat_index),
                              context.view(depth_index), context.view(cell_index), /*checks_cells=*/false},
                             needs_feats, needs_depth);
  return context.outputs<2>();
}

}  // namespace

DRIVEOPS_REGISTER_KERNELS(library) {
  library.impl("bev_pool_weighted", boxed<&forward>);
  library.impl("_bev_pool_weighted_backward", boxed<&backward>);
}

}  // namespace driveops::torch_binding
