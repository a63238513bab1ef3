// Sorts each cloud's rows along a Morton curve through all floating-point numbers.
#pragma once

#include <cstdint>

#include "driveops/core/memory.h"
#include "driveops/points/cloud_rows.h"

namespace driveops::gpu {

// `points` is dense, in float32 or float64, and `clouds.step` is 2 or more. Fills each cloud's part of `order`,
// [rows], with the rows of that cloud.
void sort_in_morton_order(Context& context, const TensorView& points, const CloudRows& clouds, uint32_t* order);

}  // namespace driveops::gpu
