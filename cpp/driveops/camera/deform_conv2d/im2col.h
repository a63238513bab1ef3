// Chooses between the two layouts of im2col and col2im.
#pragma once

#include "driveops/camera/deform_conv2d/im2col_planes.h"
#include "driveops/camera/deform_conv2d/im2col_rows.h"

namespace driveops::DRIVEOPS_ISA {

// Calls `body.template operator()<Real, Sampling>()`. A plane costs each channel a little, and a row each sample much.
template <class Body>
DRIVEOPS_INLINE void dispatch_sampling(const ConvSizes& sizes, DType dtype, const Body& body) {
  constexpr int64_t kMaxPlanesPerGroup = 8;
  const bool takes_planes =
      in_range(sizes.head_channels() - 1, kMaxPlanesPerGroup) && sizes.num_pixels() >= 2 * sizes.head_channels();
  dispatch_real(dtype, [&]<class Real>() {
    if (takes_planes) return body.template operator()<Real, PlaneSampling<Real>>();
    return body.template operator()<Real, RowSampling<Real>>();
  });
}

}  // namespace driveops::DRIVEOPS_ISA
