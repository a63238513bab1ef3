#pragma once

#include "driveops/core/tensor_view.h"

namespace driveops {

// Feature maps: one tensor for all levels, or one for each.
struct Maps {
  static constexpr int kMostCount = 8;  // the maximum number of maps

  TensorView views[kMostCount];
  int count = 1;
};

}  // namespace driveops
