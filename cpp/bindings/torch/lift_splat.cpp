#include "driveops/camera/lift_splat/lift_splat.h"

#include "bindings/torch/torch_context.h"

namespace driveops::torch_binding {
namespace {

auto run_lift_splat(const Tensor& feats, const Tensor& depth, const Tensor& depth_bins, const Tensor& intrinsics,
                    const Tensor& camera_to_ego, const OptionalTensor& image_augmentation,
                    const OptionalTensor& bev_augmentation, const Integers& image_size, const Reals& point_range,
                    const Integers& grid_size, int64_t rounding, bool deterministic) {
  TorchContext context("lift_splat", feats, deterministic);
  lift_splat(context, context.view(feats), context.view(depth),
             {context.view(depth_bins), context.view(intrinsics), context.view(camera_to_ego),
              context.view(image_augmentation), context.view(bev_augmentation), Dims(image_size), point_range,
              Dims(grid_size), static_cast<Rounding>(rounding)});
  return context.outputs<2>();
}

Tensor run_frustum_cells(const Tensor& depth_bins, const Tensor& intrinsics, const Tensor& camera_to_ego,
                         const OptionalTensor& image_augmentation, const OptionalTensor& bev_augmentation,
                         const Integers& image_size, const Reals& point_range, const Integers& grid_size,
                         int64_t rounding, const Integers& featmap_size) {
  TorchContext context("frustum_cells", depth_bins);
  frustum_cells(context,
                {context.view(depth_bins), context.view(intrinsics), context.view(camera_to_ego),
                 context.view(image_augmentation), context.view(bev_augmentation), Dims(image_size), point_range,
                 Dims(grid_size), static_cast<Rounding>(rounding)},
                Dims(featmap_size));
  return context.output();
}

Tensor run_frustum_pool(const Tensor& feats, const Tensor& depth, const Tensor& cells, const Integers& grid_size,
                        bool deterministic, bool checks_cells) {
  TorchContext context("frustum_pool", feats, deterministic);
  frustum_pool(context, {context.view(feats), context.view(depth), context.view(cells), checks_cells}, Dims(grid_size));
  return context.output();
}

auto run_frustum_pool_backward(const Tensor& grad_output, const Tensor& feats, const Tensor& depth, const Tensor& cells,
                               bool needs_feats, bool needs_depth) {
  TorchContext context("frustum_pool_backward", grad_output);
  frustum_pool_backward(context, context.view(grad_output),
                        {context.view(feats), context.view(depth), context.view(cells)}, needs_feats, needs_depth);
  return context.outputs<2>();
}

}  // namespace

DRIVEOPS_REGISTER_KERNELS(library) {
  library.impl("lift_splat", boxed<&run_lift_splat>);
  library.impl("frustum_cells", boxed<&run_frustum_cells>);
  library.impl("frustum_pool", boxed<&run_frustum_pool>);
  library.impl("_frustum_pool_backward", boxed<&run_frustum_pool_backward>);
}

}  // namespace driveops::torch_binding
