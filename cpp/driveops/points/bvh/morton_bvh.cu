// A bottom-up BVH build: sorts each cloud's points in Morton order, and reduces the boxes level by level.
#include <optional>

#include "driveops/core/cuda/tuning.cuh"
#include "driveops/points/bvh/grid_order.cuh"
#include "driveops/points/bvh/morton_bvh.cuh"
#include "driveops/points/bvh/morton_order.cuh"

namespace driveops::gpu {
namespace {

// A warp per child of each node of a level, which reduces that child's box. Those of level 1 also fill their leaves,
// with the rows in `order` if there is one.
template <class Real>
__global__ void __launch_bounds__(kBlockSize) bvh_build_level_kernel(MortonBvh<Real> bvh, int level, const Real* points,
                                                                     int64_t num_columns, const uint32_t* order) {
  const int64_t block = warp_item() / kWarpSize;
  const int64_t cloud =
      find_segment(bvh.clouds.num_clouds, block, [&](int64_t other) { return bvh.first_block(other, level); });
  const int64_t node = block - bvh.first_block(cloud, level);
  if (node >= bvh.num_blocks(cloud, level)) return;
  const int slot = warp_item() % kWarpSize;
  const int64_t child = (node * kWarpSize) + slot;
  Box<Real> box = empty_box<Real>();
  RowFor<Real> row = kSentinelRow;
  if (child < bvh.num_blocks(cloud, level - 1)) {
    if (level == 1) {
      const Range rows = bvh.clouds[cloud];
      const int64_t rank = rows.begin + (child * kWarpSize) + lane_index();
      if (rank < rows.end) {
        const int64_t own = order == nullptr ? rank : order[rank];
        const Position<Real> position = position_of(points, num_columns, own);
        if (is_finite(position)) {
          box = {position, position};
          row = own;
        }
      }
      auto& leaf = bvh.leaves[bvh.first_block(cloud, 0) + child];
      for (int axis = 0; axis < 3; ++axis)
        leaf.at[axis][lane_index()] = row == kSentinelRow ? kNaN<Real> : box.low.at[axis];
      leaf.rows[lane_index()] = row;
    } else {
      const auto& below = bvh.nodes[bvh.first_node(cloud, level - 1) + child];
      box = box_at(below, lane_index());
      row = below.min_rows[lane_index()];
    }
    for (int axis = 0; axis < 3; ++axis) {
      box.low.at[axis] = warp_reduce_min(box.low.at[axis]);
      box.high.at[axis] = -warp_reduce_min(-box.high.at[axis]);
    }
    row = warp_reduce_min(row);
  }
  if (lane_index() == 0) set_child(bvh.nodes[bvh.first_node(cloud, level) + node], slot, box, row);
}

}  // namespace

template <class Real>
void build_morton_bvh(Context& context, const TensorView& points, const MortonBvh<Real>& bvh,
                      int64_t /*num_searches*/) {
  const bool is_ordered = bvh.clouds.step > tuned("bvh_unordered_points");
  const bool merges = is_ordered && tuned("bvh_orders_by_grid") == 0;
  const Scratch<uint32_t> merged(context, merges ? bvh.clouds.num_rows : 0);
  std::optional<GridOrder> by_grid;
  const uint32_t* order = nullptr;
  if (merges) {
    sort_in_morton_order(context, points, bvh.clouds, merged.data());
    order = merged.data();
  } else if (is_ordered) {
    order = by_grid.emplace(context, points, bvh.clouds).rows();
  }
  for (int level = 1; level <= bvh.num_levels; ++level) {
    launch(context, bvh_build_level_kernel<Real>, warp_per_item(bvh.total_blocks(level) * kWarpSize), bvh, level,
           points.as<Real>(), points.sizes[points.sizes.rank() - 1], order);
  }
}

template void build_morton_bvh(Context&, const TensorView&, const MortonBvh<float>&, int64_t);
template void build_morton_bvh(Context&, const TensorView&, const MortonBvh<double>&, int64_t);

}  // namespace driveops::gpu
