// Selects the BVH's columns on the GPU, so that the host need not synchronize.
#pragma once

#include "driveops/points/neighbours/bvh_columns.h"

namespace driveops::gpu {

template <class Real>
void project_to_bvh_columns(Context& context, const PairSample<Real>& sample, const ProjectedRows<Real>& rows);

}  // namespace driveops::gpu
