// Puts each cloud's points in Morton order, and fills the levels from the leaves up.
#include <optional>

#include "driveops/core/cuda/tuning.cuh"
#include "driveops/points/tree/grid_order.cuh"
#include "driveops/points/tree/morton_forest.cuh"
#include "driveops/points/tree/morton_order.cuh"

namespace driveops::gpu {
namespace {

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
  const bool is_ordered = forest.clouds.step > tuned("tree_unordered_points");
  const bool merges = is_ordered && tuned("tree_orders_by_grid") == 0;
  const Scratch<uint32_t> merged(context, merges ? forest.clouds.num_rows : 0);
  std::optional<GridOrder> by_grid;
  const uint32_t* order = nullptr;
  if (merges) {
    sort_in_morton_order(context, points, forest.clouds, merged.data());
    order = merged.data();
  } else if (is_ordered) {
    order = by_grid.emplace(context, points, forest.clouds).rows();
  }
  for (int level = 1; level <= forest.num_levels; ++level) {
    launch(context, fill_level<Real>, warp_per_item(forest.num_slots(level) * kWarpSize), forest, level,
           points.as<Real>(), points.sizes[points.sizes.rank() - 1], order);
  }
}

template void build_morton_forest(Context&, const TensorView&, const MortonForest<float>&, int64_t);
template void build_morton_forest(Context&, const TensorView&, const MortonForest<double>&, int64_t);

}  // namespace driveops::gpu
