// Preprocessed boxes for the CUDA kernels, the points that are tested against them, and the loop over a tile of pairs.
#pragma once

#include <cstdint>
#include <optional>

#include "driveops/boxes/filtered_oriented_box.h"
#include "driveops/boxes/filtered_shape.h"
#include "driveops/core/cuda/block.cuh"
#include "driveops/core/cuda/elements.cuh"
#include "driveops/core/cuda/tuning.cuh"
#include "driveops/core/memory.h"

namespace driveops::gpu {

// Whether float32 represents all their values exactly, as the floating-point filters need.
template <class... Tensors>
bool fit_float32(const Tensors&... tensors) {
  return ((tensors.dtype != DType::kFloat64) && ...);
}

// `Shape` is a shape of doubles, or a Filtered one.
template <class Shape>
class Prepared {
 public:
  // `boxes` is [N, columns]. Shape i is of row `order[i]`, if there is an order.
  Prepared(Context& context, const TensorView& boxes, const uint32_t* order = nullptr);

  // Two lists [N, columns], one after the other.
  Prepared(Context& context, const TensorView& firsts, const TensorView& seconds);

  [[nodiscard]] const Shape* data() const { return shapes_.data(); }

 private:
  Scratch<Shape> shapes_;
};

// The boxes of a scene, indexed through the batch.
class PreparedOrientedBoxes {
 public:
  PreparedOrientedBoxes(Context& context, const PointsAndBoxes& scene);

  [[nodiscard]] const FilteredOrientedBox* data() const { return oriented_boxes_.data(); }

 private:
  Scratch<FilteredOrientedBox> oriented_boxes_;
};

// Points [B, N, 3], read in place.
class Points {
 public:
  explicit Points(const PointsAndBoxes& scene)
      : values_(scene.points),
        strides_(scene.points.strides),
        filters_(tuned("points_in_boxes_filters") != 0 && fit_float32(scene.points, scene.boxes)) {}

  template <class Real>
  struct Point {
    Real x;
    Real y;
    Real z;
  };

  template <class Real>
  [[nodiscard]] __device__ __forceinline__ Point<Real> at(int64_t batch, int64_t index) const {
    const int64_t offset = (batch * strides_[0]) + (index * strides_[1]);
    return {values_.real_at<Real>(offset), values_.real_at<Real>(offset + strides_[2]),
            values_.real_at<Real>(offset + (2 * strides_[2]))};
  }

  [[nodiscard]] __device__ __forceinline__ bool filters() const { return filters_; }

  [[nodiscard]] __device__ __forceinline__ LocalPoint<double> local_in_double(const OrientedBox& box, int64_t batch,
                                                                              int64_t index) const {
    const Point<double> exact = at<double>(batch, index);
    return box.local(exact.x, exact.y, exact.z);
  }

  // `rounded` is the point in float32.
  [[nodiscard]] __device__ __forceinline__ bool is_in(const FilteredOrientedBox& box, int64_t batch, int64_t index,
                                                      const Point<float>& rounded) const {
    if (!box.may_contain(rounded.x, rounded.y, rounded.z)) return false;
    if (filters_) {
      const std::optional<bool> contains = box.filtered_contains(box.rounded.local(rounded.x, rounded.y, rounded.z));
      if (contains.has_value()) return *contains;
    }
    return box.contains(local_in_double(box, batch, index));
  }

 private:
  AnyArray values_;
  Dims strides_;
  bool filters_;
};

// A block's tile of the pairs of two lists: as many columns as a word has bits.
inline constexpr int kPairRows = 64;
inline constexpr int kPairColumns = kWarpSize;

// Calls `compare(row, column)` for the pairs of a block's tile that pass `is_candidate`. Few do, so the block first
// compacts them into a queue in shared memory, which avoids warp divergence. All threads call it, once per kernel.
template <class Wanted, class Compare>
__device__ __forceinline__ void for_each_candidate_pair(int num_rows, int num_columns, const Wanted& is_candidate,
                                                        const Compare& compare) {
  struct Queue {
    uint16_t pairs[kPairRows * kPairColumns];
    int length;
  };
  auto& queue = shared<Queue>();
  if (thread_index() == 0) queue.length = 0;
  __syncthreads();
  const int column = thread_index() % kPairColumns;
  for (int row = thread_index() / kPairColumns; row < num_rows && column < num_columns;
       row += kBlockSize / kPairColumns) {
    if (is_candidate(row, column)) queue.pairs[atomicAdd(&queue.length, 1)] = (row * kPairColumns) + column;
  }
  __syncthreads();
  for (int index = thread_index(); index < queue.length; index += kBlockSize) {
    compare(queue.pairs[index] / kPairColumns, queue.pairs[index] % kPairColumns);
  }
}

}  // namespace driveops::gpu
