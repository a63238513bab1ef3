// The BVH of the CPU: 16 wide, in the order of a k-d tree, and read a SIMD vector of slots at a time.
#pragma once

#include <cstring>

#include "driveops/core/cpu/simd.h"
#include "driveops/points/bvh/bvh.h"

namespace driveops::DRIVEOPS_ISA {

inline constexpr int kBvhBits = 4;
inline constexpr int kBvhWidth = 1 << kBvhBits;
inline constexpr int kMaxLevels = 32 / kBvhBits;  // with the leaves

template <class Real>
using KdBvh = BatchedBvh<Real, kBvhBits>;

template <class Real>
void build_kd_bvh(Context& context, const TensorView& points, const KdBvh<Real>& bvh, int64_t num_searches);

template <class Real>
using OwnedBvh = BasicOwnedBvh<Real, kBvhBits, build_kd_bvh<Real>>;

// One cloud's part of a KdBvh.
template <class Real>
struct CloudBvh {
  CloudBvh(const KdBvh<Real>& bvh, int64_t cloud)
      : leaves(bvh.leaves + bvh.first_block(cloud, 0)),
        num_lowest_nodes(bvh.num_blocks(cloud, 1)),
        root_level(bvh.root_level(cloud)) {
    for (int level = 1; level <= root_level; ++level) nodes[level] = bvh.nodes + bvh.first_node(cloud, level);
  }

  Leaf<Real, kBvhWidth>* leaves;
  Node<Real, kBvhWidth>* nodes[kMaxLevels] = {};  // by level
  int64_t num_lowest_nodes;
  int root_level;
};

// Calls `body(first)` for each SIMD vector of a leaf's or a node's slots.
template <class Real, class Body>
DRIVEOPS_INLINE void for_each_slot_vector(const Body& body) {
#pragma GCC unroll 8
  for (int first = 0; first < kBvhWidth; first += kLanes<Real>) body(first);
}

template <class Real>
DRIVEOPS_INLINE Mask<Real> load_rows(const RowFor<Real>* rows) {
  Mask<Real> lanes;
  std::memcpy(&lanes, rows, sizeof(lanes));
  return lanes;
}

template <class Real>
DRIVEOPS_INLINE Position<Vec<Real>> load_positions(const Real (&at)[3][kBvhWidth], int first) {
  return {{load(at[0] + first), load(at[1] + first), load(at[2] + first)}};
}

template <class Real>
DRIVEOPS_INLINE Box<Vec<Real>> load_boxes(const Node<Real, kBvhWidth>& node, int first) {
  return {load_positions(node.low, first), load_positions(node.high, first)};
}

}  // namespace driveops::DRIVEOPS_ISA
