#pragma once

#include "driveops/core/context.h"
#include "driveops/core/tensor_view.h"

namespace driveops {

// SECOND's regression targets: what takes each anchor to its box.
//
//   anchors  [A, D]     floating point: x, y, z, length, width, height, and at least one more column
//   boxes    [B, M, D]  floating point
//   matches  [B, A]     int32 or int64: an index into the sample's boxes, or negative for none
//   result   [B, A, D]  in the dtype of the anchors, with zeros for an anchor without a box
//
// Its columns are the offsets in x and y over the anchor's diagonal, that in z over its height, the logarithms of the
// three ratios of sizes, and then differences. With `from_bottom`, z is the bottom face, and the offset is still that
// of the centres. A match of M or more is an error on the CPU, and gives NaN on CUDA.
TensorView anchor_residuals(Context& context, const TensorView& anchors, const TensorView& boxes,
                            const TensorView& matches, bool from_bottom);

}  // namespace driveops
