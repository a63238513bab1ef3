// The ways to give a batch of point clouds, which all operators on points share.
#pragma once

#include <cstdint>
#include <optional>

#include "driveops/core/tensor_view.h"

namespace driveops {

// Floating-point rows that start with x, y and z. They are one of
//
//   batched  [B, N, columns]. A cloud with fewer points is padded with NaN. Indices count within a cloud
//   stacked  [N, columns], with `counts` [B] in int32 or int64 that sum to N. Indices are rows of `points`
//   single   [N, columns]
//
// Counts that are negative or have another sum are an error on the CPU. On CUDA they are one for a call that
// synchronizes, and otherwise leave all clouds empty, with NaN for distances.
struct Clouds {
  TensorView points;
  std::optional<TensorView> counts;

  [[nodiscard]] DRIVEOPS_HOST_INLINE bool is_batched() const { return points.sizes.rank() == 3; }
  [[nodiscard]] int64_t num_clouds() const;
  [[nodiscard]] int64_t num_rows() const;     // of all clouds together
  [[nodiscard]] int64_t most_points() const;  // the maximum that one cloud can have
  [[nodiscard]] int64_t num_columns() const;

  // Of a result with one number for each row, or with `count`.
  [[nodiscard]] Dims sizes_per_row(std::optional<int64_t> count = std::nullopt) const;
};

}  // namespace driveops
