// What the tests of the float32 filters share.
#pragma once

#include <cmath>
#include <cstdint>
#include <string>

#include "support/harness.h"
#include "support/random.h"

namespace driveops::testing {

// Of either sign, with a magnitude from 2^low to 2^high.
inline double any_magnitude(Random& random, double low, double high) {
  return std::exp2(random.real(low, high)) * random.pick({-1, 1});
}

// In float32, and up to three steps off.
inline float nudged(Random& random, double value) {
  auto result = static_cast<float>(value);
  const float towards = random.pick({-INFINITY, INFINITY});
  for (int64_t steps = random.integer(0, 3); steps > 0; --steps) result = std::nextafter(result, towards);
  return result;
}

// How many cases a filter leaves to float64.
class Float64Share {
 public:
  // Returns `settled`.
  bool count(bool settled) {
    ++total_;
    unsettled_ += settled ? 0 : 1;
    return settled;
  }

  void expect_between(double min_share, double max_share) const {
    const double share = static_cast<double>(unsettled_) / static_cast<double>(total_);
    if (share >= min_share && share <= max_share) return;
    fail("float64 takes " + std::to_string(unsettled_) + " of " + std::to_string(total_));
  }

 private:
  int64_t total_ = 0;
  int64_t unsettled_ = 0;
};

}  // namespace driveops::testing
