#pragma once

#include <bit>

#include "driveops/core/inline.h"

namespace driveops {

// A radix-sort key that rises as the score falls. The two zeros are equal, and NaN is last.
template <class Key, class Real>
DRIVEOPS_INLINE Key descending_key(Real score) {
  constexpr Key kSign = Key{1} << ((8 * sizeof(Key)) - 1);
  const auto bits = std::bit_cast<Key>(score == 0 ? Real{0} : score);
  return score >= 0 ? ~bits ^ kSign : score < 0 ? bits : ~Key{0};
}

}  // namespace driveops
