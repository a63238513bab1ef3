// How kernels read and invert the rulebook, which rules/rules.h defines.
#pragma once

#include <cstdint>

#include "driveops/core/arithmetic.h"
#include "driveops/core/checker.h"
#include "driveops/core/cuda_library.h"
#include "driveops/core/memory.h"
#include "driveops/sparse/rules/rules.h"

namespace driveops {

inline constexpr int32_t kNoRow = -1;
inline constexpr int64_t kMaxSites = kOverflowRow;
inline constexpr int64_t kMaxKernelVolume = int64_t{1} << 15;

DRIVEOPS_INLINE int32_t narrowed_row(int64_t row) {
  return row < 0 ? kNoRow : row < kBadRow ? static_cast<int32_t>(row) : kBadRow;
}

// A view of the [K, M] table.
struct Rulebook {
  const int32_t* entries;
  int64_t offset_stride;
  int64_t kernel_volume;
  int64_t num_outputs;
  int64_t num_inputs;
  const char* operator_name;
  const int32_t* order = nullptr;  // if the columns are grouped: the output of each

  [[nodiscard]] DRIVEOPS_INLINE const int32_t* at_offset(int64_t kernel_offset) const {
    return entries + (kernel_offset * offset_stride);
  }

  // kNoRow for an order that `group_rules` did not make.
  [[nodiscard]] DRIVEOPS_INLINE int32_t output_at(int64_t position) const {
    const int64_t output = order == nullptr ? position : order[position];
    return in_range(output, num_outputs) ? static_cast<int32_t>(output) : kNoRow;
  }

  // `grouped` is what `group_rules` gives for this rulebook.
  [[nodiscard]] Rulebook grouped_in(const int32_t* grouped) const;

  // With the kernel offsets in reverse order.
  [[nodiscard]] Rulebook mirrored() const;

  // Throws for an entry past the input's rows.
  [[noreturn]] void fail_entry(int32_t entry) const;
};

void check_rules(const Checker& check, const TensorView& rules, Axis kernel_volume, const char* inputs,
                 int64_t num_inputs);

// Checked `rules` in int32, with adjacent outputs: the tensor itself if it is so, otherwise a copy.
class ContiguousRulebook {
 public:
  ContiguousRulebook(Context& context, const char* operator_name, const TensorView& rules, int64_t num_inputs);

  [[nodiscard]] const Rulebook& rules() const { return rules_; }

 private:
  Scratch<int32_t> copy_;
  Rulebook rules_;
};

// Writes [K, N]: the output that reads each input row at each kernel offset. Two such outputs are invalid.
void invert_rules(Context& context, const Rulebook& rules, int32_t* inverse);

// The rulebook from outputs back to inputs, for a backward pass. `mirrored` promises that it is the same one with the
// kernel offsets in reverse order, as that of a submanifold convolution is if the kernel's sides are odd.
class InverseRulebook {
 public:
  InverseRulebook(Context& context, const Rulebook& rules, bool mirrored);

  [[nodiscard]] const Rulebook& rules() const { return rules_; }

 private:
  Scratch<int32_t> entries_;
  Rulebook rules_;
};

DRIVEOPS_CUDA_LAUNCHER void narrow_rules_cuda(const Context& context, const TensorView& rules, int32_t* narrowed);
DRIVEOPS_CUDA_LAUNCHER void invert_rules_cuda(const Context& context, const Rulebook& rules, int32_t* inverse);
DRIVEOPS_CUDA_LAUNCHER void group_rules_cuda(Context& context, const Rulebook& rules, int32_t* grouped);

namespace gpu {

// Whether `group_rules_cuda` would change the order.
bool is_worth_grouping(const Rulebook& rules);

}  // namespace gpu
}  // namespace driveops
