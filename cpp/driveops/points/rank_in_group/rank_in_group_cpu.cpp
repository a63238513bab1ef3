// A counter for each value where the values lie close together, and otherwise a stable radix sort.
#include <cstring>

#include "driveops/core/arithmetic.h"
#include "driveops/core/cpu/copy.h"
#include "driveops/core/radix_sort.h"
#include "driveops/points/rank_in_group/kernels.h"

namespace driveops::DRIVEOPS_ISA {
namespace {

// So many counters take as much memory as the sort does, so a plan for the sort holds for them.
constexpr uint64_t kMaxCountersPerElement = 6;

// It cannot overflow, unlike a signed difference.
DRIVEOPS_INLINE uint64_t above(int64_t lowest, int64_t value) {
  return static_cast<uint64_t>(value) - static_cast<uint64_t>(lowest);
}

template <class Index>
void rank_by_counting(Context& context, const Index* groups, int64_t count, Index lowest, int64_t num_values,
                      int64_t* ranks) {
  const Scratch<int32_t> counters(context, num_values);
  int32_t* seen = counters.data();
  std::memset(seen, 0, num_values * sizeof(int32_t));
  for (int64_t item = 0; item < count; ++item) ranks[item] = seen[above(lowest, groups[item])]++;
}

template <class Index>
void rank_by_sorting(Context& context, const Index* groups, int64_t count, Index lowest, int64_t* ranks) {
  const Scratch<uint64_t> keys(context, count);
  const Scratch<int32_t> items(context, count);
  if (context.is_planning()) return sort_by_key(context, keys.data(), items.data(), count);
  for (int64_t item = 0; item < count; ++item) {
    keys[item] = above(lowest, groups[item]);
    items[item] = static_cast<int32_t>(item);
  }
  sort_by_key(context, keys.data(), items.data(), count);
  int64_t first = 0;  // of the current group
  for (int64_t position = 0; position < count; ++position) {
    if (position > 0 && keys[position] != keys[position - 1]) first = position;
    ranks[items[position]] = position - first;
  }
}

template <class Index>
void rank(Context& context, const Index* groups, int64_t count, int64_t* ranks) {
  if (context.is_planning()) return rank_by_sorting(context, groups, count, Index{}, ranks);
  Index lowest = groups[0];
  Index highest = groups[0];
  for (int64_t item = 0; item < count; ++item) {
    lowest = minimum(lowest, groups[item]);
    highest = maximum(highest, groups[item]);
  }
  const uint64_t span = above(lowest, highest);
  if (span < kMaxCountersPerElement * count) {
    rank_by_counting(context, groups, count, lowest, static_cast<int64_t>(span) + 1, ranks);
  } else {
    rank_by_sorting(context, groups, count, lowest, ranks);
  }
}

}  // namespace

void rank_in_group_cpu(Context& context, const TensorView& groups, int64_t* ranks) {
  const DenseTensor dense(context, groups, groups.dtype);
  dispatch_index(groups.dtype, [&]<class Index>() { rank(context, dense.view().as<Index>(), groups.sizes[0], ranks); });
}

}  // namespace driveops::DRIVEOPS_ISA
