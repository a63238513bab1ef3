// Chooses the tree's columns on the GPU, so that the host waits for nothing.
#pragma once

#include "driveops/points/neighbours/tree_columns.h"

namespace driveops::gpu {

template <class Real>
void keep_tree_columns(Context& context, const PairSample<Real>& sample, const NarrowedRows<Real>& rows);

}  // namespace driveops::gpu
