#include "bindings/onnxruntime/node.h"
#include "driveops/driveops.h"

namespace driveops::ort_binding {
namespace {

template <Attention kKind>
void run_attention(Context& context, const Tensor& value, const Tensor& spatial_shapes, const Tensor& level_start_index,
                   const Tensor& sampling_locations, const Tensor& weights) {
  attention(context, {kKind, value, spatial_shapes, level_start_index, sampling_locations, weights});
}

void run_deformable_aggregation(Context& context, const Tensor& features, const Tensor& spatial_shapes,
                                const Tensor& level_start_index, const Tensor& sampling_locations,
                                const Tensor& weights) {
  deformable_aggregation(context, {features, spatial_shapes, level_start_index, sampling_locations, weights});
}

void run_bev_pool_weighted(Context& context, const Tensor& feats, const Tensor& depth, const Tensor& feat_index,
                           const Tensor& depth_index, const Tensor& cell_index, const Dims& grid_size,
                           OptionalFlag checks_cells) {
  bev_pool_weighted(context, {feats, depth, feat_index, depth_index, cell_index, checks_cells.value_or(false)},
                    grid_size);
}

void run_deform_conv2d(Context& context, const Tensor& input, const Tensor& offset, const Tensor& weight,
                       const OptionalTensor& bias, const OptionalTensor& mask, const Dims& stride, const Dims& padding,
                       const Dims& dilation) {
  deform_conv2d(context, {input, offset, weight, bias, mask, stride, padding, dilation});
}

void run_grid_sample_3d(Context& context, const Tensor& input, const Tensor& grid, Interpolation mode,
                        Padding padding_mode, bool align_corners) {
  grid_sample_3d(context, input, grid, {mode, padding_mode, align_corners});
}

void run_roi_align_rotated(Context& context, const Tensor& input, const Tensor& rois, const Dims& output_size,
                           double spatial_scale, int64_t sampling_ratio, bool aligned, bool clockwise) {
  roi_align_rotated(context, input, rois, output_size, {spatial_scale, sampling_ratio, aligned, clockwise});
}

void run_lift_splat(Context& context, const Tensor& feats, const Tensor& depth, const Tensor& depth_bins,
                    const Tensor& intrinsics, const Tensor& camera_to_ego, const OptionalTensor& image_augmentation,
                    const OptionalTensor& bev_augmentation, const Dims& image_size, const Reals& point_range,
                    const Dims& grid_size, Rounding rounding) {
  lift_splat(context, feats, depth,
             {depth_bins, intrinsics, camera_to_ego, image_augmentation, bev_augmentation, image_size, point_range,
              grid_size, rounding});
}

void run_frustum_cells(Context& context, const Tensor& depth_bins, const Tensor& intrinsics,
                       const Tensor& camera_to_ego, const OptionalTensor& image_augmentation,
                       const OptionalTensor& bev_augmentation, const Dims& image_size, const Reals& point_range,
                       const Dims& grid_size, Rounding rounding, const Dims& featmap_size) {
  frustum_cells(context,
                {depth_bins, intrinsics, camera_to_ego, image_augmentation, bev_augmentation, image_size, point_range,
                 grid_size, rounding},
                featmap_size);
}

void run_frustum_pool(Context& context, const Tensor& feats, const Tensor& depth, const Tensor& cells,
                      const Dims& grid_size, OptionalFlag checks_cells) {
  frustum_pool(context, {feats, depth, cells, checks_cells.value_or(false)}, grid_size);
}

void run_depth_weighted_attention(Context& context, const Tensor& value, const Tensor& depth,
                                  const Tensor& spatial_shapes, const Tensor& level_start_index,
                                  const Tensor& sampling_locations, const Tensor& weights) {
  depth_weighted_attention(context, {value, depth, spatial_shapes, level_start_index, sampling_locations, weights});
}

// The maps end at the first that is left out.
template <class... Later>
void run_multi_view_sample(Context& context, const Tensor& first, const Later&... later,
                           const Tensor& sampling_locations, const Tensor& weights) {
  static_assert(1 + sizeof...(later) == Maps::kMostCount);
  Maps maps{{first}};
  for (const OptionalTensor* map : {&later...}) {
    if (!*map) break;
    maps.views[maps.count++] = **map;
  }
  multi_view_sample(context, {maps, sampling_locations, weights});
}

using Map = OptionalTensor;
constexpr auto kMultiViewSample = &run_multi_view_sample<Map, Map, Map, Map, Map, Map, Map>;

void run_roi_align(Context& context, const Tensor& input, const Tensor& rois, const Dims& output_size,
                   double spatial_scale, int64_t sampling_ratio, bool aligned, Reduction mode) {
  roi_align(context, input, rois, output_size, {spatial_scale, sampling_ratio, aligned}, mode);
}

}  // namespace

std::vector<Node> camera_nodes() {
  return {
      node("bev_pool", kUnstated, bev_pool),
      node("bev_pool_weighted", kUnstated, run_bev_pool_weighted),
      node("border_align", {{"maxima", kUnstated}, {"winners", DType::kInt32}}, border_align),
      node("deform_conv2d", kUnstated, run_deform_conv2d),
      node("deformable_aggregation", kUnstated, run_deformable_aggregation),
      node("deformable_attention", kUnstated, run_attention<Attention::kDeformable>),
      node("depth_weighted_attention", kUnstated, run_depth_weighted_attention),
      node("frustum_cells", DType::kInt32, run_frustum_cells),
      node("frustum_pool", kUnstated, run_frustum_pool),
      node("geometric_kernel_attention", kUnstated, run_attention<Attention::kGeometricKernel>),
      node("grid_sample_3d", kUnstated, run_grid_sample_3d),
      node("lift_splat", {{"grid", kUnstated}, {"cells", DType::kInt32}}, run_lift_splat),
      node("multi_view_sample", kUnstated, kMultiViewSample),
      node("roi_align", {{"crops", kUnstated}, {"winners", DType::kInt32}}, run_roi_align),
      node("roi_align_rotated", kUnstated, run_roi_align_rotated),
  };
}

}  // namespace driveops::ort_binding
