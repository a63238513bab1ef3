// A wide bounding volume hierarchy (BVH) for each cloud of a batch, for sampling and all neighbour searches.
//
// A cloud's points are sorted spatially, and cut into leaves of kWidth slots. A node holds the axis-aligned boxes of
// kWidth consecutive leaves or nodes, so a SIMD vector or a warp tests them at once. The layout is implicit, without
// pointers. The order affects only the speed, never a result.
#pragma once

#include <cstdint>

#include "driveops/points/bvh/distance.h"
#include "driveops/points/cloud_rows.h"

namespace driveops {

inline constexpr int32_t kSentinelRow = kMaxRows + 1;

// Slots without a finite point hold NaN and kSentinelRow.
template <class Real, int kWidth>
struct alignas(kCacheLineBytes) Leaf {
  Real at[3][kWidth];
  RowFor<Real> rows[kWidth];
};

// A child without finite points has a box from +inf to -inf and kSentinelRow, and may not exist.
template <class Real, int kWidth>
struct alignas(kCacheLineBytes) Node {
  Real low[3][kWidth];
  Real high[3][kWidth];
  RowFor<Real> min_rows[kWidth];  // the lowest under each child
};

// Where each cloud's blocks lie. A block is a leaf on level 0, and a node above. Each cloud has one block of padding on
// each level, so that its offset follows from its first row alone.
template <int kBits>
struct BvhLayout {
  static constexpr int kWidth = 1 << kBits;

  DRIVEOPS_HOST_INLINE explicit BvhLayout(const CloudRows& clouds)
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

  // Within a level: a cloud's offset, and the size with all clouds.
  [[nodiscard]] DRIVEOPS_INLINE int64_t first_block(int64_t cloud, int level) const {
    return blocks_in(clouds.start(cloud), level) + cloud;
  }
  [[nodiscard]] DRIVEOPS_INLINE int64_t total_blocks(int level) const {
    return blocks_in(clouds.num_rows, level) + clouds.num_clouds;
  }

  // Among the nodes of all levels, which lie from the highest down.
  [[nodiscard]] DRIVEOPS_INLINE int64_t first_node(int64_t cloud, int level) const {
    return level_start(level) + first_block(cloud, level);
  }
  [[nodiscard]] DRIVEOPS_INLINE int64_t num_nodes() const { return level_start(1) + total_blocks(1); }

  CloudRows clouds;
  int num_levels;  // of nodes

 private:
  [[nodiscard]] DRIVEOPS_INLINE int64_t level_start(int level) const {
    return (2 * blocks_in(clouds.num_rows, level + 1)) + ((num_levels - level) * clouds.num_clouds);
  }
};

template <class Real, int kBits>
struct BatchedBvh : BvhLayout<kBits> {
  Leaf<Real, 1 << kBits>* leaves;
  Node<Real, 1 << kBits>* nodes;
};

// Owns the memory of a BatchedBvh. `kBuild` is a device's builder.
template <class Real, int kBits, void (*kBuild)(Context&, const TensorView&, const BatchedBvh<Real, kBits>&, int64_t)>
class BasicOwnedBvh {
 public:
  // `points` is dense, in Real. The number of searches to come decides whether sorting the points pays.
  DRIVEOPS_HOST_INLINE BasicOwnedBvh(Context& context, const TensorView& points, const CloudRows& clouds,
                                     int64_t num_searches)
      : layout_(clouds), leaves_(context, layout_.total_blocks(0)), nodes_(context, layout_.num_nodes()) {
    kBuild(context, points, bvh(), num_searches);
  }
  BasicOwnedBvh(const BasicOwnedBvh&) = delete;
  BasicOwnedBvh& operator=(const BasicOwnedBvh&) = delete;
  DRIVEOPS_HOST_INLINE ~BasicOwnedBvh() = default;

  [[nodiscard]] DRIVEOPS_HOST_INLINE BatchedBvh<Real, kBits> bvh() const {
    return {layout_, leaves_.data(), nodes_.data()};
  }

 private:
  BvhLayout<kBits> layout_;
  Scratch<Leaf<Real, 1 << kBits>> leaves_;
  Scratch<Node<Real, 1 << kBits>> nodes_;
};

}  // namespace driveops
