// Numbers the members of each group, as DSVT does with the voxels of a window.
#pragma once

#include "driveops/core/context.h"
#include "driveops/core/tensor_view.h"

namespace driveops {

// [N] int64: for each of `groups` [N], in int32 or int64, how many elements before it have its value.
TensorView rank_in_group(Context& context, const TensorView& groups);

}  // namespace driveops
