// The CPU kernels' view of the points: a block at a time, with dense 64-bit indices.
#pragma once

#include <cstdint>

#include "driveops/camera/bev_pool_weighted/kernels.h"
#include "driveops/core/cpu/simd.h"
#include "driveops/core/workers.h"

namespace driveops::DRIVEOPS_ISA {

inline constexpr int64_t kBlockPoints = 256;

// At most a block of one index tensor. It is copied unless it is dense int64.
class IndexBlock {
 public:
  DRIVEOPS_INLINE IndexBlock(const TensorView& indices, Range points) {
    const int64_t stride = indices.strides[0];
    if (indices.dtype == DType::kInt32) {
      const int32_t* first = indices.as<int32_t>() + (points.begin * stride);
      for (int64_t index = 0; index < points.size(); ++index) copy_[index] = first[index * stride];
    } else if (stride != 1) {
      const int64_t* first = indices.as<int64_t>() + (points.begin * stride);
      for (int64_t index = 0; index < points.size(); ++index) copy_[index] = first[index * stride];
    } else {
      data_ = indices.as<int64_t>() + points.begin;
    }
  }
  IndexBlock(const IndexBlock&) = delete;
  IndexBlock& operator=(const IndexBlock&) = delete;
  ~IndexBlock() = default;

  [[nodiscard]] DRIVEOPS_INLINE const int64_t* data() const { return data_; }
  DRIVEOPS_INLINE int64_t operator[](int64_t index) const { return data_[index]; }

  // The same place in the next block.
  DRIVEOPS_INLINE void prefetch_next(int64_t index) const { prefetch(data_ + kBlockPoints + index); }

 private:
  int64_t copy_[kBlockPoints];
  const int64_t* data_ = copy_;
};

// Whether a point counts. A bad one is refused.
DRIVEOPS_INLINE bool is_kept(const WeightedPoint& point, const char* operator_name, const WeightedPoolInputs& inputs,
                             int64_t num_cells, int64_t index) {
  if (!point.valid && point.kept) refuse_point(operator_name, inputs, num_cells, index);
  return point.valid;
}

inline Workers workers_for(Context& context, const WeightedPoints& points, const TensorView& grid) {
  return {context, (static_cast<double>(points.count()) * static_cast<double>(grid.sizes[1] + 16)) +
                       static_cast<double>(grid.numel())};
}

}  // namespace driveops::DRIVEOPS_ISA
