#pragma once

#include <cstdint>

#include "driveops/core/context.h"

namespace driveops {

// A stable radix sort of under 2^31 key-value pairs, in ascending order of the keys.
void sort_by_key(Context& context, uint64_t* keys, int32_t* values, int64_t count);

}  // namespace driveops
