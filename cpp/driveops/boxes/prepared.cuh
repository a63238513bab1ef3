// Boxes for the CUDA kernels, prepared by a kernel of their own, and the points that are tested against them.
#pragma once

#include <cstdint>
#include <optional>

#include "driveops/boxes/filtered_container.h"
#include "driveops/boxes/filtered_shape.h"
#include "driveops/core/cuda/block.cuh"
#include "driveops/core/cuda/elements.cuh"
#include "driveops/core/cuda/tuning.cuh"
#include "driveops/core/memory.h"

namespace driveops::gpu {

// Whether float32 holds all their values, as the filters need.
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

// The boxes of a scene, numbered through the batch.
class Containers {
 public:
  Containers(Context& context, const PointsAndBoxes& scene);

  [[nodiscard]] const FilteredContainer* data() const { return containers_.data(); }

 private:
  Scratch<FilteredContainer> containers_;
};

// Points [B, N, 3], read where they are.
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

  [[nodiscard]] __device__ __forceinline__ LocalPoint<double> exactly(const Container& box, int64_t batch,
                                                                      int64_t index) const {
    const Point<double> exact = at<double>(batch, index);
    return box.local(exact.x, exact.y, exact.z);
  }

  // `rounded` is the point in float32.
  [[nodiscard]] __device__ __forceinline__ bool is_in(const FilteredContainer& box, int64_t batch, int64_t index,
                                                      const Point<float>& rounded) const {
    if (!box.may_hold(rounded.x, rounded.y, rounded.z)) return false;
    if (filters_) {
      const std::optional<bool> holds = box.filtered_holds(box.rounded.local(rounded.x, rounded.y, rounded.z));
      if (holds.has_value()) return *holds;
    }
    return box.holds(exactly(box, batch, index));
  }

 private:
  AnyArray values_;
  Dims strides_;
  bool filters_;
};

// A block's share of all pairs of two lists: as many columns as a word has bits.
inline constexpr int kPairRows = 64;
inline constexpr int kPairColumns = kWarpSize;

// Calls `compare(row, column)` for the pairs of a block's tile that are `wanted`. Few are, and a warp would wait
// for each of them, so the block queues them first. All threads call it, once per kernel.
template <class Wanted, class Compare>
__device__ __forceinline__ void for_each_wanted_pair(int num_rows, int num_columns, const Wanted& wanted,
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
    if (wanted(row, column)) queue.pairs[atomicAdd(&queue.length, 1)] = (row * kPairColumns) + column;
  }
  __syncthreads();
  for (int index = thread_index(); index < queue.length; index += kBlockSize) {
    compare(queue.pairs[index] / kPairColumns, queue.pairs[index] % kPairColumns);
  }
}

}  // namespace driveops::gpu
