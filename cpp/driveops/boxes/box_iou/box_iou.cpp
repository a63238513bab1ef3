#include "driveops/boxes/box_iou/box_iou.h"

#include <algorithm>

#include "driveops/boxes/box_iou/kernels.h"
#include "driveops/core/checker.h"
#include "driveops/core/memory.h"

namespace driveops {
namespace {

// Returns the sizes of the result.
Dims check_problem(const Checker& check, const IouProblem& problem) {
  int num_columns = 0;
  dispatch_shape(problem.options.shape, [&]<template <class> class Shape>() { num_columns = Shape<double>::kColumns; });
  check.floating("boxes1", problem.boxes1, {"M", num_columns});
  const int64_t count = problem.boxes1.sizes[0];
  check.floating("boxes2", problem.boxes2, {problem.options.paired ? Axis{"M", count} : Axis{"N"}, num_columns});
  check.integer("mode", static_cast<int64_t>(problem.options.mode), 0, 2);
  const Dims sizes = problem.options.paired ? Dims{count} : Dims{count, problem.boxes2.sizes[0]};
  check.addressable("boxes2", sizes);
  return sizes;
}

}  // namespace

const char* name_of(IouShape shape) {
  return shape == IouShape::kRotated  ? "box_iou_rotated"
         : shape == IouShape::kCuboid ? "box_iou_3d"
                                      : "box_iou_quadrilateral";
}

TensorView box_iou(Context& context, const TensorView& boxes1, const TensorView& boxes2, const IouOptions& options) {
  const IouProblem problem{boxes1, boxes2, options};
  const Dims sizes = check_problem(Checker(name_of(options.shape)), problem);

  const DType wider = std::max(real_dtype(boxes1.dtype), real_dtype(boxes2.dtype));
  const TensorView output = new_output(context, boxes1.dtype == boxes2.dtype ? boxes1.dtype : wider, sizes);
  if (output.numel() > 0) DRIVEOPS_KERNEL(context, box_iou)(context, problem, output);
  return output;
}

IouGradients box_iou_backward(Context& context, const TensorView& grad_output, const TensorView& boxes1,
                              const TensorView& boxes2, const IouOptions& options, bool needs_boxes1,
                              bool needs_boxes2) {
  const Checker check(name_of(options.shape));
  const IouProblem problem{boxes1, boxes2, options};
  check_problem(check, problem);
  if (options.paired) {
    check.floating("grad_output", grad_output, {{"M", boxes1.sizes[0]}});
  } else {
    check.floating("grad_output", grad_output, {{"M", boxes1.sizes[0]}, {"N", boxes2.sizes[0]}});
  }

  const IouGradients gradients{new_gradient(context, boxes1, needs_boxes1),
                               new_gradient(context, boxes2, needs_boxes2)};
  DRIVEOPS_KERNEL(context, box_iou_backward)(context, problem, grad_output, gradients);
  return gradients;
}

}  // namespace driveops
