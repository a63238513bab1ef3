// How kernels read and invert the tables that rules/rules.h describes.
#pragma once

#include <cstdint>
#include <limits>

#include "driveops/core/arithmetic.h"
#include "driveops/core/checker.h"
#include "driveops/core/cuda_library.h"
#include "driveops/core/memory.h"

namespace driveops {

inline constexpr int32_t kNoRow = -1;
inline constexpr int32_t kBadRow = std::numeric_limits<int32_t>::max();  // how CUDA reports without waiting
inline constexpr int32_t kOverflowRow = kBadRow - 1;                     // the same, for too small a capacity
inline constexpr int64_t kMostSites = kOverflowRow;
inline constexpr int64_t kMostTaps = int64_t{1} << 15;

DRIVEOPS_INLINE int32_t narrowed_row(int64_t row) {
  return row < 0 ? kNoRow : row < kBadRow ? static_cast<int32_t>(row) : kBadRow;
}

// The table as kernels read it.
struct Rules {
  const int32_t* entries;
  int64_t tap_stride;
  int64_t num_taps;
  int64_t num_outputs;
  int64_t num_inputs;
  const char* operator_name;
  const int32_t* order = nullptr;  // if the columns are grouped: the output that each is for

  [[nodiscard]] DRIVEOPS_INLINE const int32_t* of_tap(int64_t tap) const { return entries + (tap * tap_stride); }

  // kNoRow for an order that `group_rules` did not make.
  [[nodiscard]] DRIVEOPS_INLINE int32_t output_at(int64_t place) const {
    const int64_t output = order == nullptr ? place : order[place];
    return in_range(output, num_outputs) ? static_cast<int32_t>(output) : kNoRow;
  }

  // `grouped` is what `group_rules` gives for these.
  [[nodiscard]] Rules grouped_in(const int32_t* grouped) const;

  // With the taps in reverse order.
  [[nodiscard]] Rules mirrored() const;

  // For an entry past the input's rows.
  [[noreturn]] void refuse(int32_t entry) const;
};

void check_rules(const Checker& check, const TensorView& rules, Axis num_taps, const char* inputs, int64_t num_inputs);

// Checked `rules` in int32, with adjacent outputs: the tensor itself if it is so, otherwise a copy.
class RuleTable {
 public:
  RuleTable(Context& context, const char* operator_name, const TensorView& rules, int64_t num_inputs);

  [[nodiscard]] const Rules& rules() const { return rules_; }

 private:
  Scratch<int32_t> copy_;
  Rules rules_;
};

// Writes [K, N]: the output that reads each input row through each tap. Two such outputs are bad content.
void invert_rules(Context& context, const Rules& rules, int32_t* inverse);

// The rules from outputs back to inputs, for a backward pass. `mirrored` vouches that they are the same ones with the
// taps in reverse order, as those of a submanifold are if the kernel's sides are odd.
class InverseTable {
 public:
  InverseTable(Context& context, const Rules& rules, bool mirrored);

  [[nodiscard]] const Rules& rules() const { return rules_; }

 private:
  Scratch<int32_t> entries_;
  Rules rules_;
};

DRIVEOPS_CUDA_LAUNCHER void narrow_rules_cuda(const Context& context, const TensorView& rules, int32_t* narrowed);
DRIVEOPS_CUDA_LAUNCHER void invert_rules_cuda(const Context& context, const Rules& rules, int32_t* inverse);
DRIVEOPS_CUDA_LAUNCHER void group_rules_cuda(Context& context, const Rules& rules, int32_t* grouped);

namespace gpu {

// Whether `group_rules_cuda` would change the order.
bool repays_grouping(const Rules& rules);

}  // namespace gpu
}  // namespace driveops
