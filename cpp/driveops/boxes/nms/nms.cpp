#include "driveops/boxes/nms/nms.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "driveops/boxes/nms/kernels.h"
#include "driveops/core/checker.h"
#include "driveops/core/memory.h"

namespace driveops {

const char* name_of(NmsShape shape) {
  return shape == NmsShape::kRotated ? "nms_rotated" : shape == NmsShape::kFromAbove ? "nms_bev" : "nms_cxcywh";
}

TensorView nms(Context& context, const TensorView& boxes, const TensorView& scores,
               const std::optional<TensorView>& labels, const NmsOptions& options) {
  const Checker check(name_of(options.shape));
  dispatch_shape(options.shape, [&]<template <class> class Shape>() {
    check.floating("boxes", boxes, {"N", Shape<double>::kColumns});
  });
  const int64_t num_boxes = boxes.sizes[0];
  if (num_boxes > std::numeric_limits<int32_t>::max()) check.fail("boxes", "under 2^31", boxes.sizes.to_string());
  check.floating("scores", scores, {{"N", num_boxes}});
  if (labels) check.indices("labels", *labels, {{"N", num_boxes}});
  if (std::isnan(options.iou_threshold) || options.iou_threshold < 0) {
    check.fail("iou_threshold", "at least 0", number_text(options.iou_threshold));
  }
  const bool is_limited = options.max_count != kUnlimited;
  if (is_limited) check.integer("max_count", options.max_count, 0);
  const int64_t max_kept = is_limited ? std::min(num_boxes, options.max_count) : num_boxes;
  const Dims sizes{is_limited && options.padded ? options.max_count : max_kept};
  check.addressable("max_count", sizes);

  const TensorView kept = new_output(context, DType::kInt64, sizes);
  if (kept.numel() > 0) {
    DRIVEOPS_KERNEL(context, nms)(
        context, {boxes, scores, labels.value_or(TensorView{}), options.shape, options.iou_threshold, max_kept}, kept);
  }
  return kept;
}

}  // namespace driveops
