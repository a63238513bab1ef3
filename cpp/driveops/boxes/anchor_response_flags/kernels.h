// What the checks hand to the kernels, and the geometry that those share.
#pragma once

#include <cstdint>

#include "driveops/core/arithmetic.h"
#include "driveops/core/context.h"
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

inline constexpr int64_t kOffTheMap = -1;

// The cell along one axis that holds the middle of two edges. It divides, because multiplying by a reciprocal
// would move centres that lie on a border.
template <class Real>
DRIVEOPS_INLINE int64_t centre_cell(Real first_edge, Real second_edge, int64_t stride, int64_t num_cells) {
  const Real position = (first_edge + second_edge) * Real{0.5} / static_cast<Real>(stride);
  const bool on_the_map = position >= 0 && position < static_cast<Real>(num_cells);
  return on_the_map ? static_cast<int64_t>(position) : kOffTheMap;
}

DRIVEOPS_DECLARE_CPU_KERNELS(void anchor_response_flags_cpu(Context& context, const TensorView& boxes,
                                                            const AnchorGrid& grid, const TensorView& flags);)

}  // namespace driveops
