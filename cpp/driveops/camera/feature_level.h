// Feature maps that are packed one after another, each row-major.
#pragma once

#include <cstdint>
#include <string>

#include "driveops/camera/interpolation.h"
#include "driveops/core/checker.h"

namespace driveops {

// One map, from row `start` of the packed tensor on.
struct FeatureLevel {
  int64_t height;
  int64_t width;
  int64_t start;

  [[nodiscard]] DRIVEOPS_INLINE bool lies_within(int64_t num_rows) const {
    return height >= 0 && width >= 0 && start >= 0 && start <= num_rows &&
           (width == 0 || height <= (num_rows - start) / width);
  }
  [[nodiscard]] DRIVEOPS_INLINE bool has_exact_sides() const {
    return height <= kMaxExactSide && width <= kMaxExactSide;
  }
};

// For a level from `spatial_shapes` and `level_start_index`. The error names the packed `tensor`, and `which` level.
void check_level(const Checker& check, const FeatureLevel& level, const char* tensor, int64_t num_rows,
                 std::initializer_list<Axis> which);

// Refuses a map of `argument` on which float32 does not name every pixel.
void check_exact_sides(const Checker& check, const char* argument, const Dims& sizes, int64_t height, int64_t width);

}  // namespace driveops
