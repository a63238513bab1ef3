// Sorts each cloud's rows by the Morton codes of their cells, in one grid around the whole batch. Its radix sorts do
// less work than the merge sort of morton_order.cuh, but one outlier makes the cells coarse, and searches then approach
// brute force.
#pragma once

#include <cstdint>
#include <optional>

#include "driveops/core/cuda/sort.cuh"
#include "driveops/points/cloud_rows.h"

namespace driveops::gpu {

class GridOrder {
 public:
  // `points` is dense.
  GridOrder(Context& context, const TensorView& points, const CloudRows& clouds);

  [[nodiscard]] const uint32_t* rows() const { return rows_; }

 private:
  Scratch<uint32_t> keys_;
  std::optional<RadixSort> first_;
  std::optional<RadixSort> last_;
  const uint32_t* rows_;
};

}  // namespace driveops::gpu
