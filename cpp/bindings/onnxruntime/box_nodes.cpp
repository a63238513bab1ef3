#include "bindings/onnxruntime/node.h"
#include "driveops/driveops.h"

namespace driveops::ort_binding {
namespace {

template <IouShape kShape>
void run_box_iou(Context& context, const Tensor& boxes1, const Tensor& boxes2, IouMode mode, bool paired) {
  box_iou(context, boxes1, boxes2, {kShape, mode, paired});
}

template <NmsShape kShape>
void run_nms(Context& context, const Tensor& boxes, const Tensor& scores, double iou_threshold,
             const OptionalTensor& labels, int64_t max_count, bool padded) {
  nms(context, boxes, scores, labels, {kShape, iou_threshold, max_count, padded});
}

void run_nms_circle(Context& context, const Tensor& centers, const Tensor& scores, double radius,
                    const OptionalTensor& radii, const OptionalTensor& labels, int64_t max_count, bool padded) {
  nms_circle(context, centers, scores, labels, {radius, radii, max_count, padded});
}

void run_assign_anchors(Context& context, const Tensor& anchors, const Tensor& boxes,
                        const OptionalTensor& anchor_classes, const OptionalTensor& box_classes,
                        const Reals& positive_iou, const Reals& negative_iou, const Reals& min_iou, bool steal) {
  assign_anchors(context, {anchors, boxes, anchor_classes, box_classes}, {positive_iou, negative_iou, min_iou, steal});
}

void run_center_targets(Context& context, const Tensor& boxes, const Tensor& labels,
                        std::span<const int64_t> num_classes, const Dims& map_size, const Reals& voxel_size,
                        const Reals& point_range, double stride, int64_t max_boxes, double min_overlap,
                        int64_t min_radius, bool log_sizes, bool truncate) {
  center_targets(context, boxes, labels,
                 {num_classes, map_size, voxel_size, point_range, stride, max_boxes, min_overlap, min_radius, log_sizes,
                  truncate});
}

template <auto kOperator>
void run_points_in_boxes(Context& context, const Tensor& points, const Tensor& boxes, OptionalFlag from_bottom) {
  kOperator(context, points, boxes, from_bottom.value_or(false));
}

void run_sample_points_in_boxes(Context& context, const Tensor& points, const Tensor& boxes, int64_t num_samples,
                                OptionalFlag from_bottom) {
  sample_points_in_boxes(context, points, boxes, num_samples, from_bottom.value_or(false));
}

void run_roi_aware_pool_3d(Context& context, const Tensor& features, const Tensor& points, const Tensor& boxes,
                           const Dims& output_size, Reduction mode, int64_t max_points, bool open_sides,
                           OptionalFlag from_bottom) {
  roi_aware_pool_3d(context,
                    {features, points, boxes, output_size, mode, max_points, open_sides, from_bottom.value_or(false)});
}

}  // namespace

std::vector<Node> box_nodes() {
  return {
      node("anchor_residuals", kUnstated, anchor_residuals),
      node("anchor_response_flags", DType::kUInt8, anchor_response_flags),
      node("assign_anchors", DType::kInt64, run_assign_anchors),
      node("box_iou_3d", kUnstated, run_box_iou<IouShape::kCuboid>),
      node("box_iou_quadrilateral", kUnstated, run_box_iou<IouShape::kQuadrilateral>),
      node("box_iou_rotated", kUnstated, run_box_iou<IouShape::kRotated>),
      node("center_targets",
           {{"heatmaps", kUnstated},
            {"regression", kUnstated},
            {"indices", DType::kInt64},
            {"mask", DType::kBool},
            {"box_indices", DType::kInt64},
            {"cells", DType::kInt32},
            {"radii", DType::kInt32}},
           run_center_targets),
      node("draw_heatmaps", DType::kFloat32, draw_heatmaps),
      node("linear_assignment", DType::kInt64, linear_assignment),
      node("nms_bev", DType::kInt64, run_nms<NmsShape::kFromAbove>),
      node("nms_circle", DType::kInt64, run_nms_circle),
      node("nms_cxcywh", DType::kInt64, run_nms<NmsShape::kAxisAligned>),
      node("nms_rotated", DType::kInt64, run_nms<NmsShape::kRotated>),
      node("points_in_boxes", DType::kInt64, run_points_in_boxes<points_in_boxes>),
      node("points_in_boxes_mask", DType::kBool, run_points_in_boxes<points_in_boxes_mask>),
      node("roi_aware_pool_3d", kUnstated, run_roi_aware_pool_3d),
      node("sample_points_in_boxes", DType::kInt64, run_sample_points_in_boxes),
  };
}

}  // namespace driveops::ort_binding
