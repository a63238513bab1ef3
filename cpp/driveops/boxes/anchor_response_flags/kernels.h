// The kernels' arguments, and the geometry that both devices share.
#pragma once

#include <cstdint>

#include "driveops/core/arithmetic.h"
#include "driveops/core/context.h"
#include "driveops/core/conversions.h"
#include "driveops/core/cuda_library.h"
#include "driveops/core/isa.h"
#include "driveops/core/tensor_view.h"

namespace driveops {

struct AnchorGrid {
  int64_t height;
  int64_t width;
  int64_t stride_x;
  int64_t stride_y;
  int64_t num_base_anchors;
};

inline constexpr int64_t kOutOfBounds = -1;

// The cell along one axis that holds the middle of two edges. It divides, because multiplying by a reciprocal
// would move centres that lie on a border.
template <class Real>
DRIVEOPS_INLINE int64_t centre_cell(Real first_edge, Real second_edge, int64_t stride, int64_t num_cells) {
  const Real position = (first_edge + second_edge) * Real{0.5} / static_cast<Real>(stride);
  const bool in_bounds = position >= 0 && position < static_cast<Real>(num_cells);
  return in_bounds ? static_cast<int64_t>(position) : kOutOfBounds;
}

// The index of the first flag in the cell that contains a box's centre, or kOutOfBounds.
template <class T>
DRIVEOPS_INLINE int64_t first_anchor(const TensorView& boxes, int64_t box, const AnchorGrid& grid) {
  const T* edges = boxes.as<T>() + (box * boxes.strides[0]);
  const int64_t step = boxes.strides[1];
  const int64_t x = centre_cell(widen(edges[0]), widen(edges[2 * step]), grid.stride_x, grid.width);
  const int64_t y = centre_cell(widen(edges[step]), widen(edges[3 * step]), grid.stride_y, grid.height);
  return in_range(x, grid.width) && in_range(y, grid.height) ? ((y * grid.width) + x) * grid.num_base_anchors
                                                             : kOutOfBounds;
}

DRIVEOPS_DECLARE_CPU_KERNELS(void anchor_response_flags_cpu(Context& context, const TensorView& boxes,
                                                            const AnchorGrid& grid, const TensorView& flags);)

DRIVEOPS_CUDA_LAUNCHER void anchor_response_flags_cuda(Context& context, const TensorView& boxes,
                                                       const AnchorGrid& grid, const TensorView& flags);

}  // namespace driveops
