#pragma once

#include <cstdint>

#include "driveops/core/context.h"
#include "driveops/core/tensor_view.h"

namespace driveops {

enum class IouShape : uint8_t {
  kRotated,        // x, y, width, height, angle in radians from +x towards +y
  kCuboid,         // x, y, z of the centre, length, width, height, angle
  kQuadrilateral,  // x and y of four corners, going round either way. If sides would cross, their convex hull
};

// The name of the operator for that shape.
const char* name_of(IouShape shape);

// The values are stored in exported graphs.
enum class IouMode : int64_t {  // NOLINT(performance-enum-size)
  kOverUnion = 0,
  kOverFirst = 1,
  kIntersection = 2,
};

struct IouOptions {
  IouShape shape = IouShape::kRotated;
  IouMode mode = IouMode::kOverUnion;
  bool paired = false;  // whether row i is compared only with row i
};

// The IoU, IoF or intersection of boxes, by area or volume.
//
//   boxes1  [M, columns]  floating point
//   boxes2  [N, columns]  floating point
//   result  [M, N], or [M] if paired, in the promoted type of the two
//
// A box with a side of 0 or less overlaps nothing. One that is not finite gives NaN.
TensorView box_iou(Context& context, const TensorView& boxes1, const TensorView& boxes2, const IouOptions& options);

// Each with the sizes and type of its input, or empty if it is not needed.
struct IouGradients {
  TensorView boxes1;
  TensorView boxes2;
};

// A pair adds nothing if it does not overlap, or if its element of grad_output is 0.
IouGradients box_iou_backward(Context& context, const TensorView& grad_output, const TensorView& boxes1,
                              const TensorView& boxes2, const IouOptions& options, bool needs_boxes1,
                              bool needs_boxes2);

}  // namespace driveops
