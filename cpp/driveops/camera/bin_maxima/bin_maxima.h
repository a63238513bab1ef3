// The maximum engine on the CPU.
#pragma once

#include <cstdint>

#include "driveops/camera/bin_maxima/sample_bin.h"
#include "driveops/core/context.h"

namespace driveops::DRIVEOPS_ISA {

using BinFinder = FunctionRef<void(int64_t list, int64_t bin, SampleBin& found)>;

template <class Front>
auto finder_of(const Front& front) {
  return [&front](int64_t list, int64_t bin, SampleBin& found) { found = front.at(list, bin); };
}

// For a result that is not empty. A bin has about `samples_per_bin`.
void find_maxima(Context& context, const BinMaxima& problem, double samples_per_bin, BinFinder find_bin);

void spread_to_winners(Context& context, const BinMaxima& problem, BinFinder find_bin);

}  // namespace driveops::DRIVEOPS_ISA
