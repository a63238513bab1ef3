#include "bindings/onnxruntime/node.h"
#include "driveops/driveops.h"

namespace driveops::ort_binding {
namespace {

void flag(Context& context, const Tensor& boxes, const Dims& featmap_size, const Dims& stride,
          int64_t num_base_anchors) {
  anchor_response_flags(context, boxes, featmap_size, stride, num_base_anchors);
}

template <IouShape kShape>
void overlap(Context& context, const Tensor& boxes1, const Tensor& boxes2, IouMode mode, bool paired) {
  Checker(name_of(kShape)).same_dtype("boxes2", boxes2, "boxes1", boxes1.dtype);  // which the output has too
  box_iou(context, boxes1, boxes2, {kShape, mode, paired});
}

template <NmsShape kShape>
void suppress(Context& context, const Tensor& boxes, const Tensor& scores, double iou_threshold,
              const OptionalTensor& labels, int64_t max_count, bool padded) {
  nms(context, boxes, scores, labels, {kShape, iou_threshold, max_count, padded});
}

}  // namespace

std::vector<Node> box_nodes() {
  return {
      node("anchor_response_flags", {DType::kUInt8}, flag),
      node("box_iou_3d", {kUnstated}, overlap<IouShape::kCuboid>),
      node("box_iou_quadrilateral", {kUnstated}, overlap<IouShape::kQuadrilateral>),
      node("box_iou_rotated", {kUnstated}, overlap<IouShape::kRotated>),
      node("nms_bev", {DType::kInt64}, suppress<NmsShape::kFromAbove>),
      node("nms_cxcywh", {DType::kInt64}, suppress<NmsShape::kAxisAligned>),
      node("nms_rotated", {DType::kInt64}, suppress<NmsShape::kRotated>),
  };
}

}  // namespace driveops::ort_binding
