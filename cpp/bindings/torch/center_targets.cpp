#include "driveops/boxes/center_targets/center_targets.h"

#include "bindings/torch/torch_context.h"
#include "driveops/boxes/draw_heatmaps/draw_heatmaps.h"

namespace driveops::torch_binding {
namespace {

auto run_center_targets(const Tensor& boxes, const Tensor& labels, const Integers& num_classes,
                        const Integers& map_size, const Reals& voxel_size, const Reals& point_range, double stride,
                        int64_t max_boxes, double min_overlap, int64_t min_radius, bool log_sizes, bool truncate) {
  TorchContext context("center_targets", boxes);
  center_targets(context, context.view(boxes), context.view(labels),
                 {num_classes, Dims(map_size), voxel_size, point_range, stride, max_boxes, min_overlap, min_radius,
                  log_sizes, truncate});
  return context.outputs<7>();
}

Tensor run_draw_heatmaps(const Tensor& cells, const Tensor& radii, const Tensor& labels, int64_t num_classes,
                         const Integers& map_size) {
  TorchContext context("draw_heatmaps", cells);
  draw_heatmaps(context, context.view(cells), context.view(radii), context.view(labels), num_classes, Dims(map_size));
  return context.output();
}

}  // namespace

DRIVEOPS_REGISTER_KERNELS(library) {
  library.impl("center_targets", boxed<&run_center_targets>);
  library.impl("draw_heatmaps", boxed<&run_draw_heatmaps>);
}

}  // namespace driveops::torch_binding
