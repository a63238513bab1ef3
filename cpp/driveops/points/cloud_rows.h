// Checks a batch of point clouds, and finds the rows of each.
#pragma once

#include <cstdint>
#include <limits>

#include "driveops/core/arithmetic.h"
#include "driveops/core/checker.h"
#include "driveops/core/memory.h"
#include "driveops/points/clouds.h"

namespace driveops {

// Rows, clouds and voxels have 32-bit indices, with one value left for a sentinel.
inline constexpr int64_t kMaxRows = std::numeric_limits<int32_t>::max() - 1;

void check_clouds(const Context& context, const Checker& check, const char* name, const char* counts_name,
                  const Clouds& clouds, const Axis& columns);

// Binary search: the last index of `count` ascending `start_of(index)` that is at most `value`, or else 0.
template <class NumberAt>
DRIVEOPS_INLINE int64_t find_segment(int64_t count, int64_t value, const NumberAt& start_of) {
  int64_t first = 0;
  for (; count > 1; count -= count / 2) first += start_of(first + (count / 2)) <= value ? count / 2 : 0;
  return first;
}

// The range of rows of each cloud, as CSR offsets or a fixed step.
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

  // True only on a GPU, where bad counts leave all clouds empty.
  [[nodiscard]] DRIVEOPS_INLINE bool has_bad_counts() const { return start(num_clouds) != num_rows; }

  // With bad counts, that cloud does not contain the row.
  [[nodiscard]] DRIVEOPS_INLINE int64_t cloud_of(int64_t row) const {
    return find_segment(num_clouds, row, [&](int64_t cloud) DRIVEOPS_INLINE_LAMBDA { return start(cloud); });
  }

  // The index that a result gives for this row of a cloud. -1 stays -1.
  [[nodiscard]] DRIVEOPS_INLINE int64_t index_of(int64_t cloud, int64_t row) const {
    return is_batched && row >= 0 ? row - (cloud * step) : row;
  }
};

// Owns the offsets of a CloudRows. `kScanCounts` is a device's exclusive scan of the counts. While the
// context is planning there are no offsets to read, and any cloud may have `step` rows.
template <auto kScanCounts>
class BasicCloudTable {
 public:
  DRIVEOPS_HOST_INLINE BasicCloudTable(Context& context, const Clouds& clouds)
      : starts_(context, clouds.counts ? clouds.num_clouds() + 1 : 0),
        rows_{starts_.data(), clouds.most_points(), clouds.num_clouds(), clouds.num_rows(), clouds.is_batched()} {
    if (clouds.counts) kScanCounts(context, *clouds.counts, rows_.num_rows, starts_.data());
  }
  BasicCloudTable(const BasicCloudTable&) = delete;
  BasicCloudTable& operator=(const BasicCloudTable&) = delete;
  DRIVEOPS_HOST_INLINE ~BasicCloudTable() = default;

  [[nodiscard]] DRIVEOPS_HOST_INLINE const CloudRows& rows() const { return rows_; }

 private:
  Scratch<int32_t> starts_;
  CloudRows rows_;
};

void scan_counts(const Context& context, const TensorView& counts, int64_t num_rows, int32_t* starts);
using CloudTable = BasicCloudTable<scan_counts>;

namespace gpu {

void scan_counts(const Context& context, const TensorView& counts, int64_t num_rows, int32_t* starts);
using CloudTable = BasicCloudTable<scan_counts>;

// Synchronizes with the GPU if the rows came from counts, and throws if those were bad. For a call that has
// synchronized already, and found its result empty.
void check_counts(Context& context, const Checker& check, const char* name, const CloudRows& rows);

}  // namespace gpu
}  // namespace driveops
