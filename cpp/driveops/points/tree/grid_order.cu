#include <algorithm>
#include <bit>

#include "driveops/core/any_array.h"
#include "driveops/core/cuda/block.cuh"
#include "driveops/points/tree/grid_order.cuh"

namespace driveops::gpu {
namespace {

constexpr int kMostAxisBits = 16;
constexpr float kFarthest = 1e30F;  // so that a side's length is finite

// An unsigned integer that rises with a number, and the way back.
__device__ __forceinline__ uint32_t rising_bits(float value) {
  const auto bits = std::bit_cast<uint32_t>(value);
  return (bits >> 31) != 0 ? ~bits : bits | 0x80000000U;
}

__device__ __forceinline__ float from_rising_bits(uint32_t bits) {
  return std::bit_cast<float>((bits >> 31) != 0 ? bits & 0x7fffffffU : ~bits);
}

struct Curve {
  AnyArray points;  // dense
  int64_t num_columns;
  CloudRows clouds;
  uint32_t* bounds;  // rising bits of the least x, y and z, and of the least -x, -y and -z
  int axis_bits;

  // NaN unless it is finite.
  [[nodiscard]] __device__ __forceinline__ float coordinate(int64_t row, int axis) const {
    const float value = axis < num_columns ? points.real_at<float>((row * num_columns) + axis) : 0;
    return clamp_value(value, -kFarthest, kFarthest) + (value * 0);
  }

  [[nodiscard]] __device__ __forceinline__ uint64_t key(int64_t row) const {
    float side = 0;
    for (int axis = 0; axis < 3; ++axis)
      side = maximum(side, -from_rising_bits(bounds[3 + axis]) - from_rising_bits(bounds[axis]));
    const auto last_cell = static_cast<float>((1 << axis_bits) - 1);
    uint64_t code = 0;
    for (int axis = 0; axis < 3; ++axis) {
      const float share = (coordinate(row, axis) - from_rising_bits(bounds[axis])) / side;
      const auto cell = static_cast<uint32_t>(clamp_value(share * last_cell, 0, last_cell));
      for (int bit = 0; bit < kMostAxisBits; ++bit) code |= uint64_t{(cell >> bit) & 1} << ((3 * bit) + axis);
    }
    return (static_cast<uint64_t>(clouds.cloud_of(row)) << (3 * axis_bits)) | code;
  }
};

__global__ void __launch_bounds__(kBlockSize) find_bounds(Curve curve) {
  const int64_t row = minimum(thread_item(), curve.clouds.num_rows - 1);
  for (int bound = 0; bound < 6; ++bound) {
    const float value = bound < 3 ? curve.coordinate(row, bound) : -curve.coordinate(row, bound - 3);
    const uint32_t least = rising_bits(least_lane(minimum(kFarthest, value)));
    if (lane_index() == 0) atomicMin(&curve.bounds[bound], least);
  }
}

// The low half of each row's key, or with an `order` the high half of the rows in it.
__global__ void __launch_bounds__(kBlockSize) list_keys(Curve curve, const uint32_t* order, uint32_t* keys) {
  const int64_t place = thread_item();
  if (place >= curve.clouds.num_rows) return;
  keys[place] = static_cast<uint32_t>(order == nullptr ? curve.key(place) : curve.key(order[place]) >> 32);
}

}  // namespace

GridOrder::GridOrder(Context& context, const TensorView& points, const CloudRows& clouds)
    : keys_(context, clouds.num_rows) {
  const int cloud_bits = std::bit_width(static_cast<uint64_t>(clouds.num_clouds - 1));
  const Scratch<uint32_t> bounds(context, 6);
  const Curve curve{AnyArray(points), points.sizes[points.sizes.rank() - 1], clouds, bounds.data(),
                    std::min(kMostAxisBits, (64 - cloud_bits) / 3)};
  fill_bytes(context, bounds.data(), 6 * sizeof(uint32_t), 0xff);
  launch(context, find_bounds, thread_per_item(clouds.num_rows), curve);
  const auto sort = [&](std::optional<ItemSort>& into, int num_bits, const uint32_t* order) {
    launch(context, list_keys, thread_per_item(clouds.num_rows), curve, order, keys_.data());
    return into.emplace(context, keys_.data(), clouds.num_rows, num_bits, order).items();
  };
  rows_ = sort(last_, (3 * curve.axis_bits) + cloud_bits - 32, sort(first_, 32, nullptr));
}

}  // namespace driveops::gpu
