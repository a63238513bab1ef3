// Points are sorted by cloud and by their place on a Morton curve through the cube around all of them. One far outlier
// makes that order coarse, and searches then slow down towards brute force.
#include <algorithm>
#include <bit>
#include <optional>

#include "driveops/core/any_array.h"
#include "driveops/core/cuda/sort.cuh"
#include "driveops/points/tree/morton_forest.cuh"

namespace driveops::gpu {
namespace {

// Up to here, reading all leaves is quicker than the launches of two sorts.
constexpr int64_t kMostUnorderedPoints = 256;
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

class MortonOrder {
 public:
  MortonOrder(Context& context, const TensorView& points, const CloudRows& clouds) : keys_(context, clouds.num_rows) {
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

  [[nodiscard]] const uint32_t* rows() const { return rows_; }

 private:
  Scratch<uint32_t> keys_;
  std::optional<ItemSort> first_;
  std::optional<ItemSort> last_;
  const uint32_t* rows_;
};

// A warp per child of each slot of a level. Those of level 1 also fill their leaves, with the rows in `order` if there
// is one.
template <class Real>
__global__ void __launch_bounds__(kBlockSize)
    fill_level(MortonForest<Real> forest, int level, const Real* points, int64_t num_columns, const uint32_t* order) {
  const int64_t slot = warp_item() / kWarpSize;
  const int64_t cloud =
      last_at_most(forest.clouds.num_clouds, slot, [&](int64_t other) { return forest.first_slot(other, level); });
  const int64_t node = slot - forest.first_slot(cloud, level);
  if (node >= forest.num_blocks(cloud, level)) return;
  const int place = warp_item() % kWarpSize;
  const int64_t child = (node * kWarpSize) + place;
  Box<Real> box = empty_box<Real>();
  RowFor<Real> row = kPastAllRows;
  if (child < forest.num_blocks(cloud, level - 1)) {
    if (level == 1) {
      const Range rows = forest.clouds[cloud];
      const int64_t rank = rows.begin + (child * kWarpSize) + lane_index();
      if (rank < rows.end) {
        const int64_t own = order == nullptr ? rank : order[rank];
        const Position<Real> position = position_of(points, num_columns, own);
        if (is_finite(position)) {
          box = {position, position};
          row = own;
        }
      }
      auto& leaf = forest.leaves[forest.first_slot(cloud, 0) + child];
      for (int axis = 0; axis < 3; ++axis)
        leaf.at[axis][lane_index()] = row == kPastAllRows ? kNotANumber<Real> : box.low.at[axis];
      leaf.rows[lane_index()] = row;
    } else {
      const auto& below = forest.nodes[forest.first_node(cloud, level - 1) + child];
      box = box_at(below, lane_index());
      row = below.first_rows[lane_index()];
    }
    for (int axis = 0; axis < 3; ++axis) {
      box.low.at[axis] = least_lane(box.low.at[axis]);
      box.high.at[axis] = -least_lane(-box.high.at[axis]);
    }
    row = least_lane(row);
  }
  if (lane_index() == 0) set_child(forest.nodes[forest.first_node(cloud, level) + node], place, box, row);
}

}  // namespace

template <class Real>
void build_morton_forest(Context& context, const TensorView& points, const MortonForest<Real>& forest,
                         int64_t /*num_searches*/) {
  std::optional<MortonOrder> order;
  if (forest.clouds.step > kMostUnorderedPoints) order.emplace(context, points, forest.clouds);
  for (int level = 1; level <= forest.num_levels; ++level) {
    launch(context, fill_level<Real>, warp_per_item(forest.num_slots(level) * kWarpSize), forest, level,
           points.as<Real>(), points.sizes[points.sizes.rank() - 1], order ? order->rows() : nullptr);
  }
}

template void build_morton_forest(Context&, const TensorView&, const MortonForest<float>&, int64_t);
template void build_morton_forest(Context&, const TensorView&, const MortonForest<double>&, int64_t);

}  // namespace driveops::gpu
