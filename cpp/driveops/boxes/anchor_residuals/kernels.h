// The kernels' arguments, and the arithmetic that both devices share.
#pragma once

#include <cmath>
#include <cstdint>

#include "driveops/core/any_array.h"
#include "driveops/core/context.h"
#include "driveops/core/cuda_library.h"
#include "driveops/core/isa.h"
#include "driveops/core/lanewise.h"
#include "driveops/core/tensor_view.h"

namespace driveops {

struct ResidualJob {
  template <class Real>
  [[nodiscard]] DRIVEOPS_INLINE Real residual(int64_t sample, int64_t anchor, int64_t box, int64_t column) const {
    const Real from = anchors.real_at<Real>(anchor, column);
    const Real to = boxes.real_at<Real>(sample, box, column);
    if (column < 2) {
      const Real length = anchors.real_at<Real>(anchor, 3);
      const Real width = anchors.real_at<Real>(anchor, 4);
      return (to - from) / std::sqrt((length * length) + (width * width));
    }
    if (column == 2) {
      const Real height = anchors.real_at<Real>(anchor, 5);
      if (!from_bottom) return (to - from) / height;
      return ((to + (boxes.real_at<Real>(sample, box, 5) / 2)) - (from + (height / 2))) / height;
    }
    return column < 6 ? std::log(to / from) : to - from;
  }

  AnyTensor<2> anchors;
  AnyTensor<3> boxes;
  AnyTensor<2> matches;
  int64_t num_boxes;
  bool from_bottom;
};

[[noreturn]] void refuse_anchor_match(int64_t found, int64_t num_boxes);

DRIVEOPS_DECLARE_CPU_KERNELS(void anchor_residuals_cpu(Context& context, const ResidualJob& job,
                                                       const TensorView& residuals);)

DRIVEOPS_CUDA_LAUNCHER void anchor_residuals_cuda(Context& context, const ResidualJob& job,
                                                  const TensorView& residuals);

}  // namespace driveops
