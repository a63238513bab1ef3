// A radix sort of 64-bit Morton codes on a uniform grid, in two halves of 32 bits.
#include <algorithm>
#include <bit>

#include "driveops/core/any_array.h"
#include "driveops/core/cuda/block.cuh"
#include "driveops/points/bvh/grid_order.cuh"

namespace driveops::gpu {
namespace {

constexpr int kMaxAxisBits = 16;
constexpr float kMaxCoordinate = 1e30F;  // so that a side's length is finite

// The order-preserving map from a float to an unsigned integer, and its inverse.
__device__ __forceinline__ uint32_t to_ordered_bits(float value) {
  const auto bits = std::bit_cast<uint32_t>(value);
  return (bits >> 31) != 0 ? ~bits : bits | 0x80000000U;
}

__device__ __forceinline__ float from_ordered_bits(uint32_t bits) {
  return std::bit_cast<float>((bits >> 31) != 0 ? bits & 0x7fffffffU : ~bits);
}

struct MortonGrid {
  AnyArray points;  // dense
  int64_t num_columns;
  CloudRows clouds;
  uint32_t* bounds;  // ordered bits of the minima of x, y and z, and of -x, -y and -z
  int axis_bits;

  // NaN unless it is finite.
  [[nodiscard]] __device__ __forceinline__ float coordinate(int64_t row, int axis) const {
    const float value = axis < num_columns ? points.real_at<float>((row * num_columns) + axis) : 0;
    return clamp_value(value, -kMaxCoordinate, kMaxCoordinate) + (value * 0);
  }

  [[nodiscard]] __device__ __forceinline__ uint64_t key(int64_t row) const {
    float side = 0;
    for (int axis = 0; axis < 3; ++axis)
      side = maximum(side, -from_ordered_bits(bounds[3 + axis]) - from_ordered_bits(bounds[axis]));
    const auto last_cell = static_cast<float>((1 << axis_bits) - 1);
    uint64_t code = 0;
    for (int axis = 0; axis < 3; ++axis) {
      const float fraction = (coordinate(row, axis) - from_ordered_bits(bounds[axis])) / side;
      const auto cell = static_cast<uint32_t>(clamp_value(fraction * last_cell, 0, last_cell));
      for (int bit = 0; bit < kMaxAxisBits; ++bit) code |= uint64_t{(cell >> bit) & 1} << ((3 * bit) + axis);
    }
    return (static_cast<uint64_t>(clouds.cloud_of(row)) << (3 * axis_bits)) | code;
  }
};

// The batch's bounding box, by a warp reduction and atomicMin.
__global__ void __launch_bounds__(kBlockSize) bvh_morton_grid_bounds_kernel(MortonGrid grid) {
  const int64_t row = minimum(thread_item(), grid.clouds.num_rows - 1);
  for (int bound = 0; bound < 6; ++bound) {
    const float value = bound < 3 ? grid.coordinate(row, bound) : -grid.coordinate(row, bound - 3);
    const uint32_t min_value = to_ordered_bits(warp_reduce_min(minimum(kMaxCoordinate, value)));
    if (lane_index() == 0) atomicMin(&grid.bounds[bound], min_value);
  }
}

// The low half of each row's key, or with an `order` the high half of the rows in it.
__global__ void __launch_bounds__(kBlockSize)
    bvh_morton_grid_codes_kernel(MortonGrid grid, const uint32_t* order, uint32_t* keys) {
  const int64_t position = thread_item();
  if (position >= grid.clouds.num_rows) return;
  keys[position] = static_cast<uint32_t>(order == nullptr ? grid.key(position) : grid.key(order[position]) >> 32);
}

}  // namespace

GridOrder::GridOrder(Context& context, const TensorView& points, const CloudRows& clouds)
    : keys_(context, clouds.num_rows) {
  const int cloud_bits = std::bit_width(static_cast<uint64_t>(clouds.num_clouds - 1));
  const Scratch<uint32_t> bounds(context, 6);
  const MortonGrid grid{AnyArray(points), points.sizes[points.sizes.rank() - 1], clouds, bounds.data(),
                        std::min(kMaxAxisBits, (64 - cloud_bits) / 3)};
  memset_async(context, bounds.data(), 6 * sizeof(uint32_t), 0xff);
  launch(context, bvh_morton_grid_bounds_kernel, thread_per_item(clouds.num_rows), grid);
  const auto sort = [&](std::optional<RadixSort>& into, int num_bits, const uint32_t* order) {
    launch(context, bvh_morton_grid_codes_kernel, thread_per_item(clouds.num_rows), grid, order, keys_.data());
    return into.emplace(context, keys_.data(), clouds.num_rows, num_bits, order).items();
  };
  rows_ = sort(last_, (3 * grid.axis_bits) + cloud_bits - 32, sort(first_, 32, nullptr));
}

}  // namespace driveops::gpu
