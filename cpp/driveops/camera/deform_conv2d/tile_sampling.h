// Chooses how a tile's columns are sampled.
#pragma once

#include "driveops/camera/deform_conv2d/plane_sampling.h"
#include "driveops/camera/deform_conv2d/row_sampling.h"

namespace driveops::DRIVEOPS_ISA {

// Calls `body.template operator()<Real, Sampling>()`. A plane costs each channel a little, and a row each sample much.
template <class Body>
DRIVEOPS_INLINE void dispatch_sampling(const ConvSizes& sizes, DType dtype, const Body& body) {
  constexpr int64_t kMostPlanesPerGroup = 8;
  const bool takes_planes =
      in_range(sizes.head_channels() - 1, kMostPlanesPerGroup) && sizes.num_pixels() >= 2 * sizes.head_channels();
  dispatch_real(dtype, [&]<class Real>() {
    if (takes_planes) return body.template operator()<Real, PlaneSampling<Real>>();
    return body.template operator()<Real, RowSampling<Real>>();
  });
}

}  // namespace driveops::DRIVEOPS_ISA
