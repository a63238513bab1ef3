// The search structure of sampling and of all neighbour searches: a tree of boxes for each cloud.
//
// A cloud's points are put in an order that keeps near ones together, and cut into leaves of kWidth. A node holds the
// boxes of kWidth consecutive leaves or nodes, so a vector or a warp tests them at once, and there are no pointers.
// The order decides only the speed, never a result.
#pragma once

#include <cstdint>

#include "driveops/points/cloud_rows.h"
#include "driveops/points/tree/distance.h"

namespace driveops {

inline constexpr int32_t kPastAllRows = kMostRows + 1;

// Places without a finite point hold NaN and kPastAllRows.
template <class Real, int kWidth>
struct alignas(kCacheLineBytes) Leaf {
  Real at[3][kWidth];
  RowFor<Real> rows[kWidth];
};

// A child without finite points has a box from +inf to -inf and kPastAllRows, and may not exist.
template <class Real, int kWidth>
struct alignas(kCacheLineBytes) Node {
  Real low[3][kWidth];
  Real high[3][kWidth];
  RowFor<Real> first_rows[kWidth];  // the lowest under each child
};

// Where each cloud's leaves and nodes lie. Level 0 is the leaves. Each cloud has one spare block on each level, so
// that its place follows from its first row alone.
template <int kBits>
struct ForestLayout {
  static constexpr int kWidth = 1 << kBits;

  DRIVEOPS_HOST_INLINE explicit ForestLayout(const CloudRows& clouds)
      : clouds(clouds), num_levels(root_level_for(clouds.step)) {}

  // How many blocks of a level so many rows fill, rounded down.
  DRIVEOPS_INLINE static int64_t blocks_in(int64_t num_rows, int level) { return num_rows >> (kBits * (level + 1)); }

  DRIVEOPS_INLINE static int root_level_for(int64_t num_points) {
    int level = 1;
    while (blocks_in(num_points - 1, level) > 0) ++level;
    return level;
  }

  [[nodiscard]] DRIVEOPS_INLINE int root_level(int64_t cloud) const { return root_level_for(clouds[cloud].size()); }

  // Those in use. Even an empty cloud has one on each level.
  [[nodiscard]] DRIVEOPS_INLINE int64_t num_blocks(int64_t cloud, int level) const {
    return blocks_in(maximum<int64_t>(clouds[cloud].size() - 1, 0), level) + 1;
  }

  // Within a level, of a cloud and of all.
  [[nodiscard]] DRIVEOPS_INLINE int64_t first_slot(int64_t cloud, int level) const {
    return blocks_in(clouds.start(cloud), level) + cloud;
  }
  [[nodiscard]] DRIVEOPS_INLINE int64_t num_slots(int level) const {
    return blocks_in(clouds.num_rows, level) + clouds.num_clouds;
  }

  // Among the nodes of all levels, which lie from the highest down.
  [[nodiscard]] DRIVEOPS_INLINE int64_t first_node(int64_t cloud, int level) const {
    return level_start(level) + first_slot(cloud, level);
  }
  [[nodiscard]] DRIVEOPS_INLINE int64_t num_nodes() const { return level_start(1) + num_slots(1); }

  CloudRows clouds;
  int num_levels;  // of nodes

 private:
  [[nodiscard]] DRIVEOPS_INLINE int64_t level_start(int level) const {
    return (2 * blocks_in(clouds.num_rows, level + 1)) + ((num_levels - level) * clouds.num_clouds);
  }
};

template <class Real, int kBits>
struct Forest : ForestLayout<kBits> {
  Leaf<Real, 1 << kBits>* leaves;
  Node<Real, 1 << kBits>* nodes;
};

// Owns a forest. `kBuild` is the function of a device that fills it.
template <class Real, int kBits, void (*kBuild)(Context&, const TensorView&, const Forest<Real, kBits>&, int64_t)>
class BasicOwnedForest {
 public:
  // `points` is dense, in Real. The number of searches to come decides whether ordering the points pays.
  DRIVEOPS_HOST_INLINE BasicOwnedForest(Context& context, const TensorView& points, const CloudRows& clouds,
                                        int64_t num_searches)
      : layout_(clouds), leaves_(context, layout_.num_slots(0)), nodes_(context, layout_.num_nodes()) {
    kBuild(context, points, forest(), num_searches);
  }
  BasicOwnedForest(const BasicOwnedForest&) = delete;
  BasicOwnedForest& operator=(const BasicOwnedForest&) = delete;
  DRIVEOPS_HOST_INLINE ~BasicOwnedForest() = default;

  [[nodiscard]] DRIVEOPS_HOST_INLINE Forest<Real, kBits> forest() const {
    return {layout_, leaves_.data(), nodes_.data()};
  }

 private:
  ForestLayout<kBits> layout_;
  Scratch<Leaf<Real, 1 << kBits>> leaves_;
  Scratch<Node<Real, 1 << kBits>> nodes_;
};

}  // namespace driveops
