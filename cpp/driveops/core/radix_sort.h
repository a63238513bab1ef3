#pragma once

#include <cstdint>

#include "driveops/core/context.h"

namespace driveops {

// Puts under 2^31 keys in ascending order, each with its value. Equal keys keep their order.
void sort_by_key(Context& context, uint64_t* keys, int32_t* values, int64_t count);

}  // namespace driveops
