#pragma once

#include <cstdint>

namespace driveops {

// The numbers stand in exported graphs.
enum class Reduction : int64_t { kMax = 0, kMean = 1, kSum = 2 };  // NOLINT(performance-enum-size)

}  // namespace driveops
