// The kernels' arguments, and the IoU of one pair with its gradient, which both devices share.
#pragma once

#include <cstdint>

#include "driveops/boxes/box_iou/box_iou.h"
#include "driveops/boxes/shapes.h"
#include "driveops/core/cuda_library.h"

namespace driveops {

struct IouProblem {
  TensorView boxes1;
  TensorView boxes2;
  IouOptions options;
};

// Calls `body.template operator()<Shape>()` with the template of this shape.
template <class Body>
DRIVEOPS_HOST_INLINE void dispatch_shape(IouShape shape, const Body& body) {
  if (shape == IouShape::kRotated) return body.template operator()<RotatedBox>();
  if (shape == IouShape::kCuboid) return body.template operator()<Cuboid>();
  return body.template operator()<Quadrilateral>();
}

// `value` is their clamped_overlap.
template <class Shape, class Value>
DRIVEOPS_INLINE Value iou_of(const Shape& first, const Shape& second, Value value, IouMode mode) {
  const auto sizes = first.bounds.size + second.bounds.size;
  if (mode != IouMode::kIntersection) {
    const auto divisor = mode == IouMode::kOverUnion ? union_of(first.bounds, second.bounds, value) : first.bounds.size;
    value = value > 0 ? value / divisor : value;
  }
  return sizes >= 0 ? value : sizes;
}

template <class Shape>
DRIVEOPS_INLINE auto iou_of(const Shape& first, const Shape& second, IouMode mode) {
  return iou_of(first, second, clamped_overlap(first, second), mode);
}

// The list of boxes that gets a gradient. One thread or warp reduces each box over the other list, without atomics.
struct IouSide {
  IouMode mode;
  bool is_first;       // whether the boxes that get the gradient are boxes1
  int64_t own_stride;  // in grad_output
  int64_t other_stride;

  DRIVEOPS_HOST_INLINE IouSide(const IouOptions& options, const TensorView& grad_output, bool is_first)
      : mode(options.mode),
        is_first(is_first),
        own_stride(grad_output.strides[is_first || options.paired ? 0 : 1]),
        other_stride(options.paired ? 0 : grad_output.strides[is_first ? 1 : 0]) {}

  // `upstream` times the gradient of the pair's value with respect to the columns of `own`, for a nonzero overlap.
  template <class Shape, class Value>
  DRIVEOPS_INLINE void backward(const Shape& own, const Shape& other, Value overlap, Value upstream,
                                Value (&gradient)[Shape::kColumns]) const {
    const Value sizes = own.bounds.size + other.bounds.size;
    Value overlap_weight = upstream;
    Value size_weight{};
    if (mode == IouMode::kOverUnion) {
      const Value union_size = union_of(own.bounds, other.bounds, overlap);
      overlap_weight = upstream / union_size * (sizes / union_size);
      size_weight = -upstream / union_size * (overlap / union_size);
    } else if (mode == IouMode::kOverFirst) {
      overlap_weight = upstream / (is_first ? own.bounds.size : other.bounds.size);
      if (is_first) size_weight = -overlap_weight * (overlap / own.bounds.size);
    }
    own.backward(other, overlap_weight, size_weight, gradient);
  }

  // Accumulates that gradient, for any pair.
  template <class Shape, class Value>
  DRIVEOPS_INLINE void add_gradient(const Shape& own, const Shape& other, Value upstream,
                                    Value (&sums)[Shape::kColumns]) const {
    const Value overlap = clamped_overlap(own, other);
    const Value sizes = own.bounds.size + other.bounds.size;
    Value gradient[Shape::kColumns];
    backward(own, other, overlap, upstream, gradient);
    const Value without_overlap = sizes >= 0 ? Value{} : sizes;
    DRIVEOPS_UNROLL(8)
    for (int column = 0; column < Shape::kColumns; ++column) {
      sums[column] += upstream == 0 ? Value{} : overlap > 0 ? gradient[column] : without_overlap;
    }
  }
};

DRIVEOPS_DECLARE_CPU_KERNELS(void box_iou_cpu(Context& context, const IouProblem& problem, const TensorView& output);
                             void box_iou_backward_cpu(Context& context, const IouProblem& problem,
                                                       const TensorView& grad_output, const IouGradients& gradients);)

DRIVEOPS_CUDA_LAUNCHER void box_iou_cuda(Context& context, const IouProblem& problem, const TensorView& output);
DRIVEOPS_CUDA_LAUNCHER void box_iou_backward_cuda(Context& context, const IouProblem& problem,
                                                  const TensorView& grad_output, const IouGradients& gradients);

}  // namespace driveops
