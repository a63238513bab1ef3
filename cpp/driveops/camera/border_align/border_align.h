#pragma once

#include <cstdint>

#include "driveops/core/context.h"
#include "driveops/core/tensor_view.h"

namespace driveops {

struct BorderMaxima {
  TensorView maxima;
  TensorView winners;  // int32: the argmax along each edge, for the backward pass
};

// The maximum of pool_size + 1 evenly spaced samples along each edge of each box, from a quarter of the channels for
// each: top and left from (x1, y1) on, then bottom and right from (x2, y2) on. A sample more than a pixel past the
// outermost centres counts as 0, NaN beats any number, and the argmax is the first of equal samples.
//
//   input    [B, 4 * C, H, W]  floating point
//   boxes    [B, K, 4]  floating point: x1, y1, x2, y2 in pixels. A position that is not finite lies outside
//   results  `maxima`, with the type of input, and `winners`: both [B, C, K, 4], contiguous
BorderMaxima border_align(Context& context, const TensorView& input, const TensorView& boxes, int64_t pool_size);

// The gradient for an input of `input_size`, in the given layout. Boxes have none.
TensorView border_align_backward(Context& context, const TensorView& grad_output, const TensorView& boxes,
                                 const TensorView& argmax, const Dims& input_size, int64_t pool_size, Layout layout);

}  // namespace driveops
