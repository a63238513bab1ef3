#include "driveops/core/planner.h"

#include <limits>
#include <new>

#include "driveops/core/arithmetic.h"
#include "driveops/core/checker.h"
#include "driveops/core/memory.h"

namespace driveops {
namespace {

// Aligned, not null, and outside every process's memory, so that a read ends in a fault and never in a wrong plan.
void* no_memory() { return reinterpret_cast<void*>(uintptr_t{1} << 54); }  // NOLINT(performance-no-int-to-ptr)

}  // namespace

TensorView placeholder(DType dtype, const Dims& sizes) {
  if (sizes.rank() <= Dims::kMaxRank) Checker("placeholder").addressable("sizes", sizes);
  return view_of(no_memory(), dtype, sizes);
}

Planner::Planner(const Context& device)
    : Context(true), device_(device), scratch_(no_memory(), std::numeric_limits<int64_t>::max() / 2) {}

void* Planner::allocate_output(DType dtype, const Dims& sizes, const Dims& strides) {
  return allocate_result({kOnlyResult, dtype, sizes, strides});
}

void* Planner::allocate_result(const Result& result) {
  if (__builtin_add_overflow(result_bytes_, round_up(result.bytes(), kCacheLineBytes), &result_bytes_))
    throw std::bad_array_new_length();
  results_.push_back(result);
  return no_memory();
}

}  // namespace driveops
