#include "bindings/onnxruntime/node.h"
#include "driveops/driveops.h"

namespace driveops::ort_binding {
namespace {

void run_anchor_response_flags(Context& context, const Tensor& boxes, const Dims& featmap_size, const Dims& stride,
                               int64_t num_base_anchors) {
  anchor_response_flags(context, boxes, featmap_size, stride, num_base_anchors);
}

template <IouShape kShape>
void run_box_iou(Context& context, const Tensor& boxes1, const Tensor& boxes2, IouMode mode, bool paired) {
  Checker(name_of(kShape)).same_dtype("boxes2", boxes2, "boxes1", boxes1.dtype);  // which the output has too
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

}  // namespace

std::vector<Node> box_nodes() {
  return {
      node("anchor_response_flags", {DType::kUInt8}, run_anchor_response_flags),
      node("box_iou_3d", {kUnstated}, run_box_iou<IouShape::kCuboid>),
      node("box_iou_quadrilateral", {kUnstated}, run_box_iou<IouShape::kQuadrilateral>),
      node("box_iou_rotated", {kUnstated}, run_box_iou<IouShape::kRotated>),
      node("nms_bev", {DType::kInt64}, run_nms<NmsShape::kFromAbove>),
      node("nms_circle", {DType::kInt64}, run_nms_circle),
      node("nms_cxcywh", {DType::kInt64}, run_nms<NmsShape::kAxisAligned>),
      node("nms_rotated", {DType::kInt64}, run_nms<NmsShape::kRotated>),
  };
}

}  // namespace driveops::ort_binding
