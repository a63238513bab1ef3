// Max pooling over bins of samples on the CPU.
#pragma once

#include <cstdint>

#include "driveops/camera/bin_max_pool/sample_bin.h"
#include "driveops/core/context.h"

namespace driveops::DRIVEOPS_ISA {

using BinLocator = FunctionRef<void(int64_t list, int64_t bin, SampleBin& found)>;

template <class Locator>
auto locator_of(const Locator& locator) {
  return [&locator](int64_t list, int64_t bin, SampleBin& found) { found = locator.at(list, bin); };
}

// For a result that is not empty. A bin has about `samples_per_bin`.
void bin_max_pool_forward(Context& context, const BinMaxPoolProblem& problem, double samples_per_bin,
                          BinLocator locate_bin);

void bin_max_pool_backward(Context& context, const BinMaxPoolProblem& problem, BinLocator locate_bin);

}  // namespace driveops::DRIVEOPS_ISA
