#include "driveops/boxes/assign_anchors/assign_anchors.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <string>

#include "driveops/boxes/assign_anchors/kernels.h"
#include "driveops/core/checker.h"
#include "driveops/core/memory.h"

namespace driveops {
namespace {

constexpr const char* kName = "assign_anchors";

// Thresholds are rounded to float32, as torch rounds a number that it compares with such a tensor.
void read_thresholds(const char* argument, std::span<const double> given, int count, bool above_zero, float* rounded) {
  const Checker check(kName);
  if (std::ssize(given) != count) {
    check.fail(argument, "one number, or " + std::to_string(count) + " like positive_iou", numbers_text(given));
  }
  for (int index = 0; index < count; ++index) {
    rounded[index] = static_cast<float>(std::clamp(given[index], -1.0, 2.0));
    if (above_zero ? !(rounded[index] > 0) : !(rounded[index] >= 0)) {
      check.fail(argument, above_zero ? "above 0" : "at least 0", numbers_text(given));
    }
  }
}

ClassRules class_rules(const AnchorAssignmentRules& rules) {
  if (rules.positive_iou.empty() || rules.positive_iou.size() > kMaxAnchorClasses) {
    Checker(kName).fail("positive_iou", "1 to " + std::to_string(kMaxAnchorClasses) + " numbers",
                        std::to_string(rules.positive_iou.size()));
  }
  ClassRules table{.num_classes = static_cast<int>(rules.positive_iou.size()), .steal = rules.steal};
  read_thresholds("positive_iou", rules.positive_iou, table.num_classes, true, table.positive_iou);
  read_thresholds("negative_iou", rules.negative_iou, table.num_classes, true, table.negative_iou);
  read_thresholds("min_iou", rules.min_iou, table.num_classes, false, table.min_iou);
  return table;
}

}  // namespace

void refuse_anchor_class(int64_t found, int num_classes) {
  Checker(kName).fail("anchor_classes", "from 0 to " + std::to_string(num_classes - 1) + ", an index into positive_iou",
                      std::to_string(found));
}

TensorView assign_anchors(Context& context, const AnchorAssignmentInputs& inputs, const AnchorAssignmentRules& rules) {
  const Checker check(kName);
  check.floating("anchors", inputs.anchors, {"A", 7});
  check.floating("boxes", inputs.boxes, {"B", "M", 7});
  const int64_t num_anchors = inputs.anchors.sizes[0];
  const int64_t batch_size = inputs.boxes.sizes[0];
  const int64_t num_boxes = inputs.boxes.sizes[1];
  check.integer("the number of boxes", num_boxes, 0, std::numeric_limits<int32_t>::max());
  if (inputs.anchor_classes) check.indices("anchor_classes", *inputs.anchor_classes, {{"A", num_anchors}});
  if (inputs.box_classes) check.indices("box_classes", *inputs.box_classes, {{"B", batch_size}, {"M", num_boxes}});
  check.addressable("anchors", {batch_size, num_anchors});
  check.addressable("boxes", {batch_size, num_boxes});
  const AnchorJob job{
      .anchors = AnyTensor<2>(inputs.anchors),
      .boxes = AnyTensor<3>(inputs.boxes),
      .anchor_classes = AnyTensor<1>(inputs.anchor_classes.value_or(view_of(nullptr, DType::kInt64, {0}))),
      .box_classes = AnyTensor<2>(inputs.box_classes.value_or(view_of(nullptr, DType::kInt64, {0, 0}))),
      .num_anchors = num_anchors,
      .batch_size = batch_size,
      .num_boxes = num_boxes,
      .rules = class_rules(rules),
  };

  const TensorView matches = new_output(context, DType::kInt64, {batch_size, num_anchors});
  if (matches.numel() > 0) DRIVEOPS_KERNEL(context, assign_anchors)(context, job, matches.as<int64_t>());
  return matches;
}

}  // namespace driveops
