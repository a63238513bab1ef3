#include "driveops/camera/feature_level.h"

#include <algorithm>

namespace driveops {

void check_level(const Checker& check, const FeatureLevel& level, const char* tensor, int64_t num_rows,
                 std::initializer_list<Axis> which) {
  const Dims shape{level.height, level.width};
  if (!level.lies_within(num_rows)) {
    std::string fact = shape.to_string() + " from row " + std::to_string(level.start);
    for (const Axis& axis : which) {
      fact.append(&axis == which.begin() ? " for " : ", ")
          .append(axis.name)
          .append(" ")
          .append(std::to_string(axis.size));
    }
    check.fail("spatial_shapes and level_start_index",
               "maps within the " + std::to_string(num_rows) + " rows of " + tensor, fact);
  }
  check_exact_sides(check, "spatial_shapes", shape, level.height, level.width);
}

void check_exact_sides(const Checker& check, const char* argument, const Dims& sizes, int64_t height, int64_t width) {
  if (std::max(height, width) > kMaxExactSide) {
    check.fail(argument, "at most " + std::to_string(kMaxExactSide) + " pixels a side", sizes.to_string());
  }
}

}  // namespace driveops
