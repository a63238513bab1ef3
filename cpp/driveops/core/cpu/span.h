// The part of a row of channels that a kernel keeps in registers.
#pragma once

#include <cstdint>

#include "driveops/core/cpu/prefetch.h"
#include "driveops/core/cpu/simd.h"

namespace driveops::DRIVEOPS_ISA {

// Channels that fill kCount registers. If kRagged they may be fewer: the last vector then overlaps the one before it,
// which spares masks, or a lone one has fewer lanes.
template <class Real, int kCount, bool kRagged>
struct Span {
  static constexpr int kVectors = kCount;

  [[nodiscard]] DRIVEOPS_INLINE int64_t at(int vector) const {
    return kRagged && vector > 0 && vector == kVectors - 1 ? size - kLanes<Real> : vector * kLanes<Real>;
  }

  [[nodiscard]] DRIVEOPS_INLINE auto count() const {
    if constexpr (kRagged && kVectors == 1) {
      return static_cast<int>(size);
    } else {
      return AllLanes{};
    }
  }

  template <class T>
  DRIVEOPS_INLINE void prefetch(const T* data, int64_t first) const {
    prefetch_elements(data, first, kVectors * kLanes<Real>);
    if (kRagged && kVectors > 1) prefetch_elements(data, first + size - 1, 1);  // such rows start anywhere in a line
  }

  int64_t size;
};

}  // namespace driveops::DRIVEOPS_ISA
