// Checks a batch of point clouds, and finds the rows of each.
#pragma once

#include <cstdint>
#include <limits>

#include "driveops/core/arithmetic.h"
#include "driveops/core/checker.h"
#include "driveops/core/memory.h"
#include "driveops/points/clouds.h"

namespace driveops {

// Rows, clouds and voxels are numbered in 32 bits, with room for one more.
inline constexpr int64_t kMostRows = std::numeric_limits<int32_t>::max() - 1;

void check_clouds(const Context& context, const Checker& check, const char* name, const char* counts_name,
                  const Clouds& clouds, const Axis& columns);

// The last of `count` rising numbers `number_at(index)` that is at most `value`, or else the first.
template <class NumberAt>
DRIVEOPS_INLINE int64_t last_at_most(int64_t count, int64_t value, const NumberAt& number_at) {
  int64_t first = 0;
  for (; count > 1; count -= count / 2) first += number_at(first + (count / 2)) <= value ? count / 2 : 0;
  return first;
}

// Which rows each cloud has.
struct CloudRows {
  const int32_t* starts;  // [num_clouds + 1], or null if each cloud has `step` rows
  int64_t step;
  int64_t num_clouds;
  int64_t num_rows;
  bool is_batched;

  [[nodiscard]] DRIVEOPS_INLINE int64_t start(int64_t cloud) const {
    return starts == nullptr ? cloud * step : starts[cloud];
  }
  DRIVEOPS_INLINE Range operator[](int64_t cloud) const { return {start(cloud), start(cloud + 1)}; }

  // Only on a GPU, where they leave all clouds empty.
  [[nodiscard]] DRIVEOPS_INLINE bool has_bad_counts() const { return start(num_clouds) != num_rows; }

  // With bad counts, that cloud does not hold the row.
  [[nodiscard]] DRIVEOPS_INLINE int64_t cloud_of(int64_t row) const {
    return last_at_most(num_clouds, row, [&](int64_t cloud) DRIVEOPS_INLINE_LAMBDA { return start(cloud); });
  }

  // What a result calls this row of a cloud. -1 stays -1.
  [[nodiscard]] DRIVEOPS_INLINE int64_t index_of(int64_t cloud, int64_t row) const {
    return is_batched && row >= 0 ? row - (cloud * step) : row;
  }
};

// Owns the table of a CloudRows. `kListStarts` is the function of a device that fills it from the counts.
template <auto kListStarts>
class BasicCloudTable {
 public:
  DRIVEOPS_HOST_INLINE BasicCloudTable(Context& context, const Clouds& clouds)
      : starts_(context, clouds.counts ? clouds.num_clouds() + 1 : 0),
        rows_{starts_.data(), clouds.most_points(), clouds.num_clouds(), clouds.num_rows(), clouds.is_batched()} {
    if (clouds.counts) kListStarts(context, *clouds.counts, rows_.num_rows, starts_.data());
  }
  BasicCloudTable(const BasicCloudTable&) = delete;
  BasicCloudTable& operator=(const BasicCloudTable&) = delete;
  DRIVEOPS_HOST_INLINE ~BasicCloudTable() = default;

  [[nodiscard]] DRIVEOPS_HOST_INLINE const CloudRows& rows() const { return rows_; }

 private:
  Scratch<int32_t> starts_;
  CloudRows rows_;
};

void list_starts(const Context& context, const TensorView& counts, int64_t num_rows, int32_t* starts);
using CloudTable = BasicCloudTable<list_starts>;

namespace gpu {

void list_starts(const Context& context, const TensorView& counts, int64_t num_rows, int32_t* starts);
using CloudTable = BasicCloudTable<list_starts>;

// Waits for the GPU if the rows came from counts, and throws if those were bad. For a call that has waited already,
// and found its result empty.
void check_counts(Context& context, const Checker& check, const char* name, const CloudRows& rows);

}  // namespace gpu
}  // namespace driveops
